"""What this node's cgroup used during each cycle."""

from bisect import bisect_left

from ft_profiling.analysis.node_cycles import node_cycles
from ft_profiling.journal import records
from ft_profiling.model.machine import MemoryUse
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.system.cgroup import Cgroup, CgroupReading

_MOST_READINGS = 1000
_OOM_KILL_RECENT_S = 10.0


class ResourceMonitor(Observer):
    """Reads all the time, since a cycle is known to have begun only afterwards."""

    def __init__(self, recording: Recording, cgroup: Cgroup, at: float) -> None:
        self._recording, self._cgroup = recording, cgroup
        self._times: list[float] = []
        self._readings: list[CgroupReading] = []
        self._measured = 0
        self.tick(at)
        if self._readings[0] == CgroupReading(None, None, None, None):
            recording.warn("The cgroup cannot be read: no CPU, memory or OOM-kill figures.")
        else:
            recording.observe(self)

    def tick(self, now: float) -> None:
        if len(self._times) == _MOST_READINGS:
            # The older a reading, the fewer of its neighbours remain.
            older = slice(1, _MOST_READINGS // 2, 2)
            del self._times[older], self._readings[older]
        self._times.append(now)
        self._readings.append(reading := self._cgroup.read())
        if (limit := self._cgroup.memory_limit_bytes) and reading.memory_bytes is not None:
            memory = MemoryUse(reading.memory_bytes, limit, self._cgroup.is_killed_whole)
            self._recording.in_pulse["memory"] = memory

    def oom_killed(self, death: float) -> bool | None:
        """An OOM kill hours ago says nothing of this SIGKILL."""
        self.tick(self._recording.clock.now())
        before = self._readings[max(0, bisect_left(self._times, death - _OOM_KILL_RECENT_S) - 1)]
        kills = self._readings[-1].oom_kills
        return None if kills is None or before.oom_kills is None else kills > before.oom_kills

    def measure(self) -> None:
        node = self._recording.node
        if node.cycles_ended <= self._measured:
            return
        self.tick(self._recording.clock.now())
        first, self._measured = self._measured, node.cycles_ended
        for view in node_cycles(node, first)[: self._measured - first]:
            cycle = view.cycle
            end = round(cycle.started_at + cycle.length_s, 6)
            if used := self.used_between(cycle.started_at, end, cycle.index):
                self._recording.write(used)

    def used_between(self, start: float, end: float, cycle: int) -> records.ResourcesRecord | None:
        start = max(start, self._times[0])
        if end <= start:
            return None
        first = max(0, bisect_left(self._times, start) - 1)
        around = self._readings[first : bisect_left(self._times, end) + 1]
        cpu_s, throttled_s = (self._growth(name, start, end) for name in ("cpu_s", "throttled_s"))
        kills = [reading.oom_kills for reading in around if reading.oom_kills is not None]
        memory = [reading.memory_bytes for reading in around if reading.memory_bytes is not None]
        return records.ResourcesRecord(
            end,
            cycle,
            cpu_cores=None if cpu_s is None else round(cpu_s / (end - start), 3),
            cpu_limit_cores=self._cgroup.cpu_limit_cores,
            throttled_s=None if throttled_s is None else round(throttled_s, 3),
            memory_bytes=max(memory, default=None),
            memory_limit_bytes=self._cgroup.memory_limit_bytes,
            oom_kills=kills[-1] - kills[0] if kills else None,
        )

    def _growth(self, counter: str, start: float, end: float) -> float | None:
        before, after = self._interpolate(counter, start), self._interpolate(counter, end)
        return None if before is None or after is None else max(0.0, after - before)

    def _interpolate(self, counter: str, moment: float) -> float | None:
        right = min(bisect_left(self._times, moment), len(self._times) - 1)
        left = max(0, right - 1)
        low: float | None = getattr(self._readings[left], counter)
        high: float | None = getattr(self._readings[right], counter)
        width = self._times[right] - self._times[left]
        if low is None or high is None or width <= 0:
            return high
        return low + (high - low) * min(1.0, (moment - self._times[left]) / width)
