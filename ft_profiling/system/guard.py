"""The one way to catch an error on a thread of the job's.

A signal's handler can run, and raise, on any line of ours. What it raises is the script's, even
where its type is one that we expect: TimeoutError is an OSError. So is an error that another thread
raises into this one.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType

_TAKES_VARARGS = 0x04  # inspect.CO_VARARGS


class catching:
    """Like `contextlib.suppress`, but `then` gets the error, and a signal handler's passes."""

    def __init__(
        self, *kinds: type[Exception], then: Callable[[Exception], object] | None = None
    ) -> None:
        self._kinds, self._then = kinds, then

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, self._kinds):
            return False
        if is_from_a_signal_handler(error) or _is_from_another_thread(error):
            return False
        if self._then:
            self._then(error)
        return True


def is_from_a_signal_handler(error: BaseException) -> bool:
    """A handler may have unset itself, or deleted its arguments, but hardly both."""
    handlers = map(_signal.getsignal, _signal.valid_signals())
    codes = [_code_of(handler) for handler in handlers if callable(handler)]
    return any(
        frame.f_code in codes or _was_given_its_caller(frame) for frame, _ in frames_of(error)
    )


def _raises() -> None:
    raise


def _is_from_another_thread(error: BaseException) -> bool:
    """Only a class can be sent, so it has no arguments, and it comes from no `raise`."""
    entry = error.__traceback__
    if error.args or entry is None or isinstance(error, MemoryError | StopIteration):
        return False
    while entry.tb_next is not None:
        entry = entry.tb_next
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] != _raises.__code__.co_code[-2]


def frames_of(error: BaseException) -> Iterator[tuple[FrameType, int]]:
    """Like `traceback.walk_tb`, for a process in which we import nothing."""
    entry = error.__traceback__
    while entry is not None:
        yield entry.tb_frame, entry.tb_lineno
        entry = entry.tb_next


def _code_of(handler: object) -> object:
    function = getattr(handler, "func", handler)  # of a partial
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def _was_given_its_caller(frame: FrameType) -> bool:
    """Python gives a handler the frame that it interrupts."""
    code = frame.f_code
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & _TAKES_VARARGS)
    given = [frame.f_locals.get(name) for name in code.co_varnames[:count]]
    given += [item for argument in given if type(argument) is tuple for item in argument]
    return frame.f_back is not None and any(argument is frame.f_back for argument in given)
