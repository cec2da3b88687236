"""torchrun and `torch.distributed.launch`, in the three formats that their lines have had."""

import re

from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.agents import NO_PID
from ft_profiling.sources.logs.dialects import agent_messages, without_pids
from ft_profiling.sources.logs.dialects.rule import rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import UNTIMED
from ft_profiling.sources.logs.worker_errors import LoggedError

_LONG_OVER_S = 60.0
_STOPS = ("Sending process", "failed (exitcode")
_CHANGES = ("failed (exitcode", "Starting worker group", "Event: worker_start_completed")
_LOGGER = r"torch\.distributed\.(?:elastic|launcher|run)[\w.]{0,80}"
_SINCE_2_3 = (
    r"([VIWEC])(\d\d)(\d\d) (\d\d):(\d\d):(\d\d\.\d{6}) +(\d{1,20}) "
    r"\S{0,300}?distributed/(?:elastic/|launcher/|run\.py)\S{0,100}\](?: |$)"
)
_SINCE_2_1 = rf"\[\d{{4}}-[\d :,-]{{18}}\] {_LOGGER}: \[\w{{1,9}}\](?: |$)"
_SINCE_1_9 = rf"(?:INFO|WARNING|ERROR):{_LOGGER}:"
# Where the program that launches has set a format of its own.
_BARE = r"(?=Sending process \d+ closing signal|failed \(exitcode: |Received \S+ death signal)"


def hear(log: Log, line: Line, key: int | str, at: float, message: str) -> LoggedAgent | None:
    """Give a launcher's message to the agent that printed it, and return that agent."""
    opening = agent_messages.OPENING.match(message)
    handler = None if opening else agent_messages.handler_for(message)
    agent = log.agents.get(line.label, key)
    said = line.text if isinstance(key, str) else message  # NVRx's prefix tells its ranks apart
    if agent and at != UNTIMED and agent.last_line == (at, hash(said)):
        return None  # a second handler printed it again
    if opening:
        agent = _opening(log, line, agent, key, at, opening[0])
    elif handler and agent and _is_anothers(agent, key, at, message):
        agent = None
    if agent is None and not (handler and "The node" not in message):
        return None  # under torch 2.4, each thread has an id of its own
    agent = agent or new_agent(log, line, key, at)
    if not agent.run.over and log.run.has_agents and not log.run.over:
        log.goes_on_from(agent.run)
        agent.run = log.run  # it is still there, so what seemed a later launch was another node
    log.agents.speaks(agent, key, at, said)
    log.tracebacks.interrupt(line)
    agent.run.saw(at)
    if handler:
        if "Rendezvous complete" in message and _has_just_met(agent):
            raise log.agents.mixed_up(key)
        handler[0](agent, at, handler[1])
        if any(words in message for words in _CHANGES):
            log.workers_change(at)
            agent.stops_then = log.stops
    return _after_speaking(log, agent)


def new_agent(log: Log, line: Line, key: int | str, at: float) -> LoggedAgent:
    """Return an agent whose first line is not in the log."""
    run = log.run
    if at == UNTIMED:  # then output must show it, where nothing shows that there are other nodes
        later = log.moved_on and not line.label and not run.slurm.hosts
    else:
        later = run.last is not None and at > run.last + _LONG_OVER_S
    if run.over and (run.exits or later):
        run = log.next_run(with_errors=False)
    return log.agents.new(run, line.label, key, at)


def continues(log: Log, line: Line) -> bool:
    """Take in a further line of a message, where only the first has the launcher's prefix."""
    if not line.text.startswith("  ") or line.text.startswith(("   ", "  File")):
        return False
    agent = next(log.agents.last_speakers(line.label), None)
    if agent is None or agent.node.outcome or not (agent.nvrx or agent.pid is None):
        return False
    handler = agent_messages.handler_for(line.text)
    is_setting = handler and handler[0] is agent_messages.setting
    if not handler or not (not agent.node.attempts if is_setting else agent.logs_starts):
        return False
    if is_setting and not agent.nvrx and not any("elastic_op" in it for it in agent.openings):
        return False
    handler[0](agent, agent.node.last_seen, handler[1])
    return True


def raised(log: Log, line: Line, error: LoggedError) -> None:
    """Note the launcher's own exception."""
    speakers = [it for it in log.agents.last_speakers(line.label) if it.run is log.run]
    chained = (it for it in speakers if it.own_error is error)
    agent = next(chained, None) or _unended(log, line) or next(iter(speakers), None)
    if agent is None:
        agent = new_agent(log, line, NO_PID, UNTIMED)
        log.agents.speaks(agent, NO_PID, UNTIMED, "")
    agent.raised(error)
    _after_speaking(log, agent)


def log_ends(log: Log) -> None:
    for agent in log.agents.all:
        gave_up = agent.teardown and agent.teardown.deaths
        if (
            gave_up
            and not agent.node.outcome
            and log.tracebacks.launcher_was_cut_short(agent.label)
        ):
            agent.node.outcome = "failed"
        agent.output_followed = log.held.others > agent.others_at_stop


def _opening(
    log: Log, line: Line, agent: LoggedAgent | None, key: int | str, at: float, words: str
) -> LoggedAgent:
    again = agent is not None and (words in agent.openings or bool(agent.node.attempts))
    if agent is None or again:
        log.launcher_starts(line, at)
    # Without a pid, a banner says too little to keep a launcher for each.
    one_for_all = key == NO_PID and words.startswith("Setting OMP")
    if agent and again and not (one_for_all and agent.run is log.run and not agent.node.attempts):
        if key != NO_PID:
            log.agents.check_relaunch(agent, key, at)
        agent = None
    agent = agent or log.agents.new(log.run, line.label, key, at)
    agent.openings = (*{*agent.openings, words},)
    # No launcher has a rank, so whatever put one here put it before tracebacks too.
    log.prefixes.ranks_mislead = log.prefixes.ranks_mislead or line.rank is not None
    return agent


def _after_speaking(log: Log, agent: LoggedAgent) -> LoggedAgent:
    if agent.node.outcome and agent.run is log.run:
        log.ended()
    return agent


def _is_anothers(agent: LoggedAgent, key: int | str, at: float, message: str) -> bool:
    """Say whether the line is of another launcher, which has the same pid or none."""
    if agent.logs_starts:
        return False
    named = agent.teardown and agent.teardown.deaths
    if key == NO_PID and named and message.startswith((*_STOPS, "Received")):
        return True  # or it restarted, which shows only once all tables have been read
    if key == NO_PID and agent.node.outcome and message.startswith("Received"):
        return True
    return bool(agent.node.outcome) and at - agent.node.last_seen > _LONG_OVER_S


def _has_just_met(agent: LoggedAgent) -> bool:
    last = agent.node.attempts[-1] if agent.node.attempts else None
    met = last is not None and last.rendezvous_completed is not None and not last.stops
    return met and agent.pid is not None


def _unended(log: Log, line: Line) -> LoggedAgent | None:
    speakers = log.agents.last_speakers(line.label)
    return next((it for it in speakers if not it.node.outcome and it.run is log.run), None)


def _with_a_pid(log: Log, line: Line, head: re.Match[str]) -> None:
    message, pid = line.text[head.end() :], int(head[7])
    labelled = log.relabelled(line, head.start())
    if labelled is line and head.start():
        # It follows on from a progress bar, whose label is missing or another node's.
        labelled = line._replace(label=log.agents.label_of(pid) or line.label)
    line = labelled
    at = log.reading(line, *head.group(2, 3, 4, 5, 6))
    if at is not None and (agent := hear(log, line, pid, at, message)):
        agent.pid = pid
        if head[1] == "E":
            agent_messages.function_raised(agent, message)


def _without_a_pid(log: Log, line: Line, head: re.Match[str]) -> None:
    at = log.calendar.of_line(head[0] or line.text)
    message = line.text[head.end() :]
    line = log.relabelled(line, head.start())
    stepping = any(it.clock == "calendar" for it in log.run.trainings[-1:]) and not log.run.over
    if at is None and stepping and message.startswith(_STOPS):
        at = log.run.last  # or the steps after a restart would seem to come before it
    without_pids.find_speaker(log.agents, line.label, message)
    hear(log, line, NO_PID, UNTIMED if at is None else at, message)


def _gave_up(log: Log, line: Line, found: re.Match[str]) -> None:
    log.tracebacks.discard(line)
    agent = _unended(log, line)
    # Among several, the table that follows says whose workers failed.
    if agent and not agent.shared and agent.teardown:
        agent.node.outcome = "failed"
        _after_speaking(log, agent)


def _got_a_signal(log: Log, line: Line, found: re.Match[str]) -> None:
    log.tracebacks.discard(line)
    agent = log.agents.get(line.label, int(found[1])) or _unended(log, line)
    if agent and agent.pid is None and agent is not log.agents.get(line.label, NO_PID):
        return  # one of its earlier stops
    if agent is None and not log.run.has_agents:
        agent = new_agent(log, line, int(found[1]), UNTIMED)
        log.agents.speaks(agent, int(found[1]), UNTIMED, "")
    if agent and not agent.node.outcome:
        agent.interrupted_unseen(int(found[2]))
        _after_speaking(log, agent)


RULES = [
    *rules(
        "distributed",
        {
            _SINCE_2_3: _with_a_pid,
            _SINCE_2_1: _without_a_pid,
            _SINCE_1_9: _without_a_pid,
            r"errors\.ChildFailedError:": _gave_up,
            r"SignalException: Process (\d{1,9}) got signal: (\d{1,2})": _got_a_signal,
        },
    ),
    *rules("OMP_NUM_THREADS env", {r"(?=Setting OMP_NUM_THREADS env.{0,40}each)": _without_a_pid}),
    *rules("closing signal", {_BARE: _without_a_pid}),
    *rules("death signal", {_BARE: _without_a_pid}),
    *rules("(exitcode", {_BARE: _without_a_pid}),
]
