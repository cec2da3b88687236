"""Spares the garbage collector the histories of a large job."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Millions of objects are made that stay in use. Looking through them only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
