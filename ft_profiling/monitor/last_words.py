"""What a worker printed as it died, where its standard error is a file."""

import re
import time

from ft_profiling.analysis.signatures import CRASH_SIGNALS, is_a_victims, recognise
from ft_profiling.model.events import signal_name
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.system.sidecar import Executor, result_of
from ft_profiling.system.tails import tail_of

_TRACEBACK_RECENT_S = 5.0
_FILE_TIME_LAGS_S = 0.01
_ANSWERS_WITHIN_S = 2.0  # or the log's file system hangs
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_NATIVE_ERROR = re.compile(r"what\(\):\s*(.+)|(Fatal Python error: .+|.*Assertion .+ failed.*)")
_TRACEBACK = "Traceback (most recent call last):"
_ABORT = re.compile(r"what\(\): +(.+)")
_FAULT = re.compile(
    r"(Fatal Python error: (?!Aborted).+)\n(?:(?:Thread 0x|  File ).*\n|\n)*"
    r"(?:Current thread .*\n((?:  File .*\n)+))?"
)


def last_words(
    worker: WorkerProcess, exit_code: int, at: float, executor: Executor
) -> tuple[str | None, str | None]:
    """What was written before the last step was no reason to die."""
    stepped_at = (worker.python and worker.python.last_step_at) or 0.0
    if (name := signal_name(-exit_code if exit_code < 0 else exit_code - 128)) in CRASH_SIGNALS:
        since = stepped_at - _FILE_TIME_LAGS_S
        if worker.log and not worker.stderr_file:
            asked = executor.submit(tail_of, worker.log[0], since, worker.log[1])
            tail = result_of(asked, time.monotonic() + _ANSWERS_WITHIN_S) or ""
            return _in_a_shared_log(tail, name == "SIGABRT")
        return _read_stderr(worker.stderr_file, since, aborted=True)
    if exit_code == 1:
        since = max(stepped_at - _FILE_TIME_LAGS_S, at - _TRACEBACK_RECENT_S)
        return _read_stderr(worker.stderr_file, since, aborted=False)
    return None, None


def _in_a_shared_log(tail: str, aborted: bool) -> tuple[str | None, str | None]:
    """Native code does not say which rank it is, so its words count only if none rivals them."""
    found = [*(_ABORT if aborted else _FAULT).finditer(tail)]
    if len(found) != 1 or is_a_victims(found[0][1]):
        return None, None
    innermost_first = [] if aborted else (found[0][2] or "").splitlines()
    return found[0][1].strip(), "\n".join(reversed(innermost_first)) or None


def _read_stderr(path: str | None, since: float, aborted: bool) -> tuple[str | None, str | None]:
    """A message and the text around it. Older lines may tell of errors that were handled."""
    tail = _RANK_PREFIX.sub("", tail_of(path, since))
    if aborted:
        lines = tail.splitlines()[::-1]
        known = next((line for line in lines if recognise(line)), None)
        native = next((found for line in lines if (found := _NATIVE_ERROR.search(line))), None)
        said = native and (native[1] or native[2])
        message = said if said and (recognise(said) or not known) else known
        return (message.strip(), tail) if message else (None, None)
    _, marker, rest = tail.rpartition(_TRACEBACK)
    after_frames = [line for line in rest.splitlines() if line and not line.startswith(" ")]
    if marker and 0 < len(after_frames) <= 10:
        return after_frames[0], _TRACEBACK + rest
    return None, None
