"""What each kind of line in trainers.py means for the training that it is of."""

import re
from collections.abc import Callable

from ft_profiling.sources.logs import trainers
from ft_profiling.sources.logs.dates import time_of_day
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.progress import Progress
from ft_profiling.sources.logs.trainers import ROWS, Kind, Trainer, Trust
from ft_profiling.sources.logs.training import Count, LoggedTraining

_ANY_MARKER = re.compile("|".join(re.escape(marker.decode()) for marker in trainers.MARKERS))
_SHORTEST_EPOCH_S = 2.0  # that a time in whole seconds can tell from the next

Facts = dict[str, str | None]


class TrainerLines:
    def __init__(self, log: Log) -> None:
        self._log, self._progress = log, Progress(log)
        self._first_epoch = 1
        self._heading: Facts = {}
        self._epochs_set: str | None = None
        self._handlers: dict[Kind, Callable[[Trainer, Line, Facts], None]] = {
            "step": self._step,
            "trains": self._trains,
            "goes_on": self._goes_on,
            "saving": self._saving,
            "saved": self._saved,
            "opens": self._opens,
            "loads": self._loads,
            "starts": self._starts,
            "resumes": self._resumes,
            "epoch": self._epoch,
            "sets": self._sets,
            "plans": self._plans,
            "done": self._done,
            "closes": self._closes,
            "stops_early": self._stops_early,
        }

    def read(self, line: Line) -> bool:
        """Say whether the line is a step's. Other words may follow a bar on its line."""
        text, stepped = line.text, False
        if text.startswith(("    ", "  File")) or not _ANY_MARKER.search(text):
            return False
        for trainer, kind, words, pattern in ROWS:
            if words in text and not (stepped and kind == "step") and (it := pattern.search(text)):
                self._handlers[kind](trainer, line, it.groupdict())
                stepped = stepped or kind == "step"
                if "%|" not in text and kind not in ("epoch", "sets"):
                    break
        return stepped

    def log_ends(self) -> None:
        training = self._progress.unbroken
        is_a_counter = training and training.trust == Trust.COUNTER
        if training and is_a_counter and self._progress.is_fresh and not self._log.run.has_stepped:
            self._rather_than_its_evaluation(training).is_the_last_work = True

    def _step(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        if trainer.may_wrap:
            facts |= {} if facts["epoch"] else self._heading
            facts["epochs"] = facts["epochs"] or self._epochs_set
        count = self._count(trainer, line, facts)
        if count.step and (count.at is not None or trainer is not trainers.COUNTER):
            self._progress.step(trainer, line, count)

    def _count(self, trainer: Trainer, line: Line, facts: Facts) -> Count:
        epoch, epochs = _number(facts.get("epoch")), _number(facts.get("epochs"))
        if epoch is not None:
            self._first_epoch = min(self._first_epoch, epoch)
            epoch -= self._first_epoch
            epochs = epoch + 1 if _in_last_epoch(facts) else epochs
        elapsed, total_ms, ms = _clock(facts.get("elapsed")), facts.get("total_ms"), facts.get("ms")
        elapsed = int(total_ms) / 1000 if total_ms else elapsed
        count = Count(
            (_number(facts["step"]) or 0) + 1 - trainer.first_step,
            _number(facts.get("total")),
            epoch,
            epochs,
            self._time_of(line) if elapsed is None and trainer is not trainers.EPOCHS else None,
            elapsed,
            float(ms) / 1000 if ms else _seconds(facts),
        )
        if count.at is not None or count.has_a_stopwatch or trainer is trainers.EPOCHS:
            return count
        return count._replace(of_day=time_of_day(line.text))

    def _time_of(self, line: Line) -> float | None:
        at = self._log.calendar.of_line(line.text)
        return self._log.calendar.of_stamp(line.stamp) if at is None and line.stamp else at

    def _opens(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._progress.opened(trainer, line).trust = Trust.LOSS

    def _loads(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        training = self._progress.opened(trainer, line)
        training.shows_saves, training.said_began = True, _number(facts.get("step"))

    def _starts(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        training = self._progress.opened(trainer, line)
        training.said_began = max(0, (_number(facts["step"]) or 0) - 1)
        training.began_at = self._time_of(line)

    def _epoch(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._heading = facts

    def _sets(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._epochs_set = facts["epochs"]

    def _plans(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._progress.opened(trainer, line).epochs = _number(facts["epochs"])

    def _resumes(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._progress.resumes(_number(facts.get("step")))
        if trainer is trainers.LIGHTNING:
            self._first_epoch = 0

    def _trains(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._progress.vouch_for(trainer, line)

    def _goes_on(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        if training := self._progress.training(trainer, line):
            training.save_ended()

    def _saving(self, trainer: Trainer, line: Line, facts: Facts, ended: bool = False) -> None:
        training, at = self._progress.training(trainer, line), self._time_of(line)
        if training is None or (step := _saved_step(training, trainer, facts)) is None:
            return
        began_at = None if at is None else at - (_seconds(facts) or 0.0)
        training.reached(step, began_at)
        save = training.save_of(step)
        save.start = began_at if save.start is None else save.start
        if ended:
            save.completed, save.end = True, at
        save.path = facts.get("path") or save.path
        training.shows_saves |= trainer.shows_saves

    def _saved(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        self._saving(trainer, line, facts, ended=True)

    def _done(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        if training := self._progress.training(trainer, line):
            self._end(training)

    def _closes(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        if (training := self._progress.unbroken) and not (training.is_short or training.went_on):
            self._stops_early(trainer, line, facts)

    def _stops_early(self, trainer: Trainer, line: Line, facts: Facts) -> None:
        training, alone = self._progress.unbroken, not self._log.run.has_stepped
        if training and (training.is_sure or (training.finished and alone)):
            self._end(training)

    def _end(self, training: LoggedTraining) -> None:
        if not training.steps:
            self._log.run.outlived = self._log.held.count
        training = self._rather_than_its_evaluation(training)
        training.said_done, training.trust = True, max(training.trust, Trust.LOSS)
        if training.trainer is not trainers.MEGATRON:  # whose last save comes after this line
            training.save_ended()

    def _rather_than_its_evaluation(self, training: LoggedTraining) -> LoggedTraining:
        """A bar without a loss may follow the training's own, which is the surer or the longer."""
        if not training.is_a_spent_counter:
            return training
        whole = (it for it in self._log.run.trainings[-2:] if it.finished and not it.said_done)
        return max(whole, key=lambda it: (it.trust >= Trust.LOSS, it.length_s), default=training)


def _saved_step(training: LoggedTraining, trainer: Trainer, facts: Facts) -> int | None:
    step, epoch = _number(facts.get("step")), _number(facts.get("epoch"))
    in_own_words = trainer is trainers.PLAIN
    if in_own_words and (training.trainer.shows_saves or not training.steps):
        return None
    if not training.steps:
        return step
    last = training.steps[-1]
    if epoch is not None:
        return last - training.last.step + (training.last.total or 0)
    # The number may then be an epoch's.
    astray = in_own_words and abs((step or 0) - last) > training.interval
    return last if step is None or astray else step


def _in_last_epoch(facts: Facts) -> bool:
    """mmengine does not say how many epochs there are, but how long the rest will take."""
    eta, step_s = _clock(facts.get("eta")), _seconds(facts)
    if eta is None or step_s is None:
        return False
    step, total = _number(facts["step"]) or 0, _number(facts["total"]) or 0
    return eta < step_s * (total - step + total / 4) and step_s * total > _SHORTEST_EPOCH_S


def _number(text: str | None) -> int | None:
    return int(text.replace(",", "")) if text else None


def _seconds(facts: Facts) -> float | None:
    return float(text) if (text := facts.get("seconds")) else None


def _clock(text: str | None) -> float | None:
    if not text:
        return None
    return sum(int(part) * 60.0**power for power, part in enumerate(reversed(text.split(":"))))
