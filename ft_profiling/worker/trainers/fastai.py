"""fastai, whose optimizers are not torch's. They count as those do."""

from typing import Any

from ft_profiling.worker import optimizers
from ft_profiling.worker.trainers.hooks import after


def _stepped(optimizer: Any, *more: Any, **named: Any) -> None:
    optimizers.after_step(optimizer)


WRAPPED = {"fastai.optimizer": {"Optimizer.step": after(_stepped)}}
