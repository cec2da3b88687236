"""Adds up the time that Python's garbage collector takes."""

from __future__ import annotations

import gc
import os
from functools import partial
from itertools import accumulate, repeat
from time import monotonic

from ft_profiling.worker import slot
from ft_profiling.worker.progress import Progress


def time_collections(progress: Progress) -> None:
    """The callback is put together from built-ins, so that it runs no Python.

    A signal that comes during a collection would have its handler run inside a callback written
    in Python, and the collector drops whatever a callback raises.
    """
    # By turns `now - total` as a collection starts, and `now` minus that, the new total.
    readings = accumulate(iter(monotonic, None), float.__rsub__, initial=0.0)
    next(readings)
    stored = map(progress.cells.__setitem__, repeat(slot.COLLECTED_S), readings)

    class Collection:
        start = property(partial(next, readings))
        stop = property(partial(next, stored))

    callback = partial(getattr, Collection())  # it is called with "start" or "stop", and a dict
    gc.callbacks.append(callback)

    def leave_to_the_parent() -> None:
        gc.callbacks[:] = [other for other in gc.callbacks if other is not callback]

    os.register_at_fork(after_in_child=leave_to_the_parent)
