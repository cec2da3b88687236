"""Carries the probe into the program with which a worker replaces itself."""

from __future__ import annotations

import os
import posix
from time import monotonic

from ft_profiling.worker import attachment, slot
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.wrapping import disguise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_execv, _execve = os.execv, os.execve


def follow_exec() -> None:
    """All other os.exec* functions end in one of these two."""
    for name, wrapper, original in (("execv", execv, _execv), ("execve", execve, _execve)):
        disguised = disguise(wrapper, original)
        for module in (os, posix):
            setattr(module, name, disguised)
    os.supports_fd.add(os.execve)


def execv(path: Any, argv: Any, /) -> None:
    if (progress := attachment.progress) is None:
        _execv(path, argv)
    # Not through execve, which would leave out what native code has put into the environment.
    added = _begin(progress, os.environ)
    try:
        for name, value in added.items():
            os.putenv(name, value)
        _execv(path, argv)
    finally:
        progress.cells[slot.EXEC_AT] = 0
        for name in added:
            os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


def execve(path: Any, argv: Any, env: Any) -> None:
    if (progress := attachment.progress) is None or not hasattr(env, "items"):
        _execve(path, argv, env)
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    try:
        _execve(path, argv, given | _begin(progress, given))
    finally:
        progress.cells[slot.EXEC_AT] = 0


def _begin(progress: Progress, environment: Mapping[str, str]) -> dict[str, str]:
    """Tell the agent, and return the variables that start the probe again."""
    progress.cells[slot.EXEC_AT] = monotonic()
    folder, path = os.path.dirname(progress.stem), environment.get("PYTHONPATH", "")
    return slot.worker_variables(folder, path, attachment.parent)
