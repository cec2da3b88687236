"""What the trainers' tables are made of: ways to look at a call, and to count a trainer's step."""

from __future__ import annotations

from ft_profiling.system.guard import catching
from ft_profiling.worker import attachment, optimizers, recovery
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.slot import BY_SCRIPT, BY_TRAINER, BY_TRAINERS_COUNT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ft_profiling.worker.wrapping import Wrap

_UNKNOWN_VERSION = catching(Exception, then=debug)
_loop_counts = False


def before(look: Callable[..., object]) -> Wrap:
    """`look` gets the call's arguments. If they are not as it expects, nothing happens."""

    def wrap(function: Any) -> Any:
        def looked_at(*args: Any, **kwargs: Any) -> Any:
            with _UNKNOWN_VERSION:
                look(*args, **kwargs)
            return function(*args, **kwargs)

        return looked_at

    return wrap


def after(look: Callable[..., object]) -> Wrap:
    """The same, once the call has returned."""

    def wrap(function: Any) -> Any:
        def looked_at(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            with _UNKNOWN_VERSION:
                look(*args, **kwargs)
            return result

        return looked_at

    return wrap


def count_step(number: int, by_an_engine: bool = False, numbered: bool = True) -> None:
    """An engine, such as DeepSpeed's, may run inside another trainer's loop, which knows better."""
    global _loop_counts
    progress = attachment.enlisted or attachment.enlist()
    if progress is None or progress.source == BY_SCRIPT or type(number) is not int:
        return
    if by_an_engine and _loop_counts:
        return
    _loop_counts = not by_an_engine
    if not optimizers.trainer_counts:
        optimizers.leave_to_a_trainer(True)
    if progress.source not in (BY_TRAINER, BY_TRAINERS_COUNT):
        progress.first_step(BY_TRAINER if numbered else BY_TRAINERS_COUNT, number)
    elif number != progress.number:
        if number < progress.number:
            recovery.interlude()
        progress.step(number)


def end_training(*args: Any, **kwargs: Any) -> None:
    global _loop_counts
    _loop_counts = False
    if optimizers.trainer_counts:
        optimizers.leave_to_a_trainer(False)
