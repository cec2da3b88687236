"""The end of a file to which a process writes its output."""

import contextlib
import os

_TAIL_BYTES = 16_000


def tail_of(path: str | None, since: float, offset: int = 0) -> str:
    """Empty unless it is a regular file that has changed `since`."""
    with contextlib.suppress(OSError):
        if path and os.path.isfile(path) and os.path.getmtime(path) >= since:
            with open(path, "rb") as file:
                file.seek(max(offset, os.path.getsize(path) - _TAIL_BYTES))
                return file.read(_TAIL_BYTES).decode(errors="replace")
    return ""


def stderr_of(pid: int) -> tuple[str, int] | None:
    """Its path and how far it has been written, without a call on that file system."""
    with contextlib.suppress(OSError, LookupError), open(f"/proc/{pid}/fdinfo/2") as facts:
        path = os.readlink(f"/proc/{pid}/fd/2")
        return (path, int(facts.readline().split()[1])) if path.startswith("/") else None
    return None
