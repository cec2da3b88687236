"""What a Python that descends from `ft-profile exec` tells the monitor of its host.

Any of them may turn out to be a rank. Each message is a Python literal on a line in a named pipe;
launchers/command/messages.py declares them.
"""

from __future__ import annotations

import os
import sys
from time import monotonic

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot
from ft_profiling.worker.placement import entry_point, placement

_DIFFER_IN_A_RETRY = ("FT_PROFILING_", "_", "OLDPWD", "MASTER_PORT")
_LARGE_PRIME = 1_000_000_000_000_037


def announce(kind: str, **facts: object) -> None:
    """Never waits, and never raises OSError."""
    line = ascii({"k": kind, "t": monotonic(), "pid": os.getpid(), **facts}) + "\n"
    with catching(OSError):
        # Opened for reading too, so that the monitor's death cannot raise SIGPIPE here.
        inbox = os.path.join(os.environ.get(slot.FOLDER_VARIABLE, "/"), slot.INBOX)
        pipe = os.open(inbox, os.O_RDWR | os.O_NONBLOCK)
        try:
            os.write(pipe, line.encode())
        finally:
            os.close(pipe)


def hold_life_lock(stem: str) -> None:
    """It is freed as this process dies, in time for the monitor to read its exit code.

    The descriptor is never used again, so the script may close it.
    """
    os.lockf(os.open(stem + slot.ALIVE, os.O_RDWR | os.O_CREAT, 0o600), os.F_LOCK, 0)


def introduce(stem: str, parent: int) -> None:
    rank, world_size, local_size = placement(os.environ)
    announce(
        "python",
        stem=os.path.basename(stem),
        parent=parent,
        rank=rank,
        world_size=world_size,
        local_size=local_size,
        entrypoint=(entry_point(sys.orig_argv[1:]) or "")[:200] or None,
        invocation=_digest(sys.orig_argv[1:] + (_settings() if rank is None else [])),
    )


def _settings() -> list[str]:
    """Not for a numbered rank, whose launcher fills its environment with ports and ids."""
    own = (it for it in os.environ.items() if not it[0].startswith(_DIFFER_IN_A_RETRY))
    return sorted(map("=".join, own))


def _digest(words: list[str]) -> int:
    """The words may hold secrets, and we import nothing."""
    return int.from_bytes(ascii(words).encode(), "big") % _LARGE_PRIME


def stop_following() -> None:
    """From now on, what this process starts is a helper of its own and no rank."""
    os.environ[slot.OWNER_VARIABLE] = str(os.getpid())
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if entries == [slot.BOOT]:
        del os.environ["PYTHONPATH"]
    elif slot.BOOT in entries:
        os.environ["PYTHONPATH"] = os.pathsep.join(it for it in entries if it != slot.BOOT)


def take_over() -> None:
    """This process profiles its workers itself, so an `exec` around it stands back."""
    if os.environ.get(slot.OWNER_VARIABLE, "").startswith(slot.BELOW):
        announce("taken_over")
        stop_following()
