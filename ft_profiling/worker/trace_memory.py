"""A profiler keeps all that it records in the worker's memory, which must not run out."""

import ctypes
import mmap

from ft_profiling.system.cgroup import Cgroup

# Stopping torch.profiler takes seven times what it has recorded. As much again stays the job's.
_ROOM_PER_BYTE = 16
# And it holds up the peers for most of a minute a gigabyte, where NCCL waits for ten minutes.
_MOST_BYTES = 2 << 30


class TraceMemory:
    """`traced_workers` of this node grow side by side."""

    def __init__(self, traced_workers: int) -> None:
        self._cgroup, self._traced_workers = Cgroup(), traced_workers
        self._at_start = 0

    def mark_start(self) -> None:
        release_free_memory()  # or the trace would grow into it unseen
        self._at_start = _private_bytes()

    def danger(self) -> str | None:
        grown = max(0, _private_bytes() - self._at_start)
        return danger_of(grown, self._cgroup.spare_bytes(), self._traced_workers)


def danger_of(grown_bytes: int, spare_bytes: int | None, traced_workers: int) -> str | None:
    """What could happen if the trace went on."""
    if spare_bytes is not None and spare_bytes <= grown_bytes * _ROOM_PER_BYTE * traced_workers:
        return "memory could run out"
    return "writing it could outlast the job's timeouts" if grown_bytes >= _MOST_BYTES else None


def release_free_memory() -> None:
    """glibc would keep a trace's gigabytes for the rest of the job. musl has no such call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _private_bytes() -> int:
    with open("/proc/self/statm", "rb") as file:
        _, resident, shared, *_ = map(int, file.read().split())
    return (resident - shared) * mmap.PAGESIZE
