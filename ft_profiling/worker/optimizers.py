"""Counts optimizer steps, until the script counts its own."""

from __future__ import annotations

import sys
import weakref

from ft_profiling.worker import attachment, dynamo
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.slot import BY_OPTIMIZER, BY_SCRIPT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any


def _no_optimizer() -> None:
    return None


paused = 0  # while torch steps an optimizer only to create its state
_counted: Callable[[], object] = _no_optimizer
_may_nest = True  # whether a step of the counted optimizer can call another step of its own


def count_steps(torch: Any) -> None:
    is_compiling = dynamo.is_compiling = torch.compiler.is_dynamo_compiling

    def after_step(optimizer: object, args: object, kwargs: object) -> None:
        if is_compiling():
            return
        progress = attachment.progress
        if progress is None or paused or progress.source == BY_SCRIPT:
            return
        if (_may_nest or _counted() is not optimizer) and not _counts(optimizer, sys._getframe(1)):
            return
        if progress.source:
            progress.step(progress.count + 1)
        else:
            progress.first_step(BY_OPTIMIZER, 1)

    optimizers = sys.modules["torch.optim.optimizer"]
    keep_eager(after_step, is_compiling, _counts, Progress.step, Progress.first_step)
    # A compiled step breaks the graph anyway, so the few lines that call the hook can stay
    # outside it. Traced, the hook could not count without a break of its own.
    keep_eager(optimizers.Optimizer.profile_hook_step(after_step), and_their_calls=False)
    optimizers.register_optimizer_step_post_hook(after_step)


def _counts(optimizer: object, step: FrameType) -> bool:
    """The first optimizer to step is the one that counts, and nested steps count once."""
    global _counted, _may_nest
    counted, frame = _counted(), step.f_back
    if counted is not None and counted is not optimizer:
        return False
    while frame is not None:
        if frame.f_code is step.f_code:
            return False
        frame = frame.f_back
    if counted is None:
        _counted = weakref.ref(optimizer)
        # Its classes have the base's step, which is never called, and at least one more.
        steps = (getattr(kind, "step", None) for kind in type(optimizer).__mro__)
        _may_nest = len({getattr(step, "__qualname__", id(step)) for step in steps if step}) > 2
    return True
