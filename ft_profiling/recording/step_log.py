"""Steps, thinned so that a journal grows slowly at any rate."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from ft_profiling.analysis.timeline import pace
from ft_profiling.journal.records import StepsRecord

_FLUSH_S = 60.0
_FLUSH_STEPS = 64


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
        self._durations: deque[float] = deque(maxlen=51)
        self.restart(None, "script", leads=True)

    def restart(self, rank: int | None, source: str, leads: bool) -> None:
        self.rank, self.source = rank, source
        self.on_accelerator = False
        self._bucket = self._buckets[leads]
        self._numbered = source == "script"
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
        if self._long_after is None and (usual := self.median_step) is not None:
            times = [(duration, 1) for duration in self._durations]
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

    def add(self, given: int, at: float, both_ends: bool = False) -> None:
        if given == self._last_given:
            return
        latest, number = self._latest, given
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
        self._last_given, self._latest, self._latest_kept = given, (number, at), False
        if latest is None or both_ends or self._bucket.has_room(at):
            self.keep_latest()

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
            self._write(self._as_record(kept))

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
        )
