"""Counts optimizer steps, until a trainer or the script counts its own.

One optimizer counts, and of that one the steps on its first parameter: ZeRO steps one optimizer
once for each group. Another takes over when it steps several times and the counted one does not,
or at once if the counted one turns out to step in an inner loop, as a GAN's critic does.
"""

from __future__ import annotations

import sys
from time import monotonic

from ft_profiling.system.guard import catching
from ft_profiling.worker import attachment, dynamo, loops, resumed_count, slot
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.progress import TRIAL_STEPS, Progress
from ft_profiling.worker.slot import BY_NEXT_OPTIMIZER, BY_OPTIMIZER, BY_SCRIPT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_MOST_PATIENCE = 1000
_SETTLED_STEPS = 10
_TURNS_LOOKED_AT = 4
_UNUSUAL_OPTIMIZER = catching(LookupError, AttributeError, TypeError)


def _no_optimizer() -> None:
    return None


paused = 0  # while torch steps an optimizer only to create its state
trainer_counts = False
calls = 0  # of the hook
counted: Callable[[], object] = _no_optimizer
_plain = counted  # the same, once it is known that each of its steps is one
_had_rivals = _made_only_its_state = False
counted_parameter = 0  # the id of its first
_may_nest = True  # whether a step of the counted optimizer can call another step of its own
_number = _began_after = 0.0
_rivals: dict[tuple[int, int], list[float]] = {}  # when others stepped since the last counted step
_patience = 3  # so many steps in a row make a rival take over
_first_call: loops.Stack = []  # of the counted optimizer, until another has stepped
_turns: list[float] = []  # the first steps after which a rival stepped


def after_step(optimizer: Any, args: object = None, kwargs: object = None) -> None:
    global calls, _number, _plain
    if dynamo.is_compiling():
        return
    calls += 1
    progress = attachment.enlisted or attachment.enlist()
    if progress is None or paused or trainer_counts or progress.source == BY_SCRIPT:
        return
    if _plain() is optimizer:
        _number += 1.0
        progress.step(_number)
        return
    _plain = _no_optimizer
    parameter = _first_parameter(optimizer)
    if parameter != counted_parameter or counted() is not optimizer or not progress.source:
        _challenge(progress, optimizer, parameter, sys._getframe(1))
    elif not (_may_nest and _is_nested(sys._getframe(1))):
        if _rivals:
            _learn_patience()
            _note_turns(progress)
        elif not _may_nest and not _had_rivals and _number > _SETTLED_STEPS:
            _plain = counted
        _number += 1.0
        progress.step(_number)
    if 0 < _number - _began_after <= resumed_count.STEPS_LOOKED_AT and counted() is optimizer:
        resumed_count.look(progress, optimizer, int(_number - _began_after))


def restoring(function: Any) -> Any:
    """A script makes an optimizer's state by one step, so that there is something to load into."""

    def load_state_dict(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        global _made_only_its_state
        progress, handling = attachment.progress, sys.exc_info()[1]
        resumed_count.was_restored = True
        if progress and progress.count == 1 and progress.source == BY_OPTIMIZER and not handling:
            _made_only_its_state |= _first_parameter(optimizer) == counted_parameter
            if _made_only_its_state:
                expect_another()
        return function(optimizer, *args, **kwargs)

    return load_state_dict


def step_again() -> None:
    if (optimizer := counted()) is not None:
        after_step(optimizer)


def _first_parameter(optimizer: Any) -> int:
    """ZeRO-3 empties the groups that it is not stepping."""
    with _UNUSUAL_OPTIMIZER:
        for group in optimizer.param_groups:
            if len(group["params"]):
                return id(group["params"][0])
    return 0


def leave_to_a_trainer(counts: bool) -> None:
    """Once the trainer is done, the next optimizer to step goes on from its number."""
    global trainer_counts
    trainer_counts = counts
    expect_another()


def expect_another() -> None:
    global counted, _plain
    counted = _plain = _no_optimizer
    _rivals.clear()


def count_anew(progress: Progress) -> None:
    """Our numbers go on through a restart, but the optimizer's own may have gone back."""
    global _began_after, _plain
    _began_after, _plain, progress.cells[slot.RESUMED_AT] = progress.number, _no_optimizer, 0
    resumed_count.in_the_checkpoint = 0


def count_steps(torch: Any) -> None:
    is_compiling = dynamo.is_compiling = torch.compiler.is_dynamo_compiling
    optimizers = sys.modules["torch.optim.optimizer"]
    keep_eager(after_step, is_compiling, Progress.step, Progress.first_step)
    # A compiled step breaks the graph anyway, so the few lines that call the hook can stay
    # outside it. Traced, the hook could not count without a break of its own.
    keep_eager(optimizers.Optimizer.profile_hook_step(after_step), and_their_calls=False)
    optimizers.register_optimizer_step_post_hook(after_step)


def _is_nested(step: FrameType) -> bool:
    frame = step.f_back
    while frame is not None and frame.f_code is not step.f_code:
        frame = frame.f_back
    return frame is not None


def _learn_patience() -> None:
    """A critic may step five times for each of the generator's steps."""
    global _patience, _had_rivals
    _had_rivals = True
    _patience = min(_MOST_PATIENCE, max(_patience, 3 * max(map(len, _rivals.values()))))
    _rivals.clear()


def _note_turns(progress: Progress) -> None:
    """A script whose critic steps five times for each of the generator's may count either."""
    if len(_turns) < _TURNS_LOOKED_AT:
        _turns.append(_number)
        gaps = {_turns[index] - _turns[index - 1] for index in range(1, len(_turns))}
        if len(_turns) == _TURNS_LOOKED_AT and len(gaps) == 1 and gaps != {1}:
            progress.note({"steps_to_a_turn": int(gaps.pop())})


def _challenge(progress: Progress, optimizer: Any, parameter: int, step: FrameType) -> None:
    import weakref

    global counted, counted_parameter, _may_nest
    times = _rivals.setdefault((id(optimizer), parameter), [])
    times.append(monotonic())
    if progress.before_step is not None:
        progress.before_step()  # whichever optimizer steps, that is no evaluation
    so_far = counted() if progress.source else None
    if so_far is not None and len(times) < _patience and not _ends_an_iteration(progress, step):
        return
    if not progress.source:
        _first_call[:] = loops.stack_of(step)
    if _is_nested(step):
        times.clear()
        return
    replaces = so_far is not optimizer and counted is not _no_optimizer  # it is that after an exec
    counted, counted_parameter = weakref.ref(optimizer), parameter
    _take_over(progress, times, replaces)
    _rivals.clear()
    # Its classes have the base's step, which is never called, and at least one more.
    steps = (getattr(kind, "step", None) for kind in type(optimizer).__mro__)
    _may_nest = len({getattr(step, "__qualname__", id(step)) for step in steps if step}) > 2


def _ends_an_iteration(progress: Progress, step: FrameType) -> bool:
    """A script counts the turns of its outer loop."""
    global _patience
    first_call, _first_call[:] = _first_call[:], []
    if not (first_call and 1 < progress.count <= TRIAL_STEPS and progress.source == BY_OPTIMIZER):
        return False
    if not loops.around(first_call) > loops.around(loops.stack_of(step)):
        return False
    _patience = 3 * progress.count
    return True


def _take_over(progress: Progress, times: list[float], replaces: bool) -> None:
    global _number
    was_a_trial = (replaces or _made_only_its_state) and progress.count <= TRIAL_STEPS
    thrown_away = was_a_trial and progress.source == BY_OPTIMIZER
    if thrown_away or not progress.source:
        progress.first_step(BY_NEXT_OPTIMIZER if progress.source else BY_OPTIMIZER, 1, times[0])
        times = times[1:]
    elif replaces and not progress.cells[slot.RECOUNTED_AFTER]:
        progress.cells[slot.RECOUNTED_AFTER] = progress.number
    for at in times:
        progress.step(progress.number + 1, at)
    _number = progress.number
