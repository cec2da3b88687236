"""The two calls for training code. Outside a profiled job, or compiled, they do nothing."""

from __future__ import annotations

from ft_profiling.system.guard import catching
from ft_profiling.worker import attachment, dynamo, phases, recovery
from ft_profiling.worker.complaints import warn
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.slot import BY_SCRIPT

_LARGEST = 2**53
_complained = False


def step(n: int) -> None:
    """Call after step `n` completes. From the first call on, only these calls count as steps."""
    if dynamo.is_compiling():
        return
    progress = attachment.enlisted
    if progress is None and (progress := attachment.enlist()) is None:
        return
    if type(n) is not int or not -_LARGEST < n < _LARGEST:
        n = _usable(n, progress)
    if progress.source == BY_SCRIPT:
        if n < progress.number:
            recovery.interlude()
        progress.step(n)
    else:
        progress.first_step(BY_SCRIPT, n)


def _usable(n: object, progress: Progress) -> int:
    """Reading a tensor on a device would make the step wait for that device."""
    global _complained
    with catching(TypeError, ValueError, OverflowError, RuntimeError):
        if getattr(n, "is_cpu", True) and abs(number := int(n)) < _LARGEST:  # type: ignore[call-overload]
            return int(number)
    if not _complained:
        _complained = True
        warn(f"step(n) needs an int, and got this {type(n).__name__}, so its calls are counted")
    return progress.count + 1


class phase:
    """`with phase("load_data"):` names a part of initialization, or work between two steps.

    The names "checkpoint_save" and "checkpoint_load" count as those.
    """

    __slots__ = ("_entered", "_name")

    def __init__(self, name: str) -> None:
        self._name = str(name)
        self._entered: list[phases.OpenPhase | None] = []

    def __enter__(self) -> None:
        progress = None if dynamo.is_compiling() else self._progress()
        self._entered.append(phases.enter(progress, self._name) if progress else None)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        entered = self._entered.pop()
        if entered is not None and entered.progress is attachment.progress:
            entered.leave(completed=kind is None)

    def _progress(self) -> Progress | None:
        return attachment.enlisted or attachment.enlist()


class timed(phase):
    """A phase that the probe has found, which is no sign that this Python trains."""

    __slots__ = ()

    def _progress(self) -> Progress | None:
        return attachment.attach()
