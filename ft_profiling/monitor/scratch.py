"""A node-local folder, in memory where possible, for what an agent and its workers share."""

import contextlib
import os
import shutil
import stat
import tempfile
import time
from pathlib import Path

from ft_profiling.recording.recording import Observer
from ft_profiling.system.descriptors import lock_file
from ft_profiling.system.guard import catching
from ft_profiling.worker.slot import SCRATCH_PREFIX

_LOCK = "lock"
_LOCKED_WITHIN_S = 60.0


class ScratchFolder(Observer):
    def __init__(self, existing: Path | None = None) -> None:
        self.path = existing or _new_folder()
        with catching(OSError):
            self._lock = lock_file(self.path / _LOCK)

    def new_attempt(self) -> Path:
        # systemd's RemoveIPC empties /dev/shm when a user logs out.
        if not self.path.exists():
            self.path.mkdir(mode=0o700)
            self._lock = lock_file(self.path / _LOCK)
        return Path(tempfile.mkdtemp(dir=self.path))

    def finish(self, at: float) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def remove_those_of_killed_agents(self) -> None:
        for folder in self.path.parent.glob(f"{SCRATCH_PREFIX}*"):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(folder)


def _new_folder() -> Path:
    with catching(OSError):
        return Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir="/dev/shm"))
    return Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX))


def _remove_if_abandoned(folder: Path) -> None:
    status = folder.lstat()
    ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    if ours and time.time() - status.st_mtime > _LOCKED_WITHIN_S:
        lock_file(folder / _LOCK)  # raises while its agent lives
        shutil.rmtree(folder)
