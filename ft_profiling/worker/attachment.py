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


def _claim() -> bool:
    """The first Python of a rank to import us is its worker. Its children are not."""
    if not os.environ.get(slot.FOLDER_VARIABLE) or not os.environ.get("RANK"):
        return False
    owner, pid = os.environ.get(slot.OWNER_VARIABLE), str(os.getpid())
    if owner != pid and (owner or _was_spawned()):
        return False
    os.environ[slot.OWNER_VARIABLE] = pid
    return True


def attach() -> Progress | None:
    """Only the first call tries."""
    global progress, decided
    if decided:
        return progress
    decided = True
    if not _claim():
        return None
    try:
        # The first thread to import this is taken for the main one, and awaited at exit.
        import threading

        progress = Progress(os.environ[slot.FOLDER_VARIABLE], os.environ["RANK"])
        # This runs before the script's atexit hooks, and before its threads are joined.
        getattr(threading, "_register_atexit", atexit.register)(leaving)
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


def leaving() -> None:
    if progress and not progress.cells[slot.LEAVING_AT]:
        progress.cells[slot.LEAVING_AT] = monotonic()


def _detach() -> None:
    global progress, decided
    progress, decided = None, True


os.register_at_fork(after_in_child=_detach)
_claim()
