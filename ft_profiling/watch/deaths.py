"""Which workers failed by themselves, and how. Those that the agent stopped did not."""

import signal

from ft_profiling.analysis.signatures import CRASH_SIGNALS
from ft_profiling.events import signal_name
from ft_profiling.journal import Record
from ft_profiling.live.calls import failure_record
from ft_profiling.watch.last_words import read_error_file, read_stderr
from ft_profiling.watch.member import Member
from ft_profiling.watch.meter import Meter
from ft_profiling.watch.probed import Raised

_ERROR_FILE_RECENT_S = 30.0


def failure_of(member: Member, exit_code: int | None, now: float, meter: Meter) -> Record | None:
    """`exit_code` is None for a worker that still runs at `now`, when the agent came."""
    if exit_code == 0:
        return None
    died_at = None if exit_code is None else min(member.died_at or now, now)
    facts = {"rank": member.rank, "exit_code": exit_code, "died_at": died_at}
    if raised := _exception(member, exit_code, now):
        texts = {"message": raised.message, "traceback": raised.traceback}
        return failure_record(now, type="exception", at=raised.at, **texts, **facts)
    if exit_code is None or died_at is None:
        return None
    if exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return failure_record(now, at=died_at, oom_killed=meter.oom_killed(died_at), **facts)
    aborted = signal_name(-exit_code if exit_code < 0 else exit_code - 128) in CRASH_SIGNALS
    message, traceback = None, None
    if aborted or exit_code == 1:
        message, traceback = read_stderr(member.stderr_file, aborted)
    python = member.python
    # sys.exit() raises nothing that we see, and the interpreter can take a second to leave.
    leaving = python.leaving_at if python and python.pid == member.pid and exit_code > 0 else None
    at = min(leaving or died_at, died_at)
    return failure_record(now, at=at, message=message, traceback=traceback, **facts)


def _exception(member: Member, exit_code: int | None, now: float) -> Raised | None:
    python = member.python
    if python and python.raised:
        return python.raised if python.raised.at <= now else None
    if exit_code is not None and exit_code < 0:
        return None
    recorded = read_error_file(member.error_file)
    if recorded is None or exit_code is not None:
        return recorded
    return recorded if now - _ERROR_FILE_RECENT_S < recorded.at <= now else None
