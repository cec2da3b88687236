"""`torch.multiprocessing.spawn`, whose parent names the first process to fail by its index."""

import re
import signal

from ft_profiling.sources.logs.dialects.rule import rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import WorkerExit


def _parent_raised(log: Log, line: Line, found: re.Match[str]) -> None:
    log.tracebacks.discard(line)


def _raised(log: Log, line: Line, found: re.Match[str]) -> None:
    log.tracebacks.discard(line)
    if not log.run.has_agents:
        log.exited(WorkerExit(1, local_rank=int(found[1])))
        log.next_is_of[line.label] = int(found[1])


def _died(log: Log, line: Line, found: re.Match[str]) -> bool:
    if log.run.has_agents:
        return False  # then it is an exception of the worker that spawned
    log.tracebacks.discard(line)
    number = signal.Signals.__members__.get(found[2] or "")
    code = int(found[3]) if found[3] else number and -number
    log.exited(WorkerExit(code, local_rank=int(found[1])))
    return True


def _terminates(log: Log, line: Line, found: re.Match[str]) -> None:
    at = log.time_of(line)
    log.workers_start(at)
    log.run.noticed_at = log.run.noticed_at or at


RULES = [
    *rules(
        "spawn.",
        {
            r"spawn\.ProcessRaisedException:": _parent_raised,
            r"multiprocessing/spawn\.py:\d+\] Terminating process": _terminates,
        },
    ),
    *rules(
        " terminated with ",
        {
            r"-- Process (\d{1,4}) terminated with the following error": _raised,
            r"Exception: process (\d{1,4}) terminated with (?:signal (\w+)|exit code (\d{1,3}))": (
                _died
            ),
        },
    ),
]
