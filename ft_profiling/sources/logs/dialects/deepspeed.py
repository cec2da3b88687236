"""DeepSpeed's launcher. It gives a dead worker's exit code, with the last worker's command."""

import re

from ft_profiling.sources.logs.dialects.rule import ignore, rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import MOST_RANKS, WorkerExit

_HEAD = r"\[launch\.py:\d+:\w+\] "
_HOST = re.compile(r"'([\w.-]{1,200})': \[([\d, ]*)\]")


def _starts(log: Log, line: Line, found: re.Match[str]) -> None:
    line = log.relabelled(line, max(0, line.text.find("[")))
    log.launcher_starts(line, log.time_of(line))
    hosts = [host for host, gpus in _HOST.findall(found[1]) for _ in gpus.split(",")][:MOST_RANKS]
    log.budget.spend(log.name, len(hosts) // 64)
    log.run.world_size = len(hosts) or None
    log.run.hosts = {} if set(hosts) == {"localhost"} else dict(enumerate(hosts))
    log.run.launchers_left += 1


def _kills(log: Log, line: Line, found: re.Match[str]) -> None:
    at = log.time_of(line)
    log.run.noticed_at = log.run.noticed_at or at
    log.run.saw(at)


def _exits(log: Log, line: Line, found: re.Match[str]) -> None:
    log.exited(WorkerExit(int(found[1])), log.time_of(line))
    log.run.launchers_left = max(0, log.run.launchers_left - 1)


def _interrupted(log: Log, line: Line, found: re.Match[str]) -> None:
    log.cancelled(log.time_of(line), found[1])
    log.run.launchers_left = 0


def _succeeds(log: Log, line: Line, found: re.Match[str]) -> None:
    log.run.saw(log.time_of(line))
    log.run.finished += 1
    if log.run.finished == log.run.world_size:
        log.run.succeeded, log.run.launchers_left = True, 0
        log.ended()


RULES = rules(
    "[launch.py:",
    {
        rf"{_HEAD}WORLD INFO DICT: (.*)": _starts,
        rf"{_HEAD}Killing subprocess": _kills,
        r"exits with return code = (-?\d{1,3})": _exits,
        rf"{_HEAD}Main process received (SIG\w{{1,9}})": _interrupted,
        rf"{_HEAD}Process \d+ exits successfully": _succeeds,
        _HEAD: ignore,
    },
)
