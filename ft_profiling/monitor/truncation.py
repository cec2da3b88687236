"""Finds a checkpoint that a failure left half written, by a save that the probe did not see.

A script that opens the file itself empties it before it calls torch.save.
"""

import os
import time

from ft_profiling.journal.records import SaveRecord
from ft_profiling.system.sidecar import Executor, result_of
from ft_profiling.worker import slot
from ft_profiling.worker.saved_files import identify

_ANSWERS_WITHIN_S = 0.2  # or its file system hangs
_LEAST_SHARE = 0.99  # whole saves differ by a few bytes


def has_shrunk(save: SaveRecord, executor: Executor) -> bool:
    asked = executor.submit(_has_shrunk, save.path or "", save.size, save.keys)
    return bool(result_of(asked, time.monotonic() + _ANSWERS_WITHIN_S))


def _has_shrunk(path: str, size: int, keys: list[str]) -> bool:
    now = identify(path)
    of_path, of_contents = now.keys[: slot.KEY_LENGTH], now.keys[slot.KEY_LENGTH :]
    changed = of_path in keys and of_contents not in keys
    return changed and os.path.isfile(path) and now.size < _LEAST_SHARE * size
