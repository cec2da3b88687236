"""DeepSpeed's engines."""

from __future__ import annotations

import weakref
from typing import Any

from ft_profiling.worker.checkpoints import blocking, loading_as_a_whole
from ft_profiling.worker.trainers.hooks import after, count_step

_counted: weakref.ref[Any] | None = None


def _stepped(engine: Any, *more: Any, **named: Any) -> None:
    """Of an actor and a critic, the first to step is counted."""
    global _counted
    if _counted is None or _counted() is None:
        _counted = weakref.ref(engine)
    if id(_counted()) == id(engine):
        count_step(engine.global_steps, by_an_engine=True)


WRAPPED = {
    "deepspeed.runtime.engine": {
        "DeepSpeedEngine._take_model_step": after(_stepped),  # a pipeline never calls step()
        "DeepSpeedEngine.save_checkpoint": blocking,
        "DeepSpeedEngine.load_checkpoint": loading_as_a_whole,
    }
}
