"""Which calls of torch the probe wraps, and how it finds those of a trainer."""

from __future__ import annotations

import sys
from time import monotonic

from ft_profiling.worker import (
    attachment,
    checkpoints,
    evaluation,
    handled,
    optimizers,
    recovery,
    resumed_count,
    slot,
    unhooked_steps,
)
from ft_profiling.worker.annotations import phase
from ft_profiling.worker.checkpoints import argument, blocking, dcp_metadata, loading, saving
from ft_profiling.worker.trainers import ADAPTERS
from ft_profiling.worker.wrapping import wrap_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ft_profiling.worker.progress import Progress
    from ft_profiling.worker.wrapping import Wrap


def _joining_peers(function: Any) -> Any:
    function = recovery.rejoining(function)

    def join(*args: Any, **kwargs: Any) -> Any:
        with phase("process_group"):
            if attachment.progress:
                attachment.progress.note({"left_group": None})
            return function(*args, **kwargs)

    return join


def _leaving_peers(function: Any) -> Any:
    """A `finally` that leaves the process group may block, or let peers die before we surface."""

    def leave(*args: Any, **kwargs: Any) -> Any:
        error, group = sys.exc_info()[1], args[0] if args else kwargs.get("group")
        if progress := attachment.progress:
            handled.note_teardown(progress, error)
            if group is None:
                progress.note({"left_group": monotonic()})
        if isinstance(error, SystemExit):
            attachment.leaving()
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


def _noting_the_stage(function: Any) -> Any:
    def make_stage(stage: Any, *args: Any, **kwargs: Any) -> None:
        function(stage, *args, **kwargs)
        index = getattr(stage, "group_rank", None)  # the same for all of a rank's virtual stages
        if attachment.progress and type(index) is int:
            attachment.progress.cells[slot.STAGE] = index + 1

    return make_stage


_WRAPPED: dict[str, dict[str, Wrap]] = {
    "torch.serialization": {
        "save": saving(argument(1, "f"), anything=True),
        "load": loading(argument(0, "f")),
    },
    "torch.distributed.distributed_c10d": {
        "init_process_group": _joining_peers,
        "destroy_process_group": _leaving_peers,
    },
    "torch.distributed.checkpoint.state_dict_saver": {
        **dict.fromkeys(("save", "save_state_dict"), saving(dcp_metadata)),
        "async_save": checkpoints.saving_asynchronously,
    },
    "torch.distributed.checkpoint.state_dict_loader": dict.fromkeys(
        ("load", "load_state_dict"), loading(dcp_metadata)
    ),
    "torch.distributed.checkpoint.state_dict": {
        "_init_optim_state": _not_a_step,
        **{f"get_{part}state_dict": blocking for part in ("", "model_", "optimizer_")},
    },
    "torch.distributed.pipelining.stage": {"_PipelineStageBase.__init__": _noting_the_stage},
    "safetensors.torch": {
        # safe_open reads it unseen.
        "save_file": saving(argument(1, "filename"), slot.SAVED, anything=True),
        "load_file": loading(argument(0, "filename")),
    },
    "torch.optim.optimizer": {"Optimizer.load_state_dict": optimizers.restoring},
    "torch.optim.lr_scheduler": {"LRScheduler.__init__": resumed_count.noting_the_scheduler},
    "torch.amp.grad_scaler": {"GradScaler._maybe_opt_step": unhooked_steps.counting_skips},
    "torch.cuda.graphs": {
        "CUDAGraph.capture_begin": unhooked_steps.beginning_a_capture,
        "CUDAGraph.capture_end": unhooked_steps.ending_a_capture,
        "CUDAGraph.replay": unhooked_steps.counting_replays,
    },
}
_ALSO_EXPORTED_BY = ("torch", "torch.distributed", "torch.distributed.checkpoint")


def patches() -> dict[str, Callable[[Any], None]]:
    """What to do to each module as soon as it is imported."""
    return {**dict.fromkeys(_WRAPPED, _wrap_its_functions), "torch": _torch_imported}


def patches_for(package: str) -> dict[str, Callable[[Any], None]]:
    """More of them, as a package's first module is imported."""
    if package not in ADAPTERS:
        return {}
    wrapped = __import__(f"ft_profiling.worker.trainers.{ADAPTERS[package]}", fromlist="*").WRAPPED
    _WRAPPED.update(wrapped)
    return {name: _wrap_its_functions for name in wrapped if name.partition(".")[0] == package}


def _wrap_its_functions(module: Any) -> None:
    wrap_functions(module, _WRAPPED[module.__name__], _ALSO_EXPORTED_BY)


def _torch_imported(torch: Any) -> None:
    optimizers.count_steps(torch)
    wrap_functions(torch.nn, {"Module.eval": evaluation.watching}, traceable=True)
    wrap_functions(torch.nn, {"Module.load_state_dict": checkpoints.restoring})
    wrap_functions(torch.utils.data, {"DataLoader.__iter__": evaluation.passing})
    wrap_functions(sys.modules["pickle"], {"dump": checkpoints.pickling}, ["_pickle"])
    attachment.when_enlisted(_time_the_parts_of_steps)


def _time_the_parts_of_steps(progress: Progress) -> None:
    from ft_profiling.worker.garbage import time_collections
    from ft_profiling.worker.splits import split_steps

    time_collections(progress)
    split_steps(progress)
