"""Carries the probe into the program with which a worker replaces itself."""

from __future__ import annotations

import os
from time import monotonic

from ft_profiling.worker import attachment, slot
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.wrapping import wrap_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_execv, _execve = os.execv, os.execve


def follow_exec() -> None:
    """All other os.exec* functions end in one of these two."""
    wraps = {"execv": lambda original: execv, "execve": lambda original: execve}
    wrap_functions(os, wraps, exported_by=["posix"])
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
        progress.note({"exec": None})
        for name in added:
            os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


def execve(path: Any, argv: Any, env: Any) -> None:
    if (progress := attachment.progress) is None or not hasattr(env, "items"):
        _execve(path, argv, env)
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    try:
        _execve(path, argv, given | _begin(progress, given))
    finally:
        progress.note({"exec": None})


def _begin(progress: Progress, environment: Mapping[str, str]) -> dict[str, str]:
    """Tell the agent, and return the variables that start the probe again."""
    progress.note({"exec": monotonic()})
    folder, path = os.path.dirname(progress.stem), environment.get("PYTHONPATH", "")
    return slot.worker_variables(folder, path, attachment.parent)
