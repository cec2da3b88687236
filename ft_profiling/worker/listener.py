"""A thread that answers the agent's questions. It holds no descriptor, which a script may close."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from time import sleep

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot
from ft_profiling.worker.complaints import guarded
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.threads import start_thread

_LOOK_EVERY_S = 0.25


def start(progress: Progress) -> None:
    if not progress.cells[slot.LISTENS]:
        with open(progress.stem + slot.REQUESTS, "ab", buffering=0) as requests:
            progress.cells[slot.LISTENS] = start_thread(_listen, progress, requests.tell())


def _listen(progress: Progress, answered: int) -> None:
    """`answered` counts the bytes of the file of questions that have been dealt with."""
    path = progress.stem + slot.REQUESTS
    with guarded("this worker no longer answers requests for stacks"):
        _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals())
        while True:
            sleep(_LOOK_EVERY_S)
            for line in _lines_after(path, answered):
                from ft_profiling.worker.answers import answer

                answered += len(line)
                answer(progress, line)


def _lines_after(path: str, offset: int) -> list[bytes]:
    with catching(OSError):  # the agent has ended, or the script has used up its descriptors
        if os.stat(path).st_size > offset:
            with open(path, "rb") as requests:
                requests.seek(offset)
                return [line for line in requests if line.endswith(b"\n")]
    return []
