"""Lightning's Trainer and Fabric, under either name of their packages."""

from __future__ import annotations

from typing import Any

from ft_profiling.worker import evaluation
from ft_profiling.worker.checkpoints import argument, blocking, loading_as_a_whole, saving
from ft_profiling.worker.trainers.hooks import after, before, count_step, end_training


def _stepped(strategy: Any, *more: Any, **named: Any) -> None:
    count_step(strategy.lightning_module.trainer.global_step + 1)


WRAPPED: dict[str, dict[str, Any]] = {}
for _fabric in ("lightning.fabric", "lightning_fabric"):
    # It gives torch.save a buffer, not the file.
    WRAPPED[f"{_fabric}.utilities.cloud_io"] = {
        "_atomic_save": saving(argument(1, "filepath"), whole=True)
    }
    WRAPPED[f"{_fabric}.fabric"] = {"Fabric.save": blocking, "Fabric.load": loading_as_a_whole}
for _trainer in ("lightning.pytorch", "pytorch_lightning"):
    WRAPPED[f"{_trainer}.trainer.trainer"] = {"Trainer.save_checkpoint": blocking}
    WRAPPED[f"{_trainer}.strategies.strategy"] = {
        "Strategy.optimizer_step": after(_stepped),
        "Strategy.on_train_end": before(end_training),
        "Strategy.on_validation_start": before(lambda strategy: evaluation.begin()),
        "Strategy.on_validation_end": before(lambda strategy: evaluation.end()),
    }
