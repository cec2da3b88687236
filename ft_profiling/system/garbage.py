"""Spares the garbage collector the histories of a large job."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """Millions of objects are made that stay in use. Looking through them only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_long_lived() -> None:
    gc.unfreeze()
    gc.collect()
