"""The profile folder, and the shared memory that workers write their progress to."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ft_profiling.doctor import Finding, note, ok, problem
from ft_profiling.settings import DIRECTORY

_LITTLE_SPACE = 100 << 20
_DOCKERS_SHARED_MEMORY = 64 << 20
_ELSEWHERE = f"Set {DIRECTORY}, or --profile-dir, to a folder"


def check_folder(folder: Path) -> Iterator[Finding]:
    """Check the profile folder without making it or leaving anything behind."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as trial:
            trial.write(b"\n")
        free = shutil.disk_usage(existing).free
    except OSError as error:
        yield problem(
            f"Cannot write to {folder}: {error.strerror}. A job would run, but leave no journal.",
            f"{_ELSEWHERE} that you can write to.",
        )
        return
    state = "is writable" if existing == folder else "can be made"
    if free < _LITTLE_SPACE:
        yield problem(f"{folder} {state}, but only {free >> 20} MiB are free.", "Free some space.")
    else:
        yield ok(f"{folder} {state}, with {free / 2**30:,.1f} GiB free.")
    if any(folder.is_relative_to(local) for local in ("/tmp", "/var/tmp", "/dev/shm")):
        yield note(
            "That folder is likely this node's own, so its journal would be lost with the node.",
            f"{_ELSEWHERE} that all nodes share.",
        )


def check_shared_memory() -> Iterator[Finding]:
    folder = "/dev/shm"
    try:
        free = shutil.disk_usage(folder).free
    except OSError:
        return
    if free <= _DOCKERS_SHARED_MEMORY:
        yield note(
            f"{folder} has {free >> 20} MiB free; data loaders and NCCL die of SIGBUS without it.",
            "Pass docker --shm-size, or mount an emptyDir with medium: Memory there.",
        )
