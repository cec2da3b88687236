"""Whether this process is a profiled worker, and its progress if it is.

A Python that is only *attached* leaves a few notes in a file, and has imported nothing for us. It
is *enlisted* once it trains, or is about to. Only then does it answer its agent.
"""

from __future__ import annotations

import atexit
import os
import sys

from ft_profiling.worker import exceptions, listener, sampling, slot
from ft_profiling.worker.complaints import guarded, warn
from ft_profiling.worker.progress import Progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

progress: Progress | None = None
enlisted: Progress | None = None  # the same, once it is
decided = False
parent: int | None = None  # under `ft-profile exec`, the nearest Python above this one
_when_enlisted: list[Callable[[Progress], None]] = []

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
    if parent is not None and not os.access(folder, os.F_OK):
        warn_once_on_host(
            "This process is not profiled: `ft-profile exec` has ended, or runs on another host or "
            "outside this container. Put it inside the launcher: `srun ft-profile exec -- ...`."
        )
        return None
    if parent is None and not _claim():
        return None
    with guarded("this worker is not profiled"):
        progress = Progress(folder, os.environ["RANK"] if parent is None else "0")
        atexit.register(leaving)
        if parent is not None:
            from ft_profiling.worker.announcements import introduce

            os.environ[slot.OWNER_VARIABLE] = f"{slot.BELOW}{os.getpid()}"
            introduce(progress.stem, parent)
    return progress


def enlist() -> Progress | None:
    """If a signal's handler raises in here, the next call goes on with it."""
    global enlisted
    if enlisted is None and (attached := attach()):
        with guarded("this worker cannot be profiled in full"):
            _equip(attached)
        enlisted = attached
    return enlisted


def _equip(attached: Progress) -> None:
    attached.share()
    import threading

    # This runs before the script's atexit hooks, and before its threads are joined.
    getattr(threading, "_register_atexit", atexit.register)(leaving)
    listener.start(attached)
    sampling.begin_at_the_start(attached)
    if parent is not None:
        from ft_profiling.worker.announcements import hold_life_lock

        hold_life_lock(attached.stem)
    for begin in _when_enlisted:
        begin(attached)


def when_enlisted(begin: Callable[[Progress], None]) -> None:
    """At once if this process is, and also in any fork that will be."""
    _when_enlisted.append(begin)
    if enlisted:
        begin(enlisted)


def warn_once_on_host(text: str) -> None:
    """Not for each of its ranks and their children."""
    local_ranks = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
    first = next(filter(None, map(os.environ.get, local_ranks)), "0") == "0"
    if first and not os.environ.get(_WARNED_VARIABLE):
        os.environ[_WARNED_VARIABLE] = "1"
        warn(text)


def _was_spawned() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    importing_main = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing_main or multiprocessing.parent_process() is not None


def leaving() -> None:
    if progress and not progress.is_leaving:
        progress.leave()
        exceptions.look_before_exit(progress)


def _detach() -> None:
    """A fork of a Python that does not train may yet turn out to be a rank of `exec`."""
    global progress, enlisted, decided
    trains = progress is not None and bool(progress.source)
    decided = trains or _followed_by() is None or (decided and not progress)
    progress = enlisted = None


os.register_at_fork(after_in_child=_detach)
_claim()
