"""Keeps a library from logging on our threads: it repeats itself, and it quotes secrets."""

import contextlib
import logging
import threading
from collections.abc import Iterator

_local = threading.local()  # .heard: where this thread's records go instead


def _divert(record: logging.LogRecord) -> bool:
    heard = getattr(_local, "heard", None)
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
    outer = getattr(_local, "heard", None)
    heard: list[logging.LogRecord] = []
    _local.heard = heard
    try:
        yield heard
    finally:
        _local.heard = outer
