"""Counts optimizer steps, until the script counts its own."""

from __future__ import annotations

import sys
import weakref

from ft_profiling.worker import attachment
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
    is_compiling = torch.compiler.is_dynamo_compiling
    _keep_from_dynamo(torch, is_compiling, and_its_calls=False)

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
    for hook in (before, after):
        _keep_from_dynamo(torch, hook, and_its_calls=True)
    # A compiled step breaks the graph anyway, so the few lines that call the hooks can stay
    # outside it. Traced, the hooks could not count without a break of their own.
    _keep_from_dynamo(torch, optimizers.Optimizer.profile_hook_step(before), and_its_calls=False)
    optimizers.register_optimizer_step_pre_hook(before)
    optimizers.register_optimizer_step_post_hook(after)


def _is_nested(step: FrameType) -> bool:
    frame = step.f_back
    while frame is not None and frame.f_code is not step.f_code:
        frame = frame.f_back
    return frame is not None


def _keep_from_dynamo(torch: Any, function: Any, and_its_calls: bool) -> None:
    """Have it run as plain Python under torch.compile."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        calls = action.SKIP if and_its_calls else action.DEFAULT
        frames.set_code_exec_strategy(
            function.__code__, frames._FrameExecStrategy(action.SKIP, calls)
        )
        return
    for skipped in (function, *(_CALLED_BY_HOOKS if and_its_calls else ())):
        frames.skip_code(skipped.__code__)


_CALLED_BY_HOOKS = (_no_optimizer, _is_nested, Progress.step, Progress.first_step)
