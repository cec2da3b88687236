"""Finds evaluations: from a module's `eval()` until it is back in training mode.

`train()` is not wrapped. It calls itself for every submodule, some trainers call it in every
step, and Lightning sets the mode without it. A thread looks at the module instead.
"""

from __future__ import annotations

from _thread import allocate_lock
from time import monotonic, sleep

from ft_profiling.system.guard import catching
from ft_profiling.worker import attachment, dynamo, slot
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.threads import start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_MODULES = 10_000
_SHORTEST_LOOK_S, _LONGEST_LOOK_S = 0.01, 0.5

_last_step: dict[int, int] = {}  # in which each module's eval() was called, by its id
_current: Evaluation | None = None


def watching(function: Any) -> Any:
    def eval(module: Any, *args: Any, **kwargs: Any) -> Any:
        if dynamo.is_compiling() or (progress := attachment.progress) is None:
            return function(module, *args, **kwargs)
        was_training = _is_training(module)
        result = function(module, *args, **kwargs)
        _begin(progress, module, was_training)
        return result

    return eval


def _is_training(module: Any) -> bool:
    """Lightning calls eval() on the DDP wrapper, and restores only the mode of what it wraps."""
    with catching(AttributeError, TypeError, RuntimeError):  # a stand-in, or it changes as we look
        parts = (module, *tuple(module._modules.values())[:1])
        return any(part.training for part in parts if part is not None)
    return False


def _begin(progress: Progress, module: Any, was_training: bool) -> None:
    global _current
    if len(_last_step) >= _MOST_MODULES:
        _last_step.clear()
    last, _last_step[id(module)] = _last_step.get(id(module), -2), progress.count
    # Many scripts evaluate before the first step, and some right after it too.
    in_every_step = last == progress.count - 1 and (progress.count > 1 or not was_training)
    if in_every_step or not progress.source or not progress.trains_here:
        return
    if _current is None or _current.over:
        _current = Evaluation(progress, module, was_training)


class Evaluation:
    def __init__(self, progress: Progress, module: Any, was_training: bool) -> None:
        import weakref

        self._progress, self._module = progress, weakref.ref(module)
        self._was_training, self._start = was_training, monotonic()
        self._ending, self.over = allocate_lock(), False
        progress.cells[slot.EVALUATING_SINCE] = self._start
        progress.before_step = self._step_completes
        if was_training:
            with catching(RuntimeError):  # without a thread, the next step ends it
                start_thread(self._watch)

    def _trains_again(self) -> bool:
        return (module := self._module()) is None or _is_training(module)

    def _watch(self) -> None:
        while not self.over and not self._trains_again():
            sleep(min(_LONGEST_LOOK_S, max(_SHORTEST_LOOK_S, (monotonic() - self._start) / 200)))
        self._end(counts=True)

    def _step_completes(self) -> None:
        """A module that went from training to eval and stays there was frozen, not evaluated."""
        self._end(counts=not self._was_training or self._trains_again())

    def _end(self, counts: bool) -> None:
        if self._ending.acquire(blocking=False):
            progress = self._progress
            progress.before_step, progress.cells[slot.EVALUATING_SINCE] = None, 0
            if counts:
                progress.event(slot.SIDE_WORK, self._start, monotonic(), 0, 0, slot.EVALUATION)
            self.over = True
