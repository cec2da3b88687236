"""Megatron-LM's training loop, and Megatron Core's distributed checkpoints."""

from __future__ import annotations

import os
import sys
from typing import Any

from ft_profiling.worker import attachment, checkpoints, evaluation, phases, slot
from ft_profiling.worker.checkpoints import argument, blocking, loading
from ft_profiling.worker.saved_files import identify
from ft_profiling.worker.trainers.hooks import after, count_step

_FOLDER = argument(1, "checkpoint_dir")
_begun: dict[str, float] = {}  # the step of each save that is not yet whole, by its metadata


def _stepped(*more: Any, **named: Any) -> None:
    count_step(sys.modules["megatron.training.global_vars"].get_args().curr_iteration + 1)


def _metadata(args: Any, kwargs: Any) -> str:
    """Rank 0 writes this file last, which under `--async-save` is many steps later."""
    folder = _FOLDER(args, kwargs)
    return os.path.join(folder, "metadata.json") if folder else ""


def _saving(function: Any) -> Any:
    def save(*args: Any, **kwargs: Any) -> Any:
        progress = attachment.progress
        if progress and (whole := phases.innermost(progress, phases.SAVE)):
            whole.in_background = True
            _begun[path := _metadata(args, kwargs)] = progress.number
            checkpoints.begin_in_background(progress, path)
        return function(*args, **kwargs)

    return blocking(save)


def _made_whole(*args: Any, **kwargs: Any) -> None:
    path = _metadata(args, kwargs)
    if attachment.progress and path in _begun:
        attachment.progress.saved(slot.SAVED_FOR_TORCH, 0.0, _begun.pop(path), identify(path))


WRAPPED = {
    "megatron.training.training": {
        "train_step": after(_stepped),
        "evaluate": evaluation.evaluating,
    },
    "megatron.training.checkpointing": {
        "save_checkpoint": blocking,
        "load_checkpoint": checkpoints.loading_as_a_whole,
    },
    "megatron.core.dist_checkpointing.serialization": {
        "save": _saving,
        "save_config": after(_made_whole),
        "load": loading(_metadata),
    },
}
