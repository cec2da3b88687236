"""Steps and saves, thinned so that a journal grows slowly at any rate of either."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from ft_profiling.journal.records import SaveRecord, StepsRecord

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
    """Keeps the first step and the last, and as many between as its bucket has room for."""

    def __init__(self, write: Callable[[StepsRecord], None]) -> None:
        self._write = write
        # The job's steps are read from its lowest rank; other nodes' serve only as a stand-in.
        self._buckets = {True: TokenBucket(2000, 4.0), False: TokenBucket(100, 60.0)}
        self._durations: deque[float] = deque(maxlen=51)
        self.restart(None, "script", leads=True)

    def restart(self, rank: int | None, source: str, leads: bool) -> None:
        self.rank, self.source = rank, source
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

    def add(self, given: int, at: float) -> None:
        if given == self._last_given:
            return
        latest, number = self._latest, given
        if latest and self._last_given is not None:
            # Numbers that go back, as they do when counted per epoch, identify no step.
            self._numbered = self._numbered and given > self._last_given
            number = latest[0] + max(1, given - self._last_given)
            self._durations.append((at - latest[1]) / (number - latest[0]))
            if at - latest[1] > 2 * self._bucket.period:
                self.keep_latest()
        self._last_given, self._latest, self._latest_kept = given, (number, at), False
        if latest is None or self._bucket.has_room(at):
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
        )


class SaveLog:
    """When they come too fast, several saves become one that is as long as they were together."""

    def __init__(self, by_lead: bool) -> None:
        self._by_lead = by_lead
        self._bucket = TokenBucket(500, 30.0)
        self._blocked = 0.0
        self._until = float("-inf")
        self._completed: bool | None = None

    def add(self, start: float, end: float, completed: bool) -> None:
        self._blocked += max(0.0, end - max(start, self._until))
        self._until = max(self._until, end)
        self._completed = completed or bool(self._completed)

    def take(self, everything: bool) -> SaveRecord | None:
        if self._completed is None or not (everything or self._bucket.has_room(self._until)):
            return None
        self._bucket.spend(self._until)
        start = round(self._until - self._blocked, 6)
        record = SaveRecord(round(self._until, 6), start, self._by_lead, self._completed)
        self._blocked, self._completed = 0.0, None
        return record
