"""What Linux says about a process. Elsewhere, every answer is "not known"."""

import os
import time
from pathlib import Path
from typing import Any

from ft_profiling.system.guard import catching

_STATE, _FLAGS, _USER_TICKS, _SYSTEM_TICKS, _START_TICKS, _EXIT_STATUS = 0, 6, 11, 12, 19, 49
_EXITING = 0x4
_EXITING_OR_DUMPING_CORE = 0x4 | 0x8 | 0x200 | 0x400


def _stat(pid: int) -> list[str] | None:
    with catching(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split() or None
    return None


def _pid_space() -> str | None:
    """Equal for two processes exactly when a pid means the same to both."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def own_age() -> float | None:
    stat = _stat(os.getpid())
    if stat is None:
        return None
    started = int(stat[_START_TICKS]) / os.sysconf("SC_CLK_TCK")
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - started
    return age if age >= 0 else None


def own_identity() -> dict[str, Any]:
    stat = _stat(os.getpid())
    ticks = stat[_START_TICKS] if stat else None
    return {"pid": os.getpid(), "start_ticks": ticks, "pid_space": _pid_space()}


def is_active(identity: object) -> bool | None:
    """False if it has ended. None if it is stopped, or is not on this host."""
    match identity:
        case {"pid": int(pid), "pid_space": str(space), "start_ticks": ticks} if (
            space == _pid_space()
        ):
            if (stat := _stat(pid)) is None:  # /proc may hide other users' processes
                return None if 0 < pid < 2**31 and is_running(pid) else False
            if stat[_STATE] in "ZX" or stat[_START_TICKS] != ticks:
                return False
            return None if stat[_STATE] in "Tt" else True
    return None


def is_running(pid: int) -> bool:
    """False for a zombie too."""
    if stat := _stat(pid):
        return stat[_STATE] not in "ZX"
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def cpu_seconds(pid: int) -> float | None:
    """Of all its threads."""
    stat = _stat(pid)
    ticks = int(stat[_USER_TICKS]) + int(stat[_SYSTEM_TICKS]) if stat else None
    return None if ticks is None else ticks / os.sysconf("SC_CLK_TCK")


def has_a_descendant_at_work(pid: int) -> bool:
    """Of those that its main thread started, as a compiler is."""
    with catching(OSError):
        children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        return any(
            (_stat(child) or "S")[_STATE] == "R" or has_a_descendant_at_work(child)
            for child in children
        )
    return False


def is_stopped(pid: int) -> bool:
    stat = _stat(pid)
    return stat is not None and stat[_STATE] in "Tt"


def is_dying(pid: int) -> bool:
    """A process that holds much memory, or dumps core, takes seconds to become a zombie."""
    stat = _stat(pid)
    return stat is not None and bool(int(stat[_FLAGS]) & _EXITING_OR_DUMPING_CORE)


def exit_status(pid: int) -> int | None:
    """What its parent's `wait` will give, from when it begins to exit until it is reaped."""
    stat = _stat(pid)
    exiting = stat is not None and len(stat) > _EXIT_STATUS and int(stat[_FLAGS]) & _EXITING
    return int(stat[_EXIT_STATUS]) if stat and exiting else None
