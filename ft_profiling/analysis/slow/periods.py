"""All nodes' windows of split steps, side by side."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

from ft_profiling.analysis.thresholds import STARVED_SHARE
from ft_profiling.model.history import Attempt
from ft_profiling.model.splits import UNITS_IN_A_STEP, SplitWindow

_SAMPLED_BY = 0.75  # of the nodes


class Period:
    """One window of each node. Each list has a figure for each rank, in seconds a step."""

    def __init__(self, windows: Sequence[SplitWindow]) -> None:
        lead, self._windows = windows[0], windows
        self.start, self.end, self.steps, self.step = lead.start, lead.end, lead.steps, lead.step
        self.ranks = array("i", b"".join(window.ranks for window in windows))
        self.on_device = all(window.on_device for window in windows)
        # One rank's device clock cannot be held against another's host clock either.
        self.peers_unseen = not self.on_device and any(
            window.on_accelerator or window.on_device for window in windows
        )
        self._columns: dict[str, Sequence[float]] = {}
        self._typical: dict[str, float] = {}

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, self.step)

    def column(self, part: str) -> Sequence[float]:
        """Of "busy", "data", "gc", "peers", "spread" or "starved"."""
        if part not in self._columns:
            scaled = (
                (window.step / UNITS_IN_A_STEP, getattr(window, part)) for window in self._windows
            )
            self._columns[part] = array(
                "d", [units * unit for unit, own in scaled for units in own]
            )
        return self._columns[part]

    def typical(self, part: str) -> float:
        """The median rank's, and of two in the middle the lower."""
        if part not in self._typical:
            self._typical[part] = median_low(self.column(part))
        return self._typical[part]

    def excess(self, part: str, index: int) -> float:
        return self.column(part)[index] - self.typical(part)

    def lateness(self, index: int) -> float:
        """A rank holds nobody up for longer than somebody waits."""
        return min(self.excess("busy", index), self._longest_wait)

    @cached_property
    def _longest_wait(self) -> float:
        return max(self.column("peers"))

    @cached_property
    def all_busy(self) -> float:
        return sum(self.column("busy"))

    @cached_property
    def stages(self) -> list[int | None]:
        return [
            it for window in self._windows for it in window.stages or [None] * len(window.ranks)
        ]

    @cached_property
    def held_up(self) -> dict[str, float]:
        """How long the last rank of a step came after the median one, on average and by reason."""
        usual: dict[int, list[float]] = defaultdict(list)  # of each node, by the step's number
        last: dict[int, tuple[float, float, float]] = {}
        for window in self._windows:
            unit = window.step / UNITS_IN_A_STEP
            for offset, median, busy, data, gc in zip(*[iter(window.samples)] * 5, strict=True):
                usual[number := window.first + offset].append(unit * median)
                if number not in last or unit * busy > last[number][0]:
                    last[number] = unit * busy, unit * data, unit * gc
        whole = [it for it in usual if len(usual[it]) >= _SAMPLED_BY * len(self._windows)]
        found = dict.fromkeys(("compute", "data", "gc"), 0.0)
        for number in whole:
            busy_s, data_s, gc_s = last[number]
            late = busy_s - median_low(usual[number])
            found[reason_of(late, data_s - self.typical("data"), gc_s)] += late / len(whole)
        scale = min(1.0, sum(self.column("peers")) / (sum(found.values()) or 1.0))
        return {reason: scale * late for reason, late in found.items()}


def reason_of(late: float, for_data: float, for_garbage: float) -> str:
    if max(for_data, for_garbage) < late / 2:
        return "compute"
    return "data" if for_data > for_garbage else "gc"


def periods_of(attempts: Iterable[Attempt]) -> list[Period]:
    """Windows are matched by their time since the first step, which needs no common clock.

    Only the periods that hold the most ranks are kept, so that all hold the same ones.
    """
    nodes = sorted((it.splits for it in attempts if it.splits), key=lambda it: it[-1].ranks[0])
    periods = []
    for lead in nodes[0] if nodes else ():
        middle = lead.age - (lead.end - lead.start) / 2
        others = (_window_at(windows, middle) for windows in nodes[1:])
        periods.append(Period([lead, *filter(None, others)]))
    ranks = max((period.ranks for period in periods), key=len, default=None)
    return [period for period in periods if period.ranks == ranks]


def _window_at(windows: Sequence[SplitWindow], age: float) -> SplitWindow | None:
    index = bisect_left(windows, age, key=lambda window: window.age)
    return windows[index] if index < len(windows) else None


def shares_by_rank(periods: Sequence[Period], part: str) -> dict[int, float]:
    of_each = zip(*(period.column(part) for period in periods), strict=True)
    return dict(zip(periods[0].ranks, (mean_share(periods, it) for it in of_each), strict=True))


class CpuWait(NamedTuple):
    seconds: float  # that were looked at
    share: float  # of them, for which the usual rank waited for a CPU, or else these ranks did
    ranks: list[int]


def cpu_wait_in(periods: Sequence[Period]) -> CpuWait:
    """Where nothing shows who keeps whom waiting, single ranks that starve are no stragglers."""
    seconds = sum(period.seconds for period in periods)
    share = mean_share(periods, (period.typical("starved") for period in periods))
    if share >= STARVED_SHARE or not any(period.peers_unseen for period in periods):
        return CpuWait(seconds, share, [])
    shares = shares_by_rank(periods, "starved")
    starved = [rank for rank, own in shares.items() if own >= STARVED_SHARE]
    return CpuWait(seconds, max(shares.values()), starved)


def mean_share(periods: Sequence[Period], seconds_a_step: Iterable[float]) -> float:
    """The share of all these periods' time."""
    shares = (
        it.seconds * spent / it.step for it, spent in zip(periods, seconds_a_step, strict=True)
    )
    return sum(shares) / sum(it.seconds for it in periods)
