"""Tells which training each step in a log belongs to.

A step that does not follow from the one before may be that of a restart, of a rank that lags, or
of something else that is counted. So it begins a *rival*, which must last for some lines.
"""

from collections import deque
from dataclasses import dataclass, field

from ft_profiling.sources.logs import trainers
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import GRACE_S, Log, Silence
from ft_profiling.sources.logs.run import AT_THE_END, Run
from ft_profiling.sources.logs.trainers import Trainer, Trust
from ft_profiling.sources.logs.training import Count, LoggedTraining

_LINES_TO_LAST = 3  # after an error; fewer may have been on their way
_MOST_TOTALS = 100


@dataclass(slots=True)
class _Followed:
    """A training, and how the log stood at its latest line."""

    training: LoggedTraining
    speaker: tuple[object, ...] | None  # the rank whose steps are read
    run: Run
    stops: int
    silence: Silence  # before its first line
    output: int = 0
    errors: deque[int] = field(default_factory=lambda: deque(maxlen=_LINES_TO_LAST))


class Progress:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._current: _Followed | None = None
        self._rival: _Followed | None = None
        self._said_resumed = False  # in words of the script's own, since the last step
        self._resumed_from: int | None = None
        self._counted: set[int | None] = set()  # the totals of counters that came to their end

    @property
    def unbroken(self) -> LoggedTraining | None:
        """The latest training, if no error and no launcher's stop has come since its last step."""
        current = self._current
        return current.training if current and self._is_unbroken(current) else None

    @property
    def is_fresh(self) -> bool:
        """Whether little other output has come since the latest step."""
        return self._current is not None and self._is_fresh(self._current)

    def step(self, trainer: Trainer, line: Line, count: Count) -> None:
        current = self._current
        if current and not current.training.steps and self._is_open(current):
            self._take_over(self._follow(trainer, line, count), current)
        elif current and self._goes_on_from(current, trainer, line, count):
            self._add(current, count)
            if self._rival and self._rival.training.trust <= current.training.trust:
                self._rival = None
        elif not (current and self._is_beside(current, trainer, line, count)):
            self._add_to_rival(trainer, line, count)

    def resumes(self, step: int | None) -> None:
        self._said_resumed = True
        self._resumed_from = self._resumed_from if step is None else step

    def vouch_for(self, trainer: Trainer, line: Line) -> None:
        """Note that what the trainer's bar counts now are training steps."""
        rival = self._rival
        if rival and rival.training.trainer is trainer and self._is_unbroken(rival):
            rival.training.trust = Trust.LOSS
            self._accept(rival, line)
        if (training := self.training(trainer, line)) and not training.finished:
            training.trust = max(training.trust, Trust.LOSS)

    def training(self, trainer: Trainer, line: Line) -> LoggedTraining | None:
        """Return the one that a line other than a step's is of. A trainer's words can begin one."""
        if self._current and self._current.run is self._log.run:
            return self._current.training
        if trainer is trainers.PLAIN or self._log.run.over:
            return None
        self._current = self._follow(trainer, line)
        self._log.run.trainings.append(self._current.training)
        return self._current.training

    def opened(self, trainer: Trainer, line: Line) -> LoggedTraining:
        """Return the one that a trainer's first lines are of."""
        training = self.unbroken
        if training and not (training.steps or training.saves or training.said_done):
            return training
        followed = self._follow(trainer, line)
        followed.errors.append(self._log.held.count)
        return self._begin(followed, line)

    def _is_fresh(self, followed: _Followed) -> bool:
        return self._log.output - followed.output <= AT_THE_END

    def _is_open(self, followed: _Followed) -> bool:
        """Say whether its workers may still be there."""
        return followed.run is self._log.run and followed.stops == self._log.stops

    def _is_unbroken(self, followed: _Followed) -> bool:
        calm = not followed.errors or followed.errors[-1] == self._log.held.count
        return calm and self._is_open(followed) and not followed.run.over

    def _goes_on_from(
        self, followed: _Followed, trainer: Trainer, line: Line, count: Count
    ) -> bool:
        training, run = followed.training, self._log.run
        if training.trainer is not trainer or followed.run is not run or not training.steps:
            return False
        if training.number_of(count) <= training.steps[-1]:
            same = followed.speaker == _speaker(line) and not self._said_resumed
            return same and self._is_unbroken(followed) and training.wraps_at(count)
        if count.total != training.last.total and not trainer.by_epoch:
            return False
        if count.at is not None and count.at <= self._log.stopped_at:
            return True  # it was on its way
        late = run.over and count.at is not None and count.at > (run.last or count.at) + GRACE_S
        reset = (count.elapsed or 0) < (training.last.elapsed or 0) and not trainer.by_epoch
        # A script may set its own stopwatch back, to leave the first steps out of its pace.
        adjacent = count.step == training.last.step + 1 and self._log.output <= followed.output + 1
        reset = reset and not (adjacent and self._is_unbroken(followed))
        restarted = (self._rival or self._said_resumed) and not self._is_unbroken(followed)
        return self._is_open(followed) and not (late or reset or restarted)

    def _is_beside(self, current: _Followed, trainer: Trainer, line: Line, count: Count) -> bool:
        """Say whether the line repeats a step of the training, or counts something else."""
        training, unbroken = current.training, self._is_unbroken(current)
        if not training.steps or current.run is not self._log.run:
            return False
        if training.trainer is not trainer:
            over = training.finished and count.step < training.steps[-1]
            return unbroken and not over and _trust(trainer, count) <= training.trust
        if count.at is not None and training.clock == "calendar" and count.at <= training.times[-1]:
            return True
        if unbroken and count.seconds_after(training.last) == 0:
            return True
        if training.number_of(count) == training.steps[-1]:
            return unbroken or (count.elapsed or -1) >= (training.last.elapsed or 0)
        another_bar = count.total != training.last.total and count.elapsed is not None
        lags = current.speaker != _speaker(line)
        return unbroken and (lags or (another_bar and not training.finished))

    def _follow(self, trainer: Trainer, line: Line, count: Count | None = None) -> _Followed:
        log = self._log
        training = LoggedTraining(trainer, log.budget, log.stops)
        followed = _Followed(training, count and _speaker(line), log.run, log.stops, log.silence)
        if count:
            training.trust = _trust(trainer, count)
            training.said_began = self._resumed_from
            self._add(followed, count)
        return followed

    def _add(self, followed: _Followed, count: Count) -> None:
        log, run = self._log, followed.run
        followed.training.add(count, log.last_time)
        followed.training.went_on |= followed.training.said_done and self._is_fresh(followed)
        followed.training.said_done = False
        followed.errors.append(log.held.count)
        followed.output = log.output
        if followed is self._current:
            self._stepped(count.at)
            if followed.training.lines >= _LINES_TO_LAST and not run.over:
                run.outlived = followed.errors[0]

    def _stepped(self, at: float | None) -> None:
        self._said_resumed, self._resumed_from = False, None
        self._log.stepped(at)

    def _add_to_rival(self, trainer: Trainer, line: Line, count: Count) -> None:
        rival, log, trust = self._rival, self._log, _trust(trainer, count)
        calm = rival is not None and rival.errors[-1] == log.held.count and self._is_open(rival)
        if rival and calm and rival.training.trainer is trainer:
            training = rival.training
            alike = count.total == training.last.total or trainer.by_epoch
            ahead = training.number_of(count) - training.steps[-1]
            if alike and not ahead:
                return
            if alike and (ahead > 0 or training.wraps_at(count)):
                self._add(rival, count)
            else:
                rival = self._follow(trainer, line, count)
        elif rival and calm and self._is_fresh(rival) and trust <= rival.training.trust:
            return
        else:
            rival = self._follow(trainer, line, count)
        self._rival = rival
        if rival.training.lines >= self._lines_needed(rival.training):
            self._accept(rival, line)

    def _lines_needed(self, training: LoggedTraining) -> int:
        if training.trust < Trust.LOSS:
            return _LINES_TO_LAST
        return 1 if self._current is None and not self._log.run.over else 2

    def _accept(self, rival: _Followed, line: Line) -> None:
        current, training = self._current, rival.training
        if training.trust == Trust.COUNTER and training.last.total in self._counted:
            training.trust = Trust.UNTIMED  # one for each epoch or evaluation, so not the job's
        earlier = self.unbroken
        ended = earlier and earlier.finished and earlier.trust >= Trust.LOSS
        if current and earlier and earlier.trainer is not training.trainer and not ended:
            self._take_over(rival, current)
        else:
            self._begin(rival, line)

    def _take_over(self, followed: _Followed, earlier: _Followed) -> None:
        """Go on with a training of which only other lines have told so far."""
        training = followed.training
        if not earlier.training.steps or earlier.training.trust >= Trust.LOSS:
            training.take_marks(earlier.training)
        training.said_done = False
        earlier.run.trainings[-1] = training
        self._current, self._rival = followed, None
        self._stepped(training.last.at)

    def _begin(self, followed: _Followed, line: Line) -> LoggedTraining:
        log, training = self._log, followed.training
        if self._is_of_another_launch(training, line):
            log.relaunched(followed.silence)
        trainings = log.run.trainings
        if trainings and trainings[-1].is_a_spent_counter:
            if len(self._counted) < _MOST_TOTALS:
                self._counted.add(trainings[-1].last.total)
            if len(trainings) > 1 and trainings[-2].is_a_spent_counter:
                trainings.remove(min(trainings[-2:], key=lambda it: it.length_s))
        log.budget.spend(log.name)
        trainings.append(training)
        followed.run, followed.stops = log.run, log.stops
        self._current, self._rival = followed, None
        if training.steps:
            self._stepped(training.last.at)
        return training

    def _is_of_another_launch(self, training: LoggedTraining, line: Line) -> bool:
        run, at = self._log.run, self._log.calendar.of_line(line.text)
        if run.over or run.reports_a_death:
            return at is None or run.last is None or at > run.last
        if run.has_agents or run.launchers_left:
            return False
        errors = (*self._log.held.recent(line.label), *run.errors)
        if any(error.uncaught and error.index > run.outlived for error in errors):
            return True
        sure = training.trust >= Trust.LOSS or not training.steps
        earlier = (it for it in run.trainings[-1:] if it.steps)
        return any(it.trust >= Trust.LOSS and (sure or not it.finished) for it in earlier)


def _trust(trainer: Trainer, count: Count) -> Trust:
    return trainer.trust if count.at is not None or count.has_a_stopwatch else Trust.UNTIMED


def _speaker(line: Line) -> tuple[object, ...]:
    return line.label, line.rank, line.local_rank, line.actor
