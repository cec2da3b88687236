"""File descriptors, which we share with the job: counting the free ones, and doing without."""

import fcntl
import os
import resource
from pathlib import Path

from ft_profiling.system.mapping import libc, map_descriptor

# What an agent may open at once: a rendezvous store, or the log files of eight workers.
JOBS_RESERVE = 48


def are_free(wanted: int = JOBS_RESERVE) -> bool:
    """Whether this process can open so many more files. Finding out opens none."""
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**31, 2**20)
    for descriptor in reversed(range(limit)):  # the highest are the last to be taken
        wanted -= libc.fcntl(descriptor, fcntl.F_GETFD) < 0
        if wanted <= 0:
            return True
    return False


def lock_file(path: Path) -> object:
    """Lock a file for as long as the result is kept. Raises BlockingIOError if another has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return map_descriptor(descriptor, 1)  # it keeps the file open, and so locked
    finally:
        os.close(descriptor)
