"""Keras 3, on any back end. A step is a batch, numbered on from the epoch at which `fit` begins."""

from __future__ import annotations

from typing import Any

from ft_profiling.worker import evaluation
from ft_profiling.worker.checkpoints import argument, loading, saving
from ft_profiling.worker.trainers.hooks import before, count_step, end_training

_before_this_epoch = _latest = 0


def _epoch_begins(callbacks: Any, epoch: int, *more: Any, **named: Any) -> None:
    """The optimizer's own count may lie on a device."""
    global _before_this_epoch
    steps = callbacks.params.get("steps")
    _before_this_epoch = epoch * steps if steps and not _latest else _latest


def _batch_ends(callbacks: Any, batch: int, *more: Any, **named: Any) -> None:
    global _latest
    _latest = int(_before_this_epoch + batch + 1)
    count_step(_latest, numbered=bool(callbacks.params.get("steps")))


def _training_ends(*more: Any, **named: Any) -> None:
    global _latest
    _latest = 0
    end_training()


_FILE = argument(1, "filepath")
WRAPPED = {
    "keras.src.callbacks.callback_list": {
        "CallbackList.on_epoch_begin": before(_epoch_begins),
        "CallbackList.on_train_batch_end": before(_batch_ends),
        "CallbackList.on_train_end": before(_training_ends),
        "CallbackList.on_test_begin": before(lambda *more, **named: evaluation.begin()),
        "CallbackList.on_test_end": before(lambda *more, **named: evaluation.end()),
    },
    "keras.src.saving.saving_api": {
        "save_model": saving(_FILE),
        "save_weights": saving(_FILE),
        "load_model": loading(argument(0, "filepath")),
        "load_weights": loading(_FILE),
    },
}
