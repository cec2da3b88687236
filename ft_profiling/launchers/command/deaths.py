"""Waits for the death of a process that is not our child, and learns its exit code if it can."""

import contextlib
import fcntl
import os
import select
import struct
import time

from ft_profiling.system import processes

_POLL_S, _WITH_A_HANDLE_S = 0.05, 0.5
_REAPED_WITHIN_S = 0.05
# PIDFD_GET_INFO, from Linux 6.15 on: a mask of what is wanted, and last the wait status.
_GET_INFO, _INFO, _EXIT = 0xC040FF0B, struct.Struct("=Q52xi"), 8


def await_death(pid: int, lock: str) -> tuple[float, int | None]:
    """When it died, by the monotonic clock, and its exit code. A rank holds `lock` for life."""
    handle = _open_handle(pid)
    try:
        while True:
            with contextlib.suppress(OSError), open(lock, "rb+") as file:
                os.lockf(file.fileno(), os.F_LOCK, 0)
            at, status = time.monotonic(), processes.exit_status(pid)
            if status is not None or not processes.is_running(pid):
                break
            _pause(handle)  # it is no rank so far, or has called exec, or closed the file
        if status is None and handle is not None:
            status = _status_after_reaping(handle)
    finally:
        if handle is not None:
            os.close(handle)
    return at, None if status is None else os.waitstatus_to_exitcode(status)


def _pause(handle: int | None) -> None:
    """A handle ends the pause as its process dies."""
    if handle is None:
        time.sleep(_POLL_S)
    else:
        poll = select.poll()
        poll.register(handle, select.POLLIN)
        poll.poll(1000 * _WITH_A_HANDLE_S)


def _open_handle(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid)
    except (OSError, AttributeError):
        return None


def _status_after_reaping(handle: int) -> int | None:
    deadline = time.monotonic() + _REAPED_WITHIN_S
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline:
            known, status = _INFO.unpack(fcntl.ioctl(handle, _GET_INFO, _INFO.pack(_EXIT, 0)))
            if known & _EXIT:
                return int(status)
            time.sleep(0.005)
    return None
