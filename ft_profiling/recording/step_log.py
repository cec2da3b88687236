"""Steps, thinned so that a journal grows slowly at any rate."""

from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from statistics import median

from ft_profiling.analysis.timeline import pace
from ft_profiling.journal.records import LongSteps, StepsRecord

_FLUSH_S = 60.0
_FLUSH_STEPS = 64
_FIRST_STEPS = 12  # which are too few to say what is usual


@dataclass
class TokenBucket:
    """`burst` at once, and then one in `period` seconds."""

    burst: float
    period: float
    _free_at: float = field(default=float("-inf"), init=False)

    def has_room(self, now: float) -> bool:
        return self._free_at - now < self.burst * self.period

    def spend(self, now: float) -> None:
        self._free_at = max(self._free_at, now) + self.period


class StepLog:
    """Keeps the first step, the last, both ends of a pause, and what more there is room for."""

    def __init__(self, write: Callable[[StepsRecord], None]) -> None:
        self._write = write
        # The job's steps are read from its lowest rank; other nodes' serve only as a stand-in.
        self._buckets = {True: TokenBucket(2000, 4.0), False: TokenBucket(100, 60.0)}
        self._pauses = TokenBucket(500, 60.0)
        self._long_after: float | None = None
        self._usual = 0.0
        self._durations: deque[float] = deque(maxlen=51)
        self.restart(None, "script", leads=True)

    def restart(self, rank: int | None, source: str, leads: bool) -> None:
        self.rank, self.source = rank, source
        self.on_accelerator = False
        self.resumed_at: int | None = None
        self.skipped = self._added = 0
        self._long: list[LongSteps] = []  # the last may be of steps that are not yet kept
        self._bucket = self._buckets[leads]
        self._numbered = source in ("script", "trainer")
        self._kept: list[tuple[int, float]] = []
        self._latest: tuple[int, float] | None = None
        self._latest_kept = True
        self._last_given: int | None = None
        self._flushed_at = float("-inf")

    @property
    def median_step(self) -> float | None:
        return median(self._durations) if self._durations else None

    @property
    def long_after(self) -> float | None:
        """The time from which the present step holds a pause, by the recent ones."""
        if self._long_after is None and self._durations:
            times = pace.below_any_gap([(duration, 1) for duration in self._durations])
            self._usual = usual = pace.median_of(times) or 0.0
            self._long_after = pace.long_after(usual, pace.spread_of(times, [usual] * len(times)))
        return self._long_after

    def number_of(self, given: int) -> int:
        """The journal's number for a recent step."""
        return given + (self._latest[0] - (self._last_given or 0) if self._latest else 0)

    def is_long(self, at: float) -> bool:
        """Whether a step that completes now holds a pause."""
        if self._latest is None or at - self._latest[1] < pace.LEAST_PAUSE_S:
            return False
        return at - self._latest[1] >= (self.long_after or 0.0)

    def add(
        self,
        given: int,
        at: float,
        both_ends: bool = False,
        busy_s: float | None = None,
        occupied: bool = False,
    ) -> None:
        """`busy_s` is how long the least busy rank computed. An `occupied` step held other work."""
        if given == self._last_given:
            return
        latest, number, self._added = self._latest, given, self._added + 1
        long = self._describe(at - latest[1], busy_s, occupied) if latest else None
        if not self._bucket.has_room(at) and self._pauses.has_room(at) and self.is_long(at):
            self._pauses.spend(at)
            both_ends = True
        if latest and self._last_given is not None:
            # Numbers that go back, as they do when counted per epoch, identify no step.
            self._numbered = self._numbered and given > self._last_given
            number = latest[0] + max(1, given - self._last_given)
            self._durations.append((at - latest[1]) / (number - latest[0]))
            self._long_after = None
            if both_ends or at - latest[1] > 2 * self._bucket.period:
                self.keep_latest()
        self._sum_up(number, long)
        self._last_given, self._latest, self._latest_kept = given, (number, at), False
        if latest is None or both_ends or self._bucket.has_room(at):
            self.keep_latest()

    def _describe(self, took: float, busy_s: float | None, occupied: bool) -> LongSteps | None:
        """None for a step that can hold no pause."""
        if busy_s is None:
            return None
        if self._added > _FIRST_STEPS and took < pace.long_after(min(self._durations), 0.0):
            return None
        long = self._added > _FIRST_STEPS and took >= (self.long_after or took)
        excess = took - self._usual
        if long and not occupied and not pace.is_mostly_work(busy_s - self._usual, excess):
            return LongSteps(0, busy_s, 1, excess)
        return LongSteps(0, busy_s)

    def _sum_up(self, number: int, long: LongSteps | None) -> None:
        """The sums move on with the latest step, until that is kept."""
        unkept = self._latest and not self._latest_kept and self._latest[0]
        if self._long and self._long[-1].number == unkept:
            so_far = self._long[-1]
        elif long:
            self._long.append(so_far := LongSteps(number, 0.0))
        else:
            return
        so_far.number = number
        if long:
            so_far.busy_s, so_far.waits = (
                round(so_far.busy_s + long.busy_s, 3),
                so_far.waits + long.waits,
            )
            so_far.waited_s = round(so_far.waited_s + long.waited_s, 3)

    def keep_latest(self) -> None:
        if self._latest and not self._latest_kept:
            self._kept.append(self._latest)
            self._latest_kept = True
            self._bucket.spend(self._latest[1])

    def pending(self) -> list[StepsRecord]:
        """What the journal has yet to get, with the latest step."""
        steps = self._kept + ([self._latest] if self._latest and not self._latest_kept else [])
        return [self._as_record(steps)] if steps else []

    def flush(self, everything: bool = True) -> None:
        """Write all steps up to the latest, or only a batch that is due."""
        if everything:
            self.keep_latest()
        if not self._kept:
            return
        now = self._kept[-1][1]
        if everything or len(self._kept) >= _FLUSH_STEPS or now - self._flushed_at >= _FLUSH_S:
            kept, self._kept, self._flushed_at = self._kept, [], now
            record = self._as_record(kept)
            del self._long[: len(record.long)]
            self._write(record)

    def _as_record(self, steps: list[tuple[int, float]]) -> StepsRecord:
        times = [round(at, 6) for _, at in steps]
        return StepsRecord(
            times[-1],
            rank=self.rank,
            source=self.source,
            numbered=self._numbered,
            numbers=[number for number, _ in steps],
            times=times,
            on_accelerator=self.on_accelerator,
            long=[copy(long) for long in self._long if long.number <= steps[-1][0]],
            resumed_at=self.resumed_at,
            skipped=self.skipped,
        )
