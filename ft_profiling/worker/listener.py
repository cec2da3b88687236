"""A thread that sleeps until the agent asks this worker something."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import os

from ft_profiling.worker import slot
from ft_profiling.worker.progress import Progress, complain

# A process ignores this signal unless it has a handler, so a late one cannot kill the worker.
DUMP_SIGNAL: int = _signal.SIGURG


def start(progress: Progress) -> None:
    path = progress.stem + slot.REQUESTS
    if not os.path.exists(path):
        os.mkfifo(path, 0o600)
    # Opened for writing too, so that a read waits and never meets the end.
    requests = os.open(path, os.O_RDWR)
    if _signal.getsignal(DUMP_SIGNAL) == _signal.SIG_DFL:
        dump = os.open(progress.stem + slot.DUMP, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(DUMP_SIGNAL, dump, all_threads=True)
        progress.cells[slot.DUMPS_ON_SIGNAL] = 1
    _thread.start_new_thread(_listen, (progress, requests))


def _listen(progress: Progress, requests: int) -> None:
    try:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals() - {DUMP_SIGNAL})
        progress.cells[slot.LISTENER] = _thread.get_native_id()
        unread = b""
        while received := os.read(requests, 65536):
            from ft_profiling.worker.answers import answer

            *lines, unread = (unread + received).split(b"\n")
            for line in lines:
                answer(progress, line)
    except Exception as error:
        complain("this worker no longer answers requests for stacks", error)
