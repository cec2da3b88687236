"""Starts a thread that `threading` does not know of, so that a script cannot wait for it."""

from __future__ import annotations

from _thread import start_new_thread  # now, before gevent or eventlet can replace it

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def start_thread(function: Callable[..., object], *arguments: object) -> bool:
    """False if it would be a greenlet, which would block the script's own thread."""
    if native := isinstance(start_new_thread, type(len)):
        start_new_thread(function, arguments)
    return native
