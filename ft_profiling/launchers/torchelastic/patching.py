"""Wrapping torch's methods without ever standing between the agent and its signals."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ft_profiling.system.guard import is_from_a_signal_handler
from ft_profiling.system.notices import debug
from ft_profiling.worker.wrapping import proxy

_ABSENT = object()


def signal_of(error: BaseException | None) -> int | None:
    """torch raises SignalException, an ordinary Exception, anywhere on the main thread."""
    if isinstance(error, KeyboardInterrupt):
        return 2
    if any(kind.__name__ == "SignalException" for kind in type(error).__mro__):
        return int(getattr(error, "sigval", 15))
    return None


@contextlib.contextmanager
def guard(on_error: Callable[[Exception], None]) -> Iterator[None]:
    """Keeps our own errors from the agent."""
    try:
        yield
    except Exception as error:
        if signal_of(error) or is_from_a_signal_handler(error):
            raise
        debug(error)
        on_error(error)


def hook_once(target: Any, name: str, around: Callable[..., Any]) -> None:
    """Wrap a function or a class's method for good."""
    original = getattr(target, name)
    if getattr(original, "_ft_profiling", False):
        return

    def hooked(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(target, name, proxy(hooked, original))


class Patches:
    """Undone in the end, as a wrapper on an instance would keep it, and its store, alive."""

    def __init__(self) -> None:
        self._replaced: list[tuple[Any, str, Any]] = []

    def wrap(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        """`around` gets the original method and then its arguments."""
        original = getattr(target, name)
        self._replaced.append((target, name, vars(target).get(name, _ABSENT)))
        setattr(target, name, lambda *args, **kwargs: around(original, *args, **kwargs))

    def undo(self) -> None:
        while self._replaced:
            target, name, own = self._replaced.pop()
            if own is _ABSENT:
                vars(target).pop(name, None)
            else:
                setattr(target, name, own)
