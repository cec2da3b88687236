"""Whether this process is a profiled worker, and its progress if it is."""

from __future__ import annotations

import atexit
import os
import sys
from time import monotonic

from ft_profiling.worker import listener, slot
from ft_profiling.worker.progress import Progress, complain

progress: Progress | None = None
decided = False


def attach() -> Progress | None:
    """Only the first call tries. A worker's own children are not workers."""
    global progress, decided
    if decided:
        return progress
    decided = True
    folder, rank, pid = (
        os.environ.get(slot.FOLDER_VARIABLE),
        os.environ.get("RANK"),
        str(os.getpid()),
    )
    if not folder or not rank:
        return None
    owner = os.environ.get(slot.OWNER_VARIABLE)
    if owner != pid and (owner or _was_spawned()):
        return None
    os.environ[slot.OWNER_VARIABLE] = pid
    try:
        progress = Progress(folder, rank)
        atexit.register(_leaving)
        listener.start(progress)
    except Exception as error:
        complain("this worker cannot be profiled in full", error)
    return progress


def _was_spawned() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    importing_main = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing_main or multiprocessing.parent_process() is not None


def _leaving() -> None:
    if progress:
        progress.cells[slot.LEAVING_AT] = monotonic()


def _detach() -> None:
    global progress, decided
    progress, decided = None, True


os.register_at_fork(after_in_child=_detach)
