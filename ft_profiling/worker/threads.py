"""Starts a thread that `threading` does not know of, so that a script cannot wait for it."""

from __future__ import annotations

import os
import sys
from _thread import start_new_thread  # now, before gevent or eventlet can replace it

from ft_profiling.system.guard import catching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def start_thread(function: Callable[..., object], *arguments: object) -> bool:
    """False if it would be a greenlet, which would block the script's own thread."""
    if native := isinstance(start_new_thread, type(len)):
        start_new_thread(function, arguments)
    return native


def has_a_thread_pool() -> bool:
    """NumPy, which torch and JAX import, starts one for life unless it is held to one thread."""
    with catching(OSError):
        return "numpy" in sys.modules and len(os.listdir("/proc/self/task")) > 1
    return False
