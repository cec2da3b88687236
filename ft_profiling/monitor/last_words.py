"""What a worker printed as it died, where its standard error is a file."""

import re
import time

from ft_profiling.analysis.signatures import CRASH_SIGNALS, is_a_victims, recognise
from ft_profiling.model.events import shorten, signal_name
from ft_profiling.model.redaction import redact
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.system.sidecar import Executor, result_of
from ft_profiling.system.tails import tail_of

_TRACEBACK_RECENT_S = 5.0
_FILE_TIME_LAGS_S = 0.01
_ANSWERS_WITHIN_S = 2.0  # or the log's file system hangs
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_NATIVE_ERROR = re.compile(r"what\(\):\s*(.+)|(Fatal Python error: .+|.*Assertion .+ failed.*)")
_TRACEBACK = "Traceback (most recent call last):"
_OF_THE_LAUNCHER = re.compile(
    r"[WE]\d{4} .*(Sending process|failed \(exitcode|Terminating process)"
)
_OF_OTHERS = re.compile(r"\[ft_profiling\] |\[rank\d+\]:|\[?[IWE]\d{3,4} ")
_TROUBLE = re.compile(r"(?i)error\b(?![ _]?(rate|[=:]? ?[\d.]+))|exception|fail|abort|fatal")
_ABORT = re.compile(r"what\(\): +(.+)")
_WORDLESS_ABORT = "terminate called without an active exception"
_FAULT = re.compile(
    r"(Fatal Python error: (?!Aborted).+)\n(?:(?:Thread 0x|  File ).*\n|\n)*"
    r"(?:Current thread .*\n((?:  File .*\n)+))?"
)


def last_words(
    worker: WorkerProcess, exit_code: int, at: float, executor: Executor
) -> tuple[str | None, str | None]:
    since = _since_its_last_step(worker)
    if (name := signal_name(-exit_code if exit_code < 0 else exit_code - 128)) in CRASH_SIGNALS:
        if not worker.stderr_file:
            return _in_a_shared_log(_log_since(worker, since, executor), name == "SIGABRT")
        return _read_stderr(worker.stderr_file, since, aborted=True)
    if exit_code == 1 and worker.python and (words := worker.python.exit_words):
        return words, None
    if exit_code == 1:
        since = max(since, at - _TRACEBACK_RECENT_S)
        return _read_stderr(worker.stderr_file, since, aborted=False)
    return None, None


def last_printed(worker: WorkerProcess, executor: Executor) -> str | None:
    """For a script that prints its error and exits. Another rank may have printed this one."""
    since = _since_its_last_step(worker)
    last = ""
    for line in _log_since(worker, since, executor).replace("\0", "").splitlines():
        if _OF_THE_LAUNCHER.match(line):
            break
        if line.strip() and not _OF_OTHERS.match(line):
            last = line.strip()
    return shorten(redact(last), 300) if _TROUBLE.search(last) and not is_a_victims(last) else None


def _since_its_last_step(worker: WorkerProcess) -> float:
    """What was written before it was no reason to die."""
    return ((worker.python and worker.python.last_step_at) or 0.0) - _FILE_TIME_LAGS_S


def _log_since(worker: WorkerProcess, since: float, executor: Executor) -> str:
    if worker.log is None:
        return ""
    asked = executor.submit(tail_of, worker.log[0], since, worker.log[1])
    return result_of(asked, time.monotonic() + _ANSWERS_WITHIN_S) or ""


def _in_a_shared_log(tail: str, aborted: bool) -> tuple[str | None, str | None]:
    """Native code does not say which rank it is, so its words count only if none rivals them."""
    found = {it.groups("") for it in (_ABORT if aborted else _FAULT).finditer(tail)}
    if len(found) != 1 or _WORDLESS_ABORT in tail:
        return None, None
    message, *stack = found.pop()
    if is_a_victims(message):
        return None, None
    return message.strip(), "\n".join(reversed("".join(stack).splitlines())) or None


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
