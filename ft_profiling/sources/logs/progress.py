"""Follows the trainers' lines of one log, and tells which training each belongs to.

A step that does not follow from the one before may be that of a restart, of a rank that lags, or
of something else that is counted. So it begins a *rival*, which must last for some lines.
"""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ft_profiling.sources.logs import trainers
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import GRACE_S, Log, Silence
from ft_profiling.sources.logs.run import Run
from ft_profiling.sources.logs.trainers import ROWS, Kind, Trainer, Trust
from ft_profiling.sources.logs.training import Count, LoggedTraining

_LINES_TO_LAST = 3  # after an error; fewer may have been on their way
_MOST_TOTALS = 100
_ANY_WORDS = re.compile("|".join(re.escape(marker.decode()) for marker in trainers.MARKERS))

Facts = dict[str, str | None]


@dataclass(slots=True)
class _Followed:
    """A training, and how the log stood at its latest line."""

    training: LoggedTraining
    speaker: tuple[object, ...] | None  # the rank whose steps are read
    run: Run
    stops: int
    silence: Silence  # before its first line
    errors: deque[int] = field(default_factory=lambda: deque(maxlen=_LINES_TO_LAST))


class Progress:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._current: _Followed | None = None
        self._rival: _Followed | None = None
        self._resumes: Facts | None = None  # the words of the script's own, until the next step
        self._first_epoch = 1
        self._counted: set[int | None] = set()  # the totals of counters that came to their end
        self._handlers: dict[Kind, Callable[[Trainer, Line, Facts], None]] = {
            "step": self._step,
            "trains": self._trains,
            "goes_on": self._goes_on,
            "saving": self._saving,
            "saved": self._saved,
            "opens": self._opens,
            "loads": self._loads,
            "starts": self._starts,
            "resumes": self._note_resume,
            "plans": self._plans,
            "done": self._done,
        }

    def read(self, line: Line) -> bool:
        """Say whether the line is a step's. Another's words may follow on the same line."""
        text, stepped = line.text, False
        if text.startswith(("    ", "  File")) or not _ANY_WORDS.search(text):
            return False
        for trainer, kind, words, pattern in ROWS:
            if words in text and not (stepped and kind == "step") and (it := pattern.search(text)):
                self._handlers[kind](trainer, line, it.groupdict())
                stepped = stepped or kind == "step"
                if "%|" not in text:
                    break
        return stepped

    def _step(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        count, current = self._count(trainer, line, facts), self._current
        if trainer is trainers.COUNTER and count.at is None:
            return
        if count.step == 0:
            return
        if current and not current.training.steps and self._is_open(current):
            self._take_over(self._follow(trainer, line, count), current)
        elif current and self._goes_on_from(current, trainer, line, count):
            self._add(current, count)
            self._rival = None
        elif not (current and self._is_beside(current, trainer, line, count)):
            self._add_to_rival(trainer, line, count)
        if self._current and self._current.training.last is count and _in_last_epoch(facts):
            self._current.training.epochs = (count.epoch or 0) + 1

    def _count(self, trainer: Trainer, line: Line, facts: Facts) -> Count:
        epoch = _number(facts.get("epoch"))
        if trainer.by_epoch and epoch is not None:
            self._first_epoch = min(self._first_epoch, epoch)
            epoch -= self._first_epoch
        elapsed, total_ms, ms = _clock(facts.get("elapsed")), facts.get("total_ms"), facts.get("ms")
        elapsed = int(total_ms) / 1000 if total_ms else elapsed
        return Count(
            (_number(facts["step"]) or 0) + 1 - trainer.first_step,
            _number(facts.get("total")),
            epoch,
            _number(facts.get("epochs")),
            self._time_of(line) if elapsed is None and trainer is not trainers.EPOCHS else None,
            elapsed,
            float(ms) / 1000 if ms else _seconds(facts),
        )

    def _time_of(self, line: Line) -> float | None:
        at = self._log.calendar.of_line(line.text)
        return self._log.calendar.of_stamp(line.stamp) if at is None and line.stamp else at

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
            same = followed.speaker == _speaker(line) and self._resumes is None
            return same and self._is_unbroken(followed) and training.wraps_at(count)
        if count.total != training.last.total and not training.counts_within_epochs:
            return False
        if count.at is not None and count.at <= self._log.stopped_at:
            return True  # it was on its way
        late = run.over and count.at is not None and count.at > (run.last or count.at) + GRACE_S
        reset = (count.elapsed or 0) < (training.last.elapsed or 0) and not trainer.by_epoch
        restarted = self._rival is not None and not self._is_unbroken(followed)
        said_so = self._resumes is not None and not self._is_unbroken(followed)
        return self._is_open(followed) and not (late or reset or restarted or said_so)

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
        if training.number_of(count) == training.steps[-1]:
            return unbroken or (count.elapsed or -1) >= (training.last.elapsed or 0)
        another_bar = count.total != training.last.total and count.elapsed is not None
        lags = current.speaker != _speaker(line)
        return unbroken and (lags or (another_bar and not training.finished))

    def _follow(self, trainer: Trainer, line: Line, count: Count | None = None) -> _Followed:
        log = self._log
        training = LoggedTraining(trainer, log.budget)
        followed = _Followed(training, count and _speaker(line), log.run, log.stops, log.silence)
        if count:
            training.trust = _trust(trainer, count)
            training.said_began = _number((self._resumes or {}).get("step"))
            self._add(followed, count)
        return followed

    def _add(self, followed: _Followed, count: Count) -> None:
        log, run = self._log, followed.run
        followed.training.add(count, log.last_time)
        followed.errors.append(log.held.count)
        if followed is self._current:
            self._resumes = None
            log.stepped(count.at)
            if followed.training.lines >= _LINES_TO_LAST and not run.over:
                run.outlived = followed.errors[0]

    def _add_to_rival(self, trainer: Trainer, line: Line, count: Count) -> None:
        rival, log = self._rival, self._log
        calm = rival is not None and rival.errors[-1] == log.held.count and self._is_open(rival)
        if rival and calm and rival.training.trainer is trainer:
            training = rival.training
            alike = count.total == training.last.total or trainer.by_epoch
            if alike and training.number_of(count) == training.steps[-1]:
                return
            if alike and training.number_of(count) > training.steps[-1]:
                self._add(rival, count)
            else:
                rival = self._follow(trainer, line, count)
        elif rival and calm and _trust(trainer, count) <= rival.training.trust:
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
        surer = current and current.training.trainer is not training.trainer
        if current and surer and self._is_unbroken(current) and not self._has_ended(current):
            self._take_over(rival, current)
        else:
            self._begin(rival, line)

    def _has_ended(self, followed: _Followed) -> bool:
        training = followed.training
        return training.finished and training.trust >= Trust.LOSS

    def _take_over(self, followed: _Followed, earlier: _Followed) -> None:
        """Go on with a training of which only other lines have told so far."""
        training = followed.training
        if not earlier.training.steps or earlier.training.trust >= Trust.LOSS:
            training.take_marks(earlier.training)
        training.said_done = False
        earlier.run.trainings[-1] = training
        self._current, self._rival, self._resumes = followed, None, None
        self._log.stepped(training.last.at)

    def _begin(self, followed: _Followed, line: Line) -> LoggedTraining:
        log, training = self._log, followed.training
        if self._is_of_another_launch(training, line):
            log.relaunched(followed.silence)
        trainings = log.run.trainings
        if trainings and trainings[-1].trust < Trust.LOSS and trainings[-1].finished:
            if len(self._counted) < _MOST_TOTALS:
                self._counted.add(trainings[-1].last.total)
            if len(trainings) > 1 and trainings[-2].trust < Trust.LOSS and trainings[-2].finished:
                trainings.remove(min(trainings[-2:], key=lambda it: it.length_s))
        log.budget.spend(log.name)
        trainings.append(training)
        followed.run, followed.stops = log.run, log.stops
        self._current, self._rival = followed, None
        if training.steps:
            self._resumes = None
            log.stepped(training.last.at)
        return training

    def _is_of_another_launch(self, training: LoggedTraining, line: Line) -> bool:
        run, at = self._log.run, self._time_of(line)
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

    def _training(self, trainer: Trainer, line: Line) -> LoggedTraining | None:
        """Return the one that a line other than a step's is of. A trainer's words can begin one."""
        if self._current and self._current.run is self._log.run:
            return self._current.training
        if trainer is trainers.PLAIN or self._log.run.over:
            return None
        self._current = self._follow(trainer, line)
        self._log.run.trainings.append(self._current.training)
        return self._current.training

    def _opened(self, trainer: Trainer, line: Line) -> LoggedTraining:
        current = self._current
        fresh = current and not (current.training.steps or current.training.saves)
        if current and fresh and not current.training.said_done and self._is_unbroken(current):
            return current.training
        followed = self._follow(trainer, line)
        followed.errors.append(self._log.held.count)
        return self._begin(followed, line)

    def _opens(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._opened(trainer, line).trust = Trust.LOSS

    def _loads(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        training = self._opened(trainer, line)
        training.shows_saves, training.said_began = True, _number(facts.get("step"))

    def _starts(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        training = self._opened(trainer, line)
        training.said_began = max(0, (_number(facts["step"]) or 0) - 1)
        training.began_at = self._time_of(line)

    def _plans(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._opened(trainer, line).epochs = _number(facts["epochs"])

    def _note_resume(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._resumes = facts if facts.get("step") else self._resumes or facts
        if trainer is trainers.LIGHTNING:
            self._first_epoch = 0

    def _trains(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        if (
            (rival := self._rival)
            and rival.training.trainer is trainer
            and self._is_unbroken(rival)
        ):
            rival.training.trust = Trust.LOSS
            self._accept(rival, line)
        training = self._training(trainer, line)
        if training and not training.finished:
            training.trust = max(training.trust, Trust.LOSS)

    def _goes_on(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        if training := self._training(trainer, line):
            training.save_ended()

    def _saving(self, trainer: Trainer, line: Line, facts: Facts, ended: bool = False) -> None:
        training, at = self._training(trainer, line), self._log.calendar.of_line(line.text)
        if training is None or (step := _saved_step(training, trainer, facts)) is None:
            return
        if trainer is trainers.PLAIN and training.trainer.shows_saves:
            return
        took = _seconds(facts) or 0.0
        if training.steps:
            training.reached(step, at and at - took)
        save = training.save_of(step)
        if save.start is None:
            save.start = at and at - took
        if ended:
            save.completed, save.end = True, at
        save.path = facts.get("path") or save.path
        training.shows_saves |= trainer.shows_saves

    def _saved(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._saving(trainer, line, facts, ended=True)

    def _done(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        training, run = self._training(trainer, line), self._log.run
        if training is None or self._current is None:
            return
        if trainer is trainers.PLAIN:
            # A batch script says so however its command ended.
            short = training.last.step + 2 * training.interval < (training.last.total or 0)
            if short or training not in run.sure_trainings or not self._is_unbroken(self._current):
                return
        elif training.trust < Trust.LOSS and training.finished:
            training = max(run.trainings[-2:], key=lambda it: it.length_s)  # not its evaluation
        elif not training.steps:
            run.outlived = self._log.held.count
        training.said_done, training.trust = True, max(training.trust, Trust.LOSS)
        if training.trainer is not trainers.MEGATRON:
            training.save_ended()


def _trust(trainer: Trainer, count: Count) -> Trust:
    timed = count.at is not None or count.elapsed is not None or count.step_s is not None
    return trainer.trust if timed else Trust.UNTIMED


def _speaker(line: Line) -> tuple[object, ...]:
    return line.label, line.rank, line.local_rank, line.actor


def _saved_step(training: LoggedTraining, trainer: Trainer, facts: Facts) -> int | None:
    step, epoch = _number(facts.get("step")), _number(facts.get("epoch"))
    if not training.steps:
        return None if trainer is trainers.PLAIN else step
    last = training.steps[-1]
    if epoch is not None:
        return last - training.last.step + (training.last.total or 0)
    # In a script's own words, the number may be an epoch's.
    astray = trainer is trainers.PLAIN and abs((step or 0) - last) > training.interval
    return last if step is None or astray else step


def _in_last_epoch(facts: Facts) -> bool:
    """mmengine does not say how many epochs there are, but how long the rest will take."""
    eta, step_s = _clock(facts.get("eta")), _seconds(facts)
    if eta is None or step_s is None:
        return False
    step, total = _number(facts["step"]) or 0, _number(facts["total"]) or 0
    return eta < step_s * (total - step + total / 4) and step_s * total > 2  # eta's are whole


def _number(text: str | None) -> int | None:
    return int(text.replace(",", "")) if text else None


def _seconds(facts: Facts) -> float | None:
    return float(text) if (text := facts.get("seconds")) else None


def _clock(text: str | None) -> float | None:
    parts = reversed(text.split(":")) if text else ()
    return sum(int(part) * 60.0**power for power, part in enumerate(parts)) if text else None
