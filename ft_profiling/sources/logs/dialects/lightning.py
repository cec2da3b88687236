"""Lightning's own launcher, in which rank 0 starts the other ranks of its node."""

import re

from ft_profiling.sources.logs.dialects.rule import rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import UNTIMED, WorkerExit


def _starts(log: Log, line: Line, found: re.Match[str]) -> None:
    if found[1] == "0" and log.run.world_size and not log.run.has_agents:
        log.launcher_starts(line, log.time_of(line))
    log.workers_start(log.time_of(line))
    log.run.world_size = int(found[2]) or None


def _child_died(log: Log, line: Line, found: re.Match[str]) -> None:
    log.exited(WorkerExit(int(found[2]), local_rank=int(found[1])))


def _interrupted(log: Log, line: Line, found: re.Match[str]) -> None:
    log.cancelled(UNTIMED, "SIGINT")


def _terminated(log: Log, line: Line, found: re.Match[str]) -> None:
    if not (log.run.has_agents or log.run.over or log.run.reports_a_death):
        log.cancelled(UNTIMED, "SIGTERM")


RULES = [
    *rules("Received SIGTERM: ", {r"\[rank: \d+\] Received SIGTERM: ": _terminated}),
    *rules("Detected Keyboard", {r"Detected KeyboardInterrupt, attempting": _interrupted}),
    *rules("distributed", {r"distributed: GLOBAL_RANK: (\d+), MEMBER: \d+/(\d{1,5})": _starts}),
    *rules(
        "Child process with",
        {r"\[rank: (\d{1,4})\] Child process with PID \d+ .{0,20}code (-?\d{1,3})": _child_died},
    ),
]
