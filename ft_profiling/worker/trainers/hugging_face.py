"""transformers' Trainer, and so TRL's trainers."""

from __future__ import annotations

from typing import Any

from ft_profiling.worker import evaluation
from ft_profiling.worker.checkpoints import blocking, loading_as_a_whole
from ft_profiling.worker.trainers.hooks import before, count_step, end_training


def _step_ends(handler: Any, args: Any, state: Any, *more: Any, **named: Any) -> None:
    count_step(state.global_step)


WRAPPED = {
    "transformers.trainer_callback": {
        "CallbackHandler.on_step_end": before(_step_ends),
        "CallbackHandler.on_train_end": before(end_training),
    },
    "transformers.trainer": {
        "Trainer.evaluate": evaluation.evaluating,
        "Trainer._save_checkpoint": blocking,
        "Trainer.save_model": blocking,
        "Trainer._load_from_checkpoint": loading_as_a_whole,
    },
    # It never reaches torch's.
    "transformers.modeling_utils": {"PreTrainedModel.eval": evaluation.watching},
}
