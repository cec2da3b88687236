"""Which workers failed by themselves, and how. Those that were stopped did not."""

import json
import os
import re
import signal

from msgspec.structs import replace

from ft_profiling.analysis.signatures import OUT_OF_TIME, is_a_victims
from ft_profiling.journal.records import FailureRecord
from ft_profiling.model.quantities import duration
from ft_profiling.monitor.last_words import last_printed, last_words
from ft_profiling.monitor.notes import RaisedError
from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.monitor.resources import ResourceMonitor
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.recording.recording import Recording
from ft_profiling.system.sidecar import Executor

_ERROR_FILE_RECENT_S = 30.0
_EXIT_FOLLOWS_S = 2.0
_TEARDOWN_TAKES_S = 10.0
_CONFIRMED_WITHIN_S = 15.0  # each look at a pause confirms an error that is still in flight
_LONGEST_GRACE_S = 600.0
_CHILD_KILLED = re.compile(r"is killed by signal: (\w+)|\) exited unexpectedly")
_ERROR_FILE_LIMIT = 64 << 20


def failure_of(
    worker: WorkerProcess,
    exit_code: int | None,
    now: float,
    resources: ResourceMonitor,
    executor: Executor,
) -> FailureRecord | None:
    """`exit_code` is None for a worker that still runs at `now`, when the agent came."""
    died_at = None if exit_code is None else min(worker.died_at or now, now)
    python = worker.python
    failure = FailureRecord(now, type="unknown", rank=worker.rank, pid=(python or worker).pid)
    failure.exit_code, failure.died_at = exit_code, died_at
    failure.step = python.last_step if python else None
    raised = _exception(worker, exit_code, now) if exit_code != 0 else None
    if raised := _unsurfaced(python, raised, exit_code, died_at or now) or raised:
        failure = replace(failure, type="exception", only_left=exit_code == 0, **vars(raised))
        signals = set(_CHILD_KILLED.findall(f"{raised.message}{raised.traceback}"))
        if "Killed" in signals or signals == {""}:
            failure.oom_killed = resources.oom_killed(raised.at)
        return failure
    leaving = began_to_leave(worker, died_at or now)
    if not exit_code or died_at is None:
        left = leaving or died_at
        if left is None or left > now:
            return None
        return replace(failure, type="exit", at=left, only_left=True)
    if exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        oom_killed = resources.oom_killed(died_at)
        if not oom_killed and (warned := _warning_before(python, died_at)):
            return replace(failure, at=died_at, message=warned)
        return replace(failure, at=died_at, oom_killed=oom_killed)
    at = min(leaving or died_at, died_at) if exit_code > 0 else died_at
    message, traceback = last_words(worker, exit_code, at, executor)
    # A script that has reported an error, and carried on, would have reported this one too.
    if 0 < exit_code < 128 and not message and not (python and python.has_reported_an_error):
        failure.printed = last_printed(worker, executor)
    return replace(failure, at=at, message=message, traceback=traceback)


def began_to_leave(worker: WorkerProcess, until: float) -> float | None:
    """sys.exit() raises nothing that we see, and the interpreter can take long to leave."""
    python = worker.python
    leaving = python.leaving_at if python and python.pid == worker.pid else None
    # Its peers notice as soon as it leaves their group, and may then be gone before it is.
    if python and (left := python.left_group_at) and until - left < _TEARDOWN_TAKES_S:
        return min(left, leaving or left)
    return leaving


def _warning_before(python: ProbedProcess | None, killed_at: float) -> str | None:
    handled = python.notes.signals if python else ()
    ago = [killed_at - at for at, number in handled if number == signal.SIGTERM]
    if not ago or ago[-1] > _LONGEST_GRACE_S:
        return None
    return f"it had got SIGTERM {duration(ago[-1])} before, {OUT_OF_TIME}"


def _unsurfaced(
    python: ProbedProcess | None, raised: RaisedError | None, exit_code: int | None, until: float
) -> RaisedError | None:
    """Return an error that the script handled, if it then left or tried to."""
    if python is None or (known := python.handled_error()) is None or known.error.at > until:
        return None
    lost_a_peer = is_a_victims(known.error.message)
    if not known.serious and not lost_a_peer:
        return None  # scripts warn of many an error that does them no harm
    if raised and lost_a_peer:
        follows = (
            raised.message != known.error.message and raised.at - known.seen_at < _EXIT_FOLLOWS_S
        )
        return known.error if follows else None
    if raised:
        # Its peers may have given up while it was cleaning up.
        caused = (known.error.message or "").partition(": ")[2] in (raised.traceback or "")
        return known.error if known.leaving and caused and is_a_victims(raised.message) else None
    left_at = python.leaving_at or (until if exit_code is not None and exit_code >= 0 else None)
    if known.leaving:
        return known.error if (left_at or until) - known.seen_at < _CONFIRMED_WITHIN_S else None
    return known.error if left_at and left_at - known.seen_at < _EXIT_FOLLOWS_S else None


def record_reported(
    recording: Recording, now: float, rank: int, exit_code: int, error_file: str
) -> None:
    """Record a failure that a launcher reports of a worker which it did not show us."""
    raised = read_error_file(error_file)
    facts = vars(raised) if raised else {}
    recording.write(FailureRecord(now, type="unknown", rank=rank, exit_code=exit_code, **facts))


def _exception(worker: WorkerProcess, exit_code: int | None, now: float) -> RaisedError | None:
    python = worker.python
    if python and python.raised:
        return python.raised if python.raised.at <= now else None
    if exit_code is not None and exit_code < 0:
        return None
    recorded = read_error_file(worker.error_file)
    if recorded is None or exit_code is not None:
        return recorded
    return recorded if now - _ERROR_FILE_RECENT_S < recorded.at <= now else None


def read_error_file(path: str | None) -> RaisedError | None:
    """Written by @record. Its own timestamp is in whole seconds, so the file's is used."""
    try:
        status = os.stat(path or "")
        if not 0 < status.st_size < _ERROR_FILE_LIMIT:
            return None
        with open(path or "", errors="replace") as file:
            error = json.load(file)["message"]
        if isinstance(error, str):
            return RaisedError(status.st_mtime, error, None)
        traceback = error.get("extraInfo", {}).get("py_callstack")
        return RaisedError(status.st_mtime, str(error["message"]), traceback and str(traceback))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
