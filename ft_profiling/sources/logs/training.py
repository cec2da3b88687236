"""The steps that one start of the workers logged, with its saves. Times are as in dates.py."""

import math
from array import array
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from ft_profiling.sources.logs.dates import DAY
from ft_profiling.sources.logs.held_errors import MemoryBudget
from ft_profiling.sources.logs.trainers import Trainer, Trust

_MOST_KEPT, _FEWEST_KEPT = 1024, 8  # of its steps or saves; the latter once the budget is spent
_FIRST_GAPS = 5
_LASTING_COUNT_S = 30.0  # longer than most bars for a model or a data set take
_LONG_BAR_S = 300.0  # longer than nearly all of them
UNLOGGED_END = 0.01  # of all steps, so that about one in a hundred cut-off logs is taken for whole
_LONG_SILENCE_S = 600.0
_BAR_SKIPS = 10  # steps, at most, that a bar makes before it first shows one


class Count(NamedTuple):
    """What one line says of a step."""

    step: int
    total: int | None = None
    epoch: int | None = None  # from 0
    epochs: int | None = None
    at: float | None = None
    elapsed: float | None = None
    step_s: float | None = None
    of_day: float | None = None  # its time, where nothing else in the line gives one

    @property
    def has_a_stopwatch(self) -> bool:
        return self.elapsed is not None or self.step_s is not None or self.of_day is not None

    def seconds_after(self, other: "Count") -> float | None:
        """By their times of day. Half a day or more is rather a line that came late."""
        if self.of_day is None or other.of_day is None:
            return None
        passed = (self.of_day - other.of_day) % DAY
        return passed if passed < DAY / 2 else 0.0


_NO_COUNT = Count(0)


@dataclass(slots=True)
class LoggedSave:
    step: int
    start: float | None = None
    end: float | None = None
    path: str | None = None
    completed: bool = False


@dataclass(eq=False, slots=True)
class LoggedTraining:
    trainer: Trainer
    budget: MemoryBudget
    stops_before: int  # by its log's count
    trust: Trust = Trust.UNTIMED
    # A stopwatch's times count from an origin, which only other lines' times can bound.
    clock: Literal["calendar", "stopwatch"] | None = None
    earliest: float = -math.inf  # that the origin can be
    latest: float = math.inf
    may_be_later: bool = False  # than the origin that it was given
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[float]" = field(default_factory=lambda: array("d"))
    first: Count = _NO_COUNT
    last: Count = _NO_COUNT
    lines: int = 0  # that each showed a further step
    said_began: int | None = None  # the step after which it says that it goes on
    began_at: float | None = None
    epochs: int | None = None
    saves: list[LoggedSave] = field(default_factory=list)
    shows_saves: bool = False
    said_done: bool = False
    went_on: bool = False  # just after words of its end, which were then those of a part of it
    is_the_last_work: bool = False  # of its log
    _before: int = 0  # the steps of earlier epochs
    _wrapped: bool = False
    _gaps: list[int] = field(default_factory=list)
    _stride: int = 1  # the fewest steps between two that are kept

    def number_of(self, count: Count) -> int:
        """Return the step's number among those of all epochs."""
        if not self.trainer.by_epoch:
            return self._before + count.step
        size = self.last.total or count.total or 0
        return self._before + ((count.epoch or 0) - (self.last.epoch or 0)) * size + count.step

    def wraps_at(self, count: Count) -> bool:
        """Say whether the count, which is no higher than the last, begins the next epoch."""
        last, near = self.last, 2 * self.interval
        if not self.trainer.may_wrap or count.total != last.total:
            return False
        if count.epoch is not None and last.epoch is not None and count.epoch != last.epoch:
            return count.epoch == last.epoch + 1
        through = last.total is None or last.step + near >= last.total
        return through and count.step <= near < last.step and not self.said_done

    def add(self, count: Count, seen_at: float | None) -> None:
        """Add a further step. `seen_at` is the time of the last line before it that has one."""
        if self.steps and count.step <= self.last.step and not self.trainer.by_epoch:
            self._before, self._wrapped = self._before + (self.last.total or self.last.step), True
        number = self.number_of(count)
        if not self.steps:
            self.first = count
            timed = count.has_a_stopwatch
            self.clock = "calendar" if count.at is not None else "stopwatch" if timed else None
        elif len(self._gaps) < _FIRST_GAPS:
            self._gaps.append(number - self.steps[-1])
        at = self._time_of(count, number)
        if seen_at is not None:
            self.earliest = max(self.earliest, seen_at - at)
        self._keep(number, at)
        self._before, self.last, self.lines = number - count.step, count, self.lines + 1
        if not self.trainer.ends_saves:
            self.save_ended()

    def _time_of(self, count: Count, number: int) -> float:
        before = self.times[-1] if self.times else 0.0
        if self.clock == "calendar":
            return before if count.at is None else max(count.at, before if self.times else count.at)
        if count.elapsed is not None:
            shown = self.last.elapsed or 0.0
            return before + count.elapsed - (shown if count.elapsed >= shown else 0.0)
        if (passed := count.seconds_after(self.last)) is not None:
            return before + passed
        if count.step_s is None or not self.steps:
            return before
        # The one step that a line times may hold an evaluation, which the others did not.
        others = min(count.step_s, self.last.step_s or count.step_s)
        return before + count.step_s + (number - self.steps[-1] - 1) * others

    def _keep(self, number: int, at: float) -> None:
        """Of steps that are too close, or in one tick of a coarse clock, the first stays."""
        steps, times = self.steps, self.times
        if len(steps) > 1 and (steps[-1] - steps[-2] < self._stride or times[-1] == times[-2]):
            steps[-1], times[-1] = number, at
            return
        steps.append(number)
        times.append(at)
        self.budget.steps -= 1
        if len(steps) > self._most_kept:
            self.budget.steps += len(steps[1:-1:2])
            del steps[1:-1:2], times[1:-1:2]
            self._stride = (steps[-1] - steps[0]) // len(steps)

    @property
    def _most_kept(self) -> int:
        return _MOST_KEPT if self.budget.steps > 0 else _FEWEST_KEPT

    def followed_at(self, at: float) -> None:
        if self.times:
            self.latest = min(self.latest, at - self.times[-1])

    def save_of(self, step: int) -> LoggedSave:
        for save in self.saves[-2:]:  # one in the background may end after the next began
            if save.step == step:
                return save
        self.budget.steps -= 1
        del self.saves[: -self._most_kept]
        self.saves.append(LoggedSave(step))
        return self.saves[-1]

    def save_ended(self) -> None:
        for save in self.saves[-1:]:
            save.completed = True

    def reached(self, step: int, at: float | None) -> None:
        """Note a step that only a save's line shows."""
        if self.clock == "calendar" and at is not None and step > self.steps[-1]:
            self.add(self.last._replace(step=step - self._before, at=at), None)

    def take_marks(self, other: "LoggedTraining") -> None:
        """Add what other lines say of the same training, all but its steps."""
        self.said_began = other.said_began if self.said_began is None else self.said_began
        self.began_at = other.began_at if self.began_at is None else self.began_at
        self.saves, self.epochs = self.saves or other.saves, self.epochs or other.epochs
        self.shows_saves |= other.shows_saves
        self.said_done |= other.said_done
        self.trust = max(self.trust, other.trust)

    @property
    def interval(self) -> int:
        """How many steps lie between two lines."""
        return round(median(self._gaps)) if self._gaps else max(1, self.first.step)

    @property
    def began(self) -> int:
        """The step after which it began, or the likeliest: checkpoints fall on logged steps."""
        said, every = self.said_began, self.interval
        if not self.steps:
            return said or 0
        first = self.steps[0]
        if said is not None and 0 < first - said <= max(2 * every, self.first.step, _BAR_SKIPS):
            return said
        if self.first.elapsed is not None and self.first.step <= _BAR_SKIPS:
            return first - self.first.step
        step = self.first.step
        if step <= 2 or (step % every > 1 and step < 2 * every):
            return first - step
        return first - (1 if step % every == 1 else min(every, step))

    @property
    def is_sure(self) -> bool:
        """A count without a loss beside it is training if it was cut short, or was the job."""
        if not (self.steps or self.said_done or self.said_began):
            return False
        if self.trust >= Trust.LOSS or self.clock is None:
            return True
        if self.finished:
            is_a_bar = self.last.elapsed is not None
            return is_a_bar and self.is_the_last_work and self.length_s >= _LONG_BAR_S
        return self.trust == Trust.COUNTER and self.length_s >= _LASTING_COUNT_S

    @property
    def is_a_spent_counter(self) -> bool:
        return self.trust < Trust.LOSS and self.finished

    @property
    def is_short(self) -> bool:
        """Whether its total calls for more lines."""
        return self.last.step + 2 * self.interval < (self.last.total or 0)

    @property
    def finished(self) -> bool:
        return self.said_done or self._is_within(0)

    @property
    def logged_its_last(self) -> bool:
        """Whether it was seen to finish, or came so near that no further line was due."""
        if self.said_done or self.lines < 2:  # a lone full bar may be of anything
            return self.said_done
        # A bar misses the step in which its loop is left. A loop may also count from 0.
        unlogged = 1 if self.last.elapsed is not None else max(2, self.interval - 1)
        return self._is_within(min(unlogged, UNLOGGED_END * self.steps[-1]))

    def _is_within(self, steps: float) -> bool:
        """Say whether its last step is so near to its end."""
        last, epochs = self.last, self.last.epochs or self.epochs
        if not self.steps or last.step + steps < (last.total or math.inf):
            return False
        if last.epoch is not None and epochs is not None and self.counts_within_epochs:
            return last.epoch + 1 == epochs
        return not self.counts_within_epochs

    @property
    def counts_within_epochs(self) -> bool:
        """Or may: all its lines so far are of one epoch."""
        in_one = self.last.epoch is not None and self.last.epoch == self.first.epoch
        return self.trainer.by_epoch or self._wrapped or in_one

    @property
    def length_s(self) -> float:
        return self.times[-1] - self.times[0] if self.times else 0.0

    @property
    def span(self) -> tuple[float, float] | None:
        """From its first logged step to its last."""
        return (self.times[0], self.times[-1]) if self.clock and self.times else None

    def silence_s(self, end: float) -> float:
        """Return for how long it logged no step before its end, if that is unlike it."""
        if self.clock != "calendar" or self.finished or len(self.times) < 2:
            return 0.0
        longest, silence = max(b - a for a, b in pairwise(self.times)), end - self.times[-1]
        return silence if silence > max(_LONG_SILENCE_S, 2 * longest) else 0.0

    def set_origin(self, origin: float) -> None:
        """Put a stopwatch's times on the calendar, or move them on it."""
        self.times = array("d", (origin + at for at in self.times))
        self.earliest, self.latest = self.earliest - origin, self.latest - origin
