"""mmengine's Runner. A step is one of its iterations."""

from __future__ import annotations

from typing import Any

from ft_profiling.worker import evaluation
from ft_profiling.worker.checkpoints import argument, blocking, saving
from ft_profiling.worker.trainers.hooks import before, count_step, end_training


def _hook_called(runner: Any, fn_name: str, **named: Any) -> None:
    if fn_name == "after_train_iter":
        count_step(runner.iter + 1)
    elif fn_name == "before_val":
        evaluation.begin()
    elif fn_name == "after_val":
        evaluation.end()
    elif fn_name == "after_train":
        end_training()


WRAPPED = {
    "mmengine.runner.runner": {
        "Runner.call_hook": before(_hook_called),
        "Runner.save_checkpoint": blocking,
    },
    # It gives torch.save a buffer, not the file.
    "mmengine.runner.checkpoint": {"save_checkpoint": saving(argument(1, "filename"))},
}
