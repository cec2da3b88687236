"""Times evaluations: those that a trainer tells us of, and else what is only a sign of one.

That sign, eval mode, lasts from a module's `eval()` until it is back in training mode.

`train(False)` is also how rollouts begin, so it counts only with a pass over a DataLoader. The same
goes for `eval()` in a script that acts in an environment before its first step.

`train()` calls itself for every submodule, and some trainers call it in every step. So it is
wrapped only while an evaluation lasts, or from the start of a pass to the next step.
"""

from __future__ import annotations

import sys
from time import monotonic

from ft_profiling.system.guard import catching
from ft_profiling.worker import attachment, dynamo, slot
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.wrapping import proxy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_MODULES = 10_000
# A forward pass is about a third of a step. In less, a script only updates an average or the like.
_LEAST_SHARE, _SURELY_LONG_ENOUGH_S = 0.25, 0.5
_ENVIRONMENTS = ("gymnasium", "gym")

_last_step: dict[int, int] = {}  # in which each module's eval() was called, by its id
_current: Evaluation | None = None
_makes_rollouts = False
_last_pass_in = -2  # the step
_train: tuple[Any, Any] | None = None  # torch's, and ours


def watching(function: Any) -> Any:
    def eval(module: Any, *args: Any, **kwargs: Any) -> Any:
        if dynamo.is_compiling() or (progress := attachment.progress) is None or _makes_rollouts:
            return function(module, *args, **kwargs)
        if _current and _current.in_doubt:
            end()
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
    global _current, _makes_rollouts
    _makes_rollouts = not progress.source and any(name in sys.modules for name in _ENVIRONMENTS)
    if len(_last_step) >= _MOST_MODULES:
        _last_step.clear()
    last, _last_step[id(module)] = _last_step.get(id(module), -2), progress.count
    # Many scripts evaluate before the first step, and some right after it too.
    in_every_step = last == progress.count - 1 and (progress.count > 1 or not was_training)
    if in_every_step or not progress.source or not progress.trains_here:
        return
    if _current is None or _current.over:
        _current = Evaluation(progress, module if was_training else None)


def passing(function: Any) -> Any:
    """A pass that follows an evaluation is the next epoch's, and may have to wait for its data."""

    def iterate(*args: Any, **kwargs: Any) -> Any:
        global _current, _last_pass_in
        if (progress := attachment.progress) and progress.source and progress.trains_here:
            last, _last_pass_in = _last_pass_in, progress.count
            follows_one = _current is not None and _current.after == progress.count
            if last != progress.count - 1 and not follows_one:
                _current = Evaluation(progress, None, of_a_pass=True)
            elif _current and _current.seeks_module and not _current.in_doubt and _has_gradients():
                end()
        return function(*args, **kwargs)

    return iterate


def _has_gradients() -> bool:
    return bool(sys.modules["torch"].is_grad_enabled())


def begin() -> None:
    """For a trainer that says when it evaluates. It may have called `eval()` just before."""
    global _current
    progress = attachment.progress
    if progress and progress.source and progress.trains_here:
        end()
        _current = Evaluation(progress, None, told=True)


def end() -> None:
    if _current and _current.progress is attachment.progress:
        _current.end(counts=True)


def evaluating(function: Any) -> Any:
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        begin()
        try:
            return function(*args, **kwargs)
        finally:
            end()

    return evaluate


class Evaluation:
    """Without a module to return to training mode, it lasts until it is ended, or the next step.

    A pass over a DataLoader is of the first module whose mode changes. Until then it is `in_doubt`,
    unless it began without gradients.
    """

    def __init__(
        self, progress: Progress, module: Any, of_a_pass: bool = False, told: bool = False
    ) -> None:
        progress.cells[slot.EVALUATION_IS_TOLD] = self._told = told
        self.progress, self._start, self.over = progress, monotonic(), False
        self.after = progress.count  # so many steps
        self._module: Any = None  # a weak reference
        self.in_doubt, self._watches = True, of_a_pass or module is not None
        progress.before_step = self._step_completes
        if not (of_a_pass and _has_gradients()):
            self.is_of(module)
        self.seeks_module = of_a_pass
        if self._watches:
            _watch_train(True)

    def is_of(self, module: Any) -> None:
        import weakref

        self._module = None if module is None else weakref.ref(module)
        self.in_doubt = self.seeks_module = False
        self.progress.cells[slot.EVALUATING_SINCE] = self._start

    def trains_again(self) -> bool:
        return self._module is None or (module := self._module()) is None or _is_training(module)

    def _step_completes(self) -> None:
        """A module that went from training to eval and stays there was frozen, not evaluated."""
        self.end(counts=self.trains_again())

    def end(self, counts: bool) -> None:
        if not self.over:
            progress, self.over = self.progress, True
            progress.before_step, progress.cells[slot.EVALUATING_SINCE] = None, 0
            least = min(_SURELY_LONG_ENOUGH_S, _LEAST_SHARE * progress.recent_step_s)
            if counts and not self.in_doubt and (self._told or monotonic() - self._start >= least):
                name = slot.EVALUATION if self._told else slot.EVAL_MODE
                progress.event(slot.SIDE_WORK, self._start, monotonic(), 0, 0, name)
            if self._watches:
                _watch_train(False)


def _watch_train(watch: bool) -> None:
    """Ours stays, and does nothing, if another library has wrapped it in its turn."""
    global _train
    module = sys.modules["torch"].nn.Module
    if _train is None:
        dynamo.keep_eager(wrapper := _ending_the_evaluation(original := vars(module)["train"]))
        _train = original, proxy(wrapper, original, traceable=True)
    present, wanted = _train if watch else _train[::-1]
    if vars(module)["train"] is present:
        module.train = wanted


def _ending_the_evaluation(function: Any) -> Any:
    def train(module: Any, *args: Any, **kwargs: Any) -> Any:
        if dynamo.is_compiling() or (evaluation := _current) is None:
            return function(module, *args, **kwargs)
        if evaluation.seeks_module and not evaluation.over and evaluation.progress.trains_here:
            mode = args[0] if args else kwargs.get("mode", True)
            of_a_part = sys._getframe(1).f_code is getattr(function, "__code__", None)
            if mode is (not _is_training(module)) and not of_a_part:
                evaluation.is_of(module)
        result = function(module, *args, **kwargs)
        if not evaluation.seeks_module and evaluation.trains_again():
            end()
        return result

    return train
