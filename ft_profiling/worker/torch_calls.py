"""Times the calls in which a worker joins its peers, and loads and saves checkpoints."""

from __future__ import annotations

import os
import sys

from ft_profiling.worker import attachment, exceptions, optimizers
from ft_profiling.worker.annotations import phase
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.progress import LOAD, SAVE
from ft_profiling.worker.wrapping import disguise, skipped_by_warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Wrap = Callable[[Any], Any]


def _timed(name: str, file_argument: int | None = None) -> Wrap:
    def wrap(function: Any) -> Any:
        def timed(*args: Any, **kwargs: Any) -> Any:
            if not _counts(name, file_argument, args, kwargs):
                return function(*args, **kwargs)
            with phase(name):
                return function(*args, **kwargs)

        return timed

    return wrap


def _counts(name: str, file_argument: int | None, args: Any, kwargs: Any) -> bool:
    progress = attachment.progress
    if progress is None or progress.is_inside(SAVE, LOAD) or (name == LOAD and progress.source):
        return False
    if file_argument is None:
        return True
    return _is_file(args[file_argument] if len(args) > file_argument else kwargs.get("f"))


def _is_file(target: Any) -> bool:
    """torch also serializes to memory, for collectives and for pickle."""
    try:
        if getattr(target, "_rolled", None) is False:
            return False  # fileno() would move a SpooledTemporaryFile to the disk
        return (
            isinstance(target, str | os.PathLike) or hasattr(target, "fs") or target.fileno() >= 0
        )
    except Exception:
        return False


def _noting_an_exception(function: Any) -> Any:
    def leave(*args: Any, **kwargs: Any) -> Any:
        exceptions.note_if_unwinding()
        return function(*args, **kwargs)

    return leave


def _not_a_step(function: Any) -> Any:
    def uncounted(*args: Any, **kwargs: Any) -> Any:
        optimizers.paused += 1
        try:
            return function(*args, **kwargs)
        finally:
            optimizers.paused -= 1

    return uncounted


_LIGHTNING = {"_atomic_save": _timed(SAVE)}  # it gives torch.save a buffer, not the file
_WRAPPED: dict[str, dict[str, Wrap]] = {
    "torch.serialization": {"save": _timed(SAVE, 1), "load": _timed(LOAD, 0)},
    "torch.distributed.distributed_c10d": {
        "init_process_group": _timed("process_group"),
        "destroy_process_group": _noting_an_exception,
    },
    "torch.distributed.checkpoint.state_dict_saver": dict.fromkeys(
        ("save", "async_save", "save_state_dict"), _timed(SAVE)
    ),
    "torch.distributed.checkpoint.state_dict_loader": dict.fromkeys(
        ("load", "load_state_dict"), _timed(LOAD)
    ),
    "torch.distributed.checkpoint.state_dict": {"_init_optim_state": _not_a_step},
    "safetensors.torch": {"save_file": _timed(SAVE), "load_file": _timed(LOAD)},
    "lightning.fabric.utilities.cloud_io": _LIGHTNING,
    "lightning_fabric.utilities.cloud_io": _LIGHTNING,
}
_ALSO_EXPORTED_BY = ("torch", "torch.distributed", "torch.distributed.checkpoint")


def patches() -> dict[str, Callable[[Any], None]]:
    """What to do to each module as soon as it is imported."""
    return {**dict.fromkeys(_WRAPPED, _wrap_functions), "torch": _torch_imported}


def _torch_imported(torch: Any) -> None:
    optimizers.count_steps(torch)
    wrappers = (wrap(print) for wraps in _WRAPPED.values() for wrap in wraps.values())
    keep_eager(exceptions.WatchedName.__eq__, *map(skipped_by_warnings, wrappers))


def _wrap_functions(module: Any) -> None:
    for name, wrap in _WRAPPED[module.__name__].items():
        if original := vars(module).get(name):
            wrapper = disguise(wrap(original), original)
            for holder in (module, *map(sys.modules.get, _ALSO_EXPORTED_BY)):
                if holder is not None and vars(holder).get(name) is original:
                    setattr(holder, name, wrapper)
