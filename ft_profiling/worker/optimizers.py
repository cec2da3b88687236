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
_depth = 0


def count_steps(torch: Any) -> None:
    is_compiling = dynamo.is_compiling = torch.compiler.is_dynamo_compiling

    def before(optimizer: object, args: object, kwargs: object) -> None:
        global _depth
        if not is_compiling():
            _depth += 1

    def after(optimizer: object, args: object, kwargs: object) -> None:
        global _depth, _counted
        if is_compiling():
            return
        _depth -= 1
        if _depth:
            # A step that raised never came here, so the depth alone is no proof.
            if _is_nested(sys._getframe(1)):
                return
            _depth = 0
        progress = attachment.progress
        if progress is None or paused or progress.source == BY_SCRIPT:
            return
        counted = _counted()
        if counted is not optimizer:
            if counted is not None:
                return
            _counted = weakref.ref(optimizer)
        if progress.source:
            progress.step(progress.count + 1)
        else:
            progress.first_step(BY_OPTIMIZER, 1)

    optimizers = sys.modules["torch.optim.optimizer"]
    keep_eager(before, after, is_compiling, _is_nested, Progress.step, Progress.first_step)
    # A compiled step breaks the graph anyway, so the few lines that call the hooks can stay
    # outside it. Traced, the hooks could not count without a break of their own.
    keep_eager(optimizers.Optimizer.profile_hook_step(before), and_their_calls=False)
    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)


def _is_nested(step: FrameType) -> bool:
    frame = step.f_back
    while frame is not None and frame.f_code is not step.f_code:
        frame = frame.f_back
    return frame is not None
