"""ft_profiling's own lines, in the log of a job that ran with it."""

import re
import signal

from ft_profiling.sources.logs.dialects.rule import ignore, rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import UNTIMED, OpenStall, WorkerExit

# Earlier releases wrote "93.3 min" for "1h 33m".
_TERM = r"(\d{1,6}(?:\.\d{1,2})?) ?(ms|s|min|m|h|d)\b"
_TIME = rf"({_TERM}(?: {_TERM})?)"
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_OUTCOME = "(succeeded|failed|was interrupted)"
_PART = "(?:'s part here)?"
_HOST = r"(\S{1,200})"
_CAUSE = re.compile(
    rf"rank (\d{{1,5}}) on {_HOST} (raised an exception|was killed by (SIG\w+)|exited with code "
    r"(\d+))"
)


def _seconds(words: str) -> float:
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_TERM, words))


def _started(log: Log, line: Line, found: re.Match[str]) -> None:
    if not _is_late(log, found[1]):
        log.workers_start(UNTIMED)
    _on(log, line, found[1])


def _is_late(log: Log, host: str) -> bool:
    """A startup that Slurm cuts short is told of just after Slurm's line."""
    run = log.run
    told = run.past_startup if run.restarted else host in run.past_startup  # a requeue may move it
    stopped = run.cancel is not None or run.slurm.step_ended
    return stopped and not told and "summary" not in run.notes and not log.moved_on


def _on(log: Log, line: Line, host: str) -> None:
    log.budget.spend(log.name, host not in log.run.named_hosts)
    log.run.named_hosts.add(host)
    log.run.past_startup.add(host)
    if line.label:
        log.run.host_of_label[line.label] = host


def _cycle_ended(log: Log, line: Line, found: re.Match[str]) -> None:
    _on(log, line, found[1])
    cause = _CAUSE.match(found[2])
    if cause or "hung" in found[2]:
        log.run.stall = None
    if cause and cause[2] == found[1]:
        _rank_failed(log, line, cause)


def _goes_on(log: Log, restart: str | None) -> None:
    """What follows a restart is of the next run, but for other nodes' lines on that restart."""
    if log.run.own_restart not in (None, restart):
        log.next_run(with_errors=False)


def _rank_failed(log: Log, line: Line, cause: re.Match[str]) -> None:
    rank, host = int(cause[1]), cause[2]
    restart = re.search(r"\] Restart (\d+)", line.text)
    _goes_on(log, restart[1] if restart else None)
    log.run.hosts[rank] = host
    agent = next(log.agents.last_speakers(line.label), None)
    if agent is None or agent.run is not log.run:
        number = signal.Signals.__members__.get(cause[4] or "")
        log.exited(WorkerExit(-number if number else None, rank=rank))
        log.run.restarted, log.run.own_restart = bool(restart), restart and restart[1]
    elif not agent.shared and agent.teardown and len(agent.teardown.errors) <= 1:
        # torchrun gives a global rank only when it gives up.
        for death in agent.teardown.deaths.values():
            killed = (death.exit_code or 0) < 0
            fits = killed == bool(cause[4]) and cause[5] in (None, str(death.exit_code))
            if agent.first_rank is None and fits:
                first_rank = rank - (death.local_rank or 0)
                agent.first_rank = first_rank if first_rank >= 0 else None
                agent.node.host = agent.node.host or host


def _summary(log: Log, line: Line, found: re.Match[str]) -> None:
    _goes_on(log, None)
    run, outcome = log.run, found[2]
    if "saw it" not in line.text:
        wall = re.search(rf"(?:lost of| in) {_TIME}", found[1])
        run.wall_s = _seconds(wall[1]) if wall else None
        run.notes["summary"] = (
            f'The job was profiled, and its summary in the log says: "{found[1]}". '
            "Its profile folder gives the whole report."
        )
    if outcome == "succeeded":
        run.succeeded = True
    elif outcome == "failed" and not (run.has_agents or run.ended):
        log.exited(WorkerExit(None))
    elif outcome == "was interrupted" and not (run.has_agents or run.ended):
        log.cancelled(UNTIMED)
    log.ended()


def _stalled(log: Log, line: Line, found: re.Match[str]) -> None:
    suspect = re.search(r"The suspect is rank (\d{1,5})\.", line.text)
    known = log.run.stall.rank if log.run.stall else None
    seconds = _seconds(found[1])
    log.run.stall = OpenStall(seconds, int(suspect[1]) if suspect else known)


def _resumed(log: Log, line: Line, found: re.Match[str]) -> None:
    log.run.stall = None


def _stall_began(log: Log, line: Line, found: re.Match[str]) -> None:
    if log.run.stall and log.run.wall_s:
        log.run.stall.seconds = log.run.wall_s - int(found[1])


def _hung(log: Log, line: Line, found: re.Match[str]) -> None:
    if log.run.stall and log.run.wall_s:
        log.run.stall.seconds = max(log.run.stall.seconds, _seconds(found[1]))


RULES = [
    *rules(
        "[ft_profiling] ",
        {
            rf"\] Startup on {_HOST} took": _started,
            rf"\] (?:Restart|Shutdown).{{0,30}} on {_HOST} took [^:]*:? ?(.*)": _cycle_ended,
            rf"summary: (the job{_PART} {_OUTCOME}[ ;][^(]{{0,130}}?)(?: \(|, as |$)": _summary,
            rf"Stall.{{0,200}}?: no step for {_TIME}": _stalled,
            r"\] Steps resumed after": _resumed,
            r"\[ft_profiling\] ": ignore,
        },
    ),
    *rules("A stall began", {r"^Note: A stall began (\d{1,9}) s into the job": _stall_began}),
    *rules(" hung for ", {rf"^Cause    .* hung for (?:at least )?{_TIME}": _hung}),
]
