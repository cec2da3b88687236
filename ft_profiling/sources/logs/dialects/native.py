"""What native code prints as a worker dies: NCCL's watchdog, the C++ runtime and faulthandler."""

import re

from ft_profiling.model.history import RankState
from ft_profiling.sources.logs.dialects.rule import ignore, rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import MOST_RANKS
from ft_profiling.sources.logs.worker_errors import LoggedError

_RANK = re.compile(r"\[(?:PG (?:ID )?(\d{1,6})[^\]]{0,200}?)?Rank (\d{1,6})\]", re.ASCII)
_TIMEOUT = r"Watchdog caught collective operation timeout.*?(?:timing out\.|$)"
_WORK = (
    r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,19}), last completed (?:NCCL )?work: (-?\d{1,19})"
)
_FAULTS = {"Segmentation fault": "SIGSEGV", "Bus error": "SIGBUS", "Illegal instruction": "SIGILL"}


def _in_the_default_group(line: Line) -> bool:
    found = _RANK.search(line.text)
    return found is None or found[1] in (None, "0")


def _rank(line: Line) -> int | None:
    """Return the global rank. NCCL's own number is the rank within its group."""
    found = _RANK.search(line.text)
    if line.rank is None and found and _in_the_default_group(line):
        return int(found[2])
    return line.rank


def _error(log: Log, line: Line, message: str) -> LoggedError:
    error = log.held.new(line)
    error.say(message)
    error.rank, error.at = _rank(line), log.calendar.of_line(line.text)
    error.native = error.uncaught = True
    error.type, error.signal = "signal", "SIGABRT"
    if error.at is not None and not log.run.all_ended:
        log.run.saw(error.at)
    return error


def _aborts(log: Log, line: Line, found: re.Match[str]) -> None:
    _error(log, line, found[1])


def _watchdog_raised(log: Log, line: Line, found: re.Match[str]) -> None:
    _error(log, line, found[1]).type = "exception"


def _faults(log: Log, line: Line, found: re.Match[str]) -> None:
    _error(log, line, found[1]).signal = _FAULTS.get(found[2], "SIGABRT")


def _work(log: Log, line: Line, found: re.Match[str]) -> None:
    rank, enqueued, completed = _rank(line), int(found[1]), int(found[2])
    # Counts compare only within a group.
    if rank is not None and rank < MOST_RANKS and _in_the_default_group(line):
        state = RankState(rank, collectives=enqueued, waiting=enqueued != completed)
        log.budget.spend(log.name, rank not in log.run.collectives)
        log.run.collectives.setdefault(rank, state)


def _link_failed(log: Log, line: Line, found: re.Match[str]) -> bool:
    log.run.broken_link = log.run.broken_link or f"On {found[1]}, {found[2]}"
    return False


def _connects(log: Log, line: Line, found: re.Match[str]) -> None:
    at = log.time_of(line)
    log.workers_start(at)
    # This is the only sign of how long a launcher tried to reach the store.
    agent = next(log.agents.last_speakers(line.label), None)
    if agent and agent.node.settings and not agent.node.attempts and agent.run is log.run:
        agent.node.last_seen = max(agent.node.last_seen, log.run.last or 0.0)


# A message that is indented is quoted, as in our own summary.
_NOT_PYTHONS = r"^(?![\w.]{1,80}Error: | {4}).{0,2000}?"
RULES = [
    *rules("Watchdog caught", {rf"{_NOT_PYTHONS}({_TIMEOUT})": _aborts}),
    *rules(
        "watchdog ",
        {
            r"watchdog thread terminated with exception: (.+)": _watchdog_raised,
            r"(ProcessGroupNCCL's watchdog got stuck for \d+ seconds.{0,200})": _aborts,
        },
    ),
    *rules("ast enqueued ", {_WORK: _work}),
    *rules(
        "NET/IB",
        {
            r"([\w.-]{1,200}):\d+:\d+ \[\d+\] \S+ NCCL WARN "
            r"(NET/IB ?: Got completion (?:from peer|with error).{0,300})": _link_failed
        },
    ),
    *rules("what():", {r"what\(\): +(.+)": _aborts}),
    *rules("JAX distributed", {r"(Terminating process because the JAX distributed.+)": _aborts}),
    *rules("access fault by", {r"(Memory access fault by GPU.+)": _aborts}),
    *rules("Python error: ", {r"(Fatal Python error: (.{1,200}))": _faults}),
    *rules("frame #", {r"^frame #\d+: ": ignore}),
    *rules("] [c10d] ", {r"^\[[WE][^\]]{0,40}socket\.cpp:\d+\] \[c10d\] The ": _connects}),
]
