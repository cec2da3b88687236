"""Follows a checkpoint that is written under one name, and then given another."""

from __future__ import annotations

import os

from ft_profiling.worker.progress import Progress
from ft_profiling.worker.saved_files import SavedFiles, path_of, real_path
from ft_profiling.worker.wrapping import wrap_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_latest: tuple[Progress, int, float, SavedFiles] | None = None
_pid = 0


def follow(progress: Progress, outcome: int, number: float, files: SavedFiles) -> None:
    """The renames are wrapped only in a process that has saved."""
    global _latest, _pid
    if _latest is None:
        wrap_functions(os, dict.fromkeys(("rename", "replace"), _following), exported_by=["posix"])
    _latest, _pid = (progress, outcome, number, files), os.getpid()


def _following(function: Any) -> Any:
    def rename(*args: Any, **kwargs: Any) -> Any:
        latest = _latest
        if latest is None or os.getpid() != _pid or kwargs or len(args) != 2:
            return function(*args, **kwargs)
        progress, outcome, number, files = latest
        old = path_of(args[0]) or ""
        old = real_path(old) if os.path.basename(old.rstrip("/")) in files.path.split("/") else ""
        result = function(*args)
        if old and f"{files.path}/".startswith(f"{old}/"):
            files.path = real_path(path_of(args[1]) or "") + files.path[len(old) :]
            progress.saved(outcome, 0.0, number, files)
        return result

    return rename
