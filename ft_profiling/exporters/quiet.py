"""Keeps a library from logging on our threads: it repeats itself, and it quotes secrets."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

# Where this thread's records go instead. Apprise hands the context on to its own threads.
_heard: ContextVar[list[logging.LogRecord] | None] = ContextVar("heard", default=None)


def _divert(record: logging.LogRecord) -> bool:
    heard = _heard.get()
    if heard is not None:
        heard.append(record)
    return heard is None


@contextlib.contextmanager
def quieted(*packages: str) -> Iterator[list[logging.LogRecord]]:
    """Covers the modules imported so far. On the application's threads they log as before."""
    # A logger's filters do not apply to its children.
    for name, logger in logging.root.manager.loggerDict.copy().items():
        ours = name.partition(".")[0] in packages
        if ours and isinstance(logger, logging.Logger) and _divert not in logger.filters:
            logger.filters = [_divert, *logger.filters]
    heard: list[logging.LogRecord] = []
    outer = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(outer)
