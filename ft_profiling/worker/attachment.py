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
parent: int | None = None  # under `ft-profile exec`, the nearest Python above this one

_WARNED_VARIABLE = "FT_PROFILING_WORKER_WARNED"
WAYS_IN = (
    "Start the job with `ft-profile exec -- COMMAND`, or `ft-profile run` in place of torchrun."
)


def _claim() -> bool:
    """The first Python of a rank to import us is its worker. Its children are not."""
    if not os.environ.get(slot.FOLDER_VARIABLE) or not os.environ.get("RANK"):
        return False
    owner, pid = os.environ.get(slot.OWNER_VARIABLE), str(os.getpid())
    if owner != pid and (owner or _was_spawned()):
        return False
    os.environ[slot.OWNER_VARIABLE] = pid
    return True


def _followed_by() -> int | None:
    """Under `ft-profile exec` every Python attaches, unless it is the helper of a rank."""
    _, below, pid = os.environ.get(slot.OWNER_VARIABLE, "").partition(slot.BELOW)
    return int(pid) if below and pid.isdecimal() else None


def attach() -> Progress | None:
    """Only the first call tries."""
    global progress, decided, parent
    if decided:
        return progress
    decided, parent = True, _followed_by()
    folder = os.environ.get(slot.FOLDER_VARIABLE)
    if not folder:
        if os.environ.get("FT_PROFILING_DIR"):
            warn_once_on_host(
                f"FT_PROFILING_DIR is set, but nothing profiles this process. {WAYS_IN}"
            )
        return None
    if parent is not None and not os.path.isdir(folder):
        warn_once_on_host(
            "This process is not profiled: `ft-profile exec` has ended, or runs on another host or "
            "outside this container. Put it inside the launcher: `srun ft-profile exec -- ...`."
        )
        return None
    if parent is None and not _claim():
        return None
    try:
        # The first thread to import this is taken for the main one, and awaited at exit.
        import threading

        progress = Progress(folder, os.environ["RANK"] if parent is None else "0")
        # This runs before the script's atexit hooks, and before its threads are joined.
        getattr(threading, "_register_atexit", atexit.register)(leaving)
        listener.start(progress)
        if parent is not None:
            from ft_profiling.worker.announcements import introduce

            os.environ[slot.OWNER_VARIABLE] = f"{slot.BELOW}{os.getpid()}"
            introduce(progress.stem, parent)
    except Exception as error:
        complain("this worker cannot be profiled in full", error)
    return progress


def warn_once_on_host(text: str) -> None:
    """Not for each of its ranks and their children."""
    local_ranks = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
    first = next(filter(None, map(os.environ.get, local_ranks)), "0") == "0"
    if first and not os.environ.get(_WARNED_VARIABLE):
        os.environ[_WARNED_VARIABLE] = "1"
        try:  # noqa: SIM105 (importing contextlib would slow every worker's start)
            os.write(2, f"[ft_profiling] warning: {text}\n".encode())
        except OSError:
            pass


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
    """A fork of a Python that does not train may yet turn out to be a rank of `exec`."""
    global progress, decided
    trains = progress is not None and bool(progress.source)
    progress, decided = None, trains or _followed_by() is None or (decided and not progress)


os.register_at_fork(after_in_child=_detach)
_claim()
