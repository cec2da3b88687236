"""Sums up the steps that the workers split, so that a journal grows slowly at any rate of them."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Sequence
from statistics import median_low

from ft_profiling.analysis.timeline import pace
from ft_profiling.journal.records import SplitsRecord
from ft_profiling.model.splits import UNITS_IN_A_STEP
from ft_profiling.monitor.probed_process import ProbedProcess, StepSplit
from ft_profiling.recording.step_log import TokenBucket
from ft_profiling.worker.slot import LOT

_WARM_UP_STEPS = 2
_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 1.0, 360.0
_GROWTH = 1 / 6
_MOST_SAMPLES = 24
_MOST_INCOMPLETE = 256
_RECENT_STEPS = 15

CpuWait = tuple[float, float] | None  # when it was read, and the seconds until then


class SplitLog:
    """Windows grow with the time since the first step. That keeps all nodes' windows in line."""

    def __init__(self, write: Callable[[SplitsRecord], None]) -> None:
        self._write = write
        self._bucket = TokenBucket(60, 300.0)
        self.begin_attempt()

    def begin_attempt(self) -> None:
        self._pythons: Sequence[ProbedProcess] = ()
        self._incomplete: dict[float, list[StepSplit | None]] = {}  # by the step's number
        self._window: WindowSums | None = None
        self._boundary = 0.0
        self._steps = 0
        self._on_the_device: deque[float] = deque(maxlen=_RECENT_STEPS)

    def sample(self, stepping: Sequence[ProbedProcess], long_after: float | None) -> None:
        """A step of `long_after` seconds holds a pause, which is accounted for elsewhere."""
        if stepping != self._pythons:
            self.flush()
            self._pythons, self._incomplete, self._window = stepping, {}, None
        for index, python in enumerate(stepping):
            for split in python.new_splits():
                splits = self._incomplete.setdefault(split.number, [None] * len(stepping))
                splits[index] = split
                if None not in splits:
                    del self._incomplete[split.number]
                    self._add(list(filter(None, splits)), long_after or math.inf)
        for number in list(self._incomplete)[:-_MOST_INCOMPLETE]:
            del self._incomplete[number]

    def flush(self) -> None:
        window = self._window
        if window and window.steps:
            waited = [python.waited_for_cpu for python in self._pythons]
            self._bucket.spend(window.end)
            self._write(window.record(self._pythons, waited))
            self._window = WindowSums(window.end, waited)

    def _add(self, splits: list[StepSplit], long_after: float) -> None:
        lead = splits[0]
        self._steps += 1
        # The host may run ahead, so that most steps seem short and some long.
        if all(python.on_device for python in self._pythons):
            self._on_the_device.append(lead.seconds)
            long_after = max(long_after, pace.long_after(median_low(self._on_the_device), 0.0))
        elif any(python.on_accelerator for python in self._pythons):
            long_after = math.inf
        if self._steps <= _WARM_UP_STEPS or max(it.seconds for it in splits) >= long_after:
            return
        age = lead.at - (self._pythons[0].first_step_at or lead.at)
        if age > self._boundary and self._bucket.has_room(lead.at):
            self.flush()
        while age > self._boundary:
            grown = self._boundary * _GROWTH
            self._boundary += min(_LONGEST_WINDOW_S, max(_SHORTEST_WINDOW_S, grown))
        if self._window is None:
            waited = [python.waited_for_cpu for python in self._pythons]
            self._window = WindowSums(lead.at - lead.seconds, waited)
        self._window.add(splits)


class WindowSums:
    def __init__(self, start: float, waited_for_cpu: list[CpuWait]) -> None:
        self.start = self.end = start
        self.steps = 0
        self._waited_for_cpu = waited_for_cpu
        # For each rank: seconds, data, garbage, peers, and the square of that.
        self._sums = [[0.0] * 5 for _ in waited_for_cpu]
        self._samples: list[tuple[float, float, float, float, float, float]] = []

    def add(self, splits: list[StepSplit]) -> None:
        self.steps, self.end = self.steps + 1, splits[0].at
        for sums, split in zip(self._sums, splits, strict=True):
            sums[0] += split.seconds
            sums[1] += split.data
            sums[2] += split.gc
            sums[3] += split.peers
            sums[4] += split.peers**2
        busy = [split.seconds - split.peers for split in splits]
        last = splits[busy.index(max(busy))]
        # Every node keeps the steps with the lowest lots, and so the same ones.
        sample = -(last.number * LOT % 1), last.number, median_low(busy), max(busy), *last[3:5]
        keep = heapq.heappush if len(self._samples) < _MOST_SAMPLES else heapq.heappushpop
        keep(self._samples, sample)

    def record(self, pythons: Sequence[ProbedProcess], waited: list[CpuWait]) -> SplitsRecord:
        means = [[total / self.steps for total in sums] for sums in self._sums]
        step = max(1e-6, round(sum(it[0] for it in means) / len(means), 6))

        def units(*seconds: float) -> list[int]:
            return [round(UNITS_IN_A_STEP * max(0.0, it) / step) for it in seconds]

        samples = sorted(sample[1:] for sample in self._samples)
        first, stages = int(samples[0][0]), [python.stage for python in pythons]
        starved = map(_share_between, self._waited_for_cpu, waited)
        return SplitsRecord(
            round(self.end, 3),
            start=round(self.start, 3),
            age=round(self.end - (pythons[0].first_step_at or self.start), 3),
            steps=self.steps,
            step=step,
            ranks=[python.rank for python in pythons],
            busy=units(*(it[0] - it[3] for it in means)),
            data=units(*(it[1] for it in means)),
            gc=units(*(it[2] for it in means)),
            peers=units(*(it[3] for it in means)),
            spread=units(*(math.sqrt(max(0.0, it[4] - it[3] ** 2)) for it in means)),
            starved=[None if it is None else units(it * step)[0] for it in starved],
            first=first,
            samples=[(int(number) - first, *units(*rest)) for number, *rest in samples],
            stages=stages if any(stage is not None for stage in stages) else [],
            on_device=all(python.on_device for python in pythons),
            on_accelerator=any(python.on_accelerator for python in pythons),
        )


def _share_between(before: CpuWait, after: CpuWait) -> float | None:
    if before is None or after is None or after[0] - before[0] < _SHORTEST_WINDOW_S / 4:
        return None
    return (after[1] - before[1]) / (after[0] - before[0])
