"""File descriptors, which we share with the job: counting the free ones, and doing without."""

import ctypes
import fcntl
import mmap
import os
import resource
import weakref
from pathlib import Path

# What an agent may open at once: a rendezvous store, or the log files of eight workers.
JOBS_RESERVE = 48

# Not CDLL, which gives up the GIL at each call and may then wait 5 ms to get it back.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_ssize_t, ctypes.c_size_t)


def are_free(wanted: int = JOBS_RESERVE) -> bool:
    """Whether this process can open so many more files. Finding out opens none."""
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**31, 2**20)
    for descriptor in reversed(range(limit)):  # the highest are the last to be taken
        wanted -= _libc.fcntl(descriptor, fcntl.F_GETFD) < 0
        if wanted <= 0:
            return True
    return False


def map_file(path: Path, size: int) -> memoryview:
    """A read-only mapping. Unlike one from `mmap.mmap`, it keeps no descriptor."""
    with path.open("rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < size:
            raise ValueError(f"{path} is shorter than {size} bytes")
        return _map(file.fileno(), size)


def lock_file(path: Path) -> object:
    """Lock a file for as long as the result is kept. Raises BlockingIOError if another has it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return _map(descriptor, 1)  # it keeps the file open, and so locked
    finally:
        os.close(descriptor)


def _map(descriptor: int, size: int) -> memoryview:
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return memoryview(memory).cast("B").toreadonly()
