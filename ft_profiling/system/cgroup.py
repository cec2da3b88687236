"""This process's control group, under cgroup v2 or v1."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

_NO_LIMIT_IN_V1 = 2**62


class CgroupReading(NamedTuple):
    """All but the memory count up from the group's beginning."""

    cpu_s: float | None
    throttled_s: float | None
    memory_bytes: int | None
    oom_kills: int | None


class Cgroup:
    def __init__(self, root: Path = Path("/")) -> None:
        """`root` stands in for the file system's root, for recorded files."""
        self._root = root
        self._folders: dict[str, Path] = {}
        self._tops: dict[str, Path] = {}
        self._find_folders(root)
        self._cpu, self.cpu_limit_cores = self._tightest("cpu", _cpu_limit)
        self._accounting = self._accounting_folder()
        self._memory, memory_limit = self._tightest("memory", _memory_limit)
        self.memory_limit_bytes = None if memory_limit is None else int(memory_limit)
        self._memory_lineage = self._lineage("memory")
        self.is_killed_whole = any(_number(it, "memory.oom.group") for it in self._memory_lineage)

    def _find_folders(self, root: Path) -> None:
        try:
            groups = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
            mounts = (root / "proc/self/mountinfo").read_text(errors="replace").splitlines()
        except OSError:
            return
        paths = {
            controller: fields[2]
            for line in groups
            if len(fields := line.split(":", 2)) == 3
            for controller in fields[1].split(",")
        }
        for mount in mounts:
            self._add_mount(root, mount, paths)

    def _add_mount(self, root: Path, mount: str, paths: dict[str, str]) -> None:
        where, _, what = (part.split() for part in mount.partition(" - "))
        if len(where) < 5 or len(what) < 3 or what[0] not in ("cgroup", "cgroup2"):
            return
        top = root / where[4].lstrip("/")
        for controller in [""] if what[0] == "cgroup2" else what[2].split(","):
            if controller in paths:
                # A container may see only its own part of the tree, mounted as the top.
                own = Path(paths[controller])
                inside = own.relative_to(where[3]) if own.is_relative_to(where[3]) else Path()
                self._folders[controller] = top / inside if (top / inside).is_dir() else top
                self._tops[controller] = top

    def _lineage(self, controller: str) -> list[Path]:
        """Our own folder, then those above it. v2 serves where v1 lacks the controller."""
        key = controller if controller in self._folders else ""
        if key not in self._folders:
            return []
        own = self._folders[key]
        return [folder for folder in (own, *own.parents) if folder.is_relative_to(self._tops[key])]

    def _tightest(
        self, controller: str, limit_of: Callable[[Path], float | None]
    ) -> tuple[Path | None, float | None]:
        """Usage is read where the limit is: Slurm and Kubernetes may set it on a parent."""
        lineage = self._lineage(controller)
        limits = [(folder, limit) for folder in lineage if (limit := limit_of(folder))]
        return min(limits, key=lambda entry: entry[1], default=(next(iter(lineage), None), None))

    def _accounting_folder(self) -> Path | None:
        """Under v1, CPU time has a controller of its own, perhaps mounted apart."""
        if "cpu" not in self._tops or "cpuacct" not in self._tops or self._cpu is None:
            return self._cpu
        twin = self._tops["cpuacct"] / self._cpu.relative_to(self._tops["cpu"])
        return twin if twin.is_dir() else self._folders["cpuacct"]

    def read(self) -> CgroupReading:
        cpu = _counters(self._cpu, "cpu.stat")
        used = _scaled(cpu.get("usage_usec"), 1e-6)
        throttled = _scaled(cpu.get("throttled_usec"), 1e-6)
        return CgroupReading(
            _scaled(_number(self._accounting, "cpuacct.usage"), 1e-9) if used is None else used,
            _scaled(cpu.get("throttled_time"), 1e-9) if throttled is None else throttled,
            self._used_without("inactive_file"),  # which the kernel would give up first
            self._oom_kills(),
        )

    def spare_bytes(self) -> int | None:
        """How much more memory can be had before the group's limit or the host's is reached."""
        host = _words(self._root, "proc/meminfo")
        spare = [int(kib) * 1024 for name, kib in pairwise(host) if name == "MemAvailable:"]
        used = self._used_without("inactive_file", "active_file")
        if self.memory_limit_bytes and used is not None:
            spare.append(max(0, self.memory_limit_bytes - used))
        return min(spare, default=None)

    def _used_without(self, *caches: str) -> int | None:
        """Page cache fills any limit, so it must be left out."""
        used = _number(self._memory, "memory.current") or _number(
            self._memory, "memory.usage_in_bytes"
        )
        if used is None:
            return None
        stat = _counters(self._memory, "memory.stat")
        return max(0, used - sum(stat.get(f"total_{name}", stat.get(name, 0)) for name in caches))

    def _oom_kills(self) -> int | None:
        for folder in self._memory_lineage:
            for name in ("memory.events", "memory.oom_control"):
                if (count := _counters(folder, name).get("oom_kill")) is not None:
                    return count
        return None


def _cpu_limit(folder: Path) -> float | None:
    words = _words(folder, "cpu.max") or [
        *_words(folder, "cpu.cfs_quota_us"),
        *_words(folder, "cpu.cfs_period_us"),
    ]
    limited = len(words) == 2 and all(word.isdecimal() and int(word) for word in words)
    return int(words[0]) / int(words[1]) if limited else None


def _memory_limit(folder: Path) -> int | None:
    limit = _number(folder, "memory.max") or _number(folder, "memory.limit_in_bytes")
    return limit if limit and limit < _NO_LIMIT_IN_V1 else None


def _scaled(value: int | None, unit: float) -> float | None:
    return None if value is None else value * unit


def _words(folder: Path | None, name: str) -> list[str]:
    if folder is None:
        return []
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace").split()
    except OSError:
        return []


def _number(folder: Path | None, name: str) -> int | None:
    words = _words(folder, name)
    return int(words[0]) if words and words[0].isdecimal() else None


def _counters(folder: Path | None, name: str) -> dict[str, int]:
    words = _words(folder, name)
    pairs = zip(words[::2], words[1::2], strict=False)
    return {key: int(value) for key, value in pairs if value.isdecimal()}
