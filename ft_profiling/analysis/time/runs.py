"""The steps of each attempt: where they resumed from, and which of them were kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile, zip_longest
from typing import NamedTuple

from ft_profiling.analysis.thresholds import SAME_KIND_OF_FILE
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.time.training import Training
from ft_profiling.analysis.timeline.intervals import Interval
from ft_profiling.analysis.timeline.progress import StepProgress


class Position(NamedTuple):
    """The state after a step of a run. The number before its first is where it began itself."""

    run: "TrainingRun"
    step: int

    @property
    def number(self) -> int | None:
        """As the trainer numbers the step."""
        return None if self.run.offset is None else self.step + self.run.offset


@dataclass(eq=False)
class TrainingRun:
    """The training of one attempt, and what became of it."""

    training: Training
    index: int
    ended_by: Round | None = None
    resumed_from: Position | None = None
    first_redone: int | None = None  # all its steps from this one on were thrown away
    estimated: bool = False  # what was kept of it
    unknown: bool = False  # the same, since it may have saved unseen; its steps count as kept
    offset: int | None = 0  # from its steps' numbers to the trainer's, if that is known
    paused_s: dict[int, float] = field(default_factory=dict)  # by the index of the pause
    slow_s: dict[int, float] = field(default_factory=dict)  # by the index of the lag
    held: list[Interval] = field(default_factory=list)  # by the restarts of single replicas
    least_size: float = 0.0  # of a checkpoint to resume from, unless it has an optimizer's state
    redone_s: float = 0.0
    kept_s: float = 0.0
    to_redo_s: float = 0.0  # for its kept steps, with their waits and the work between them

    @property
    def progress(self) -> StepProgress:
        return self.training.progress

    @property
    def checkpoints(self) -> dict[int, int]:
        """The steps whose save all ranks finished, with the size of the largest file, or 0."""
        return self.training.checkpoints.sizes

    @property
    def resumable(self) -> list[int]:
        return [step for step in self._of_full_size if not self.lacks_a_piece(step)]

    @property
    def _of_full_size(self) -> list[int]:
        full, sizes = self.training.checkpoints.with_optimizer, self.checkpoints.items()
        return [step for step, size in sizes if step in full or not 0 < size < self.least_size]

    def lacks_a_piece(self, step: int) -> bool:
        """The failure may have come before every rank, or every network, had its file."""
        if step != self.progress.last or not self.cut_short:
            return False
        steps, pieces = self._of_full_size, self.training.checkpoints.pieces
        usual = min((pieces.get(earlier, 0) for earlier in steps if earlier < step), default=0)
        return step in steps and pieces.get(step, 0) < usual

    @property
    def intact(self) -> list[int]:
        """Those of `resumable` that hold no NaN, and that were not overwritten or deleted."""
        made = self.training.checkpoints
        return list(made.usable(self.resumable, made.unusable(self.half_written)))

    @property
    def half_written(self) -> list[str]:
        """Paths that it wrote after its last checkpoint, perhaps over a part of an earlier one."""
        made, last = self.training.checkpoints, max(self.resumable, default=0)
        since = (path for step in made.paths if step > last for path in made.written_at(step))
        return [*since, *self.unfinished.values()]

    @property
    def unfinished(self) -> dict[int, str]:
        """The paths of saves that still went on in the background when it was cut short."""
        made = self.training.checkpoints
        latest = max(made.saved_at, default=0)
        return {step: path for step, path in made.begun.items() if step > latest and self.cut_short}

    @property
    def cut_short(self) -> bool:
        ending = self.ended_by
        if ending is None or ending.cause is None or ending.cause.type == "relaunch":
            return False
        return ending.failed or ending.cycle.kind == "restart"

    @property
    def beginning(self) -> Position:
        return Position(self, self.progress.first - 1)

    @property
    def redone_steps(self) -> int:
        return 0 if self.first_redone is None else self.progress.last - self.first_redone + 1

    @property
    def redone_steps_at_most(self) -> int:
        return self.progress.last - self.progress.first + 1 if self.unknown else self.redone_steps

    @property
    def unsaved_since(self) -> int | None:
        """If the job was stopped here, the step from which it would resume."""
        cause = self.ended_by.cause if self.ended_by else None
        stopped = cause is not None and cause.type == "interrupted" and not self.cut_short
        saved = max(self.resumable, default=self.beginning.step)
        return saved if stopped and saved < self.progress.last else None


def runs_after(rounds: Sequence[Round]) -> dict[Round, TrainingRun]:
    """Return the run that followed each cycle. A run outlasts cycles of other nodes only."""
    runs: list[TrainingRun] = []
    found = {}
    for summary, following in zip_longest(rounds, rounds[1:]):
        if summary.training:
            runs.append(TrainingRun(summary.training, len(runs)))
        if summary.training or summary.same_run:
            found[summary], runs[-1].ended_by = runs[-1], following
    if runs:
        _mark_redone(runs)
    return found


def _mark_redone(runs: list[TrainingRun]) -> None:
    """Only the steps that lead to the job's last state were kept."""
    largest = max((size for run in runs for size in run.checkpoints.values()), default=0)
    full = any(run.checkpoints.keys() & run.training.checkpoints.with_optimizer for run in runs)
    for run in runs:
        run.least_size = math.inf if full else SAME_KIND_OF_FILE * largest
    lineage = _Lineage(any(run.checkpoints or run.training.checkpoints.all_shown for run in runs))
    for run in runs:
        lineage.add(run)
        run.first_redone = run.progress.first
    kept: Position | None = lineage.left_behind(runs[-1])
    while kept:
        progress = kept.run.progress
        first = max(kept.step + 1, progress.first)
        kept.run.first_redone = first if first <= progress.last else None
        kept = kept.run.resumed_from


class _Lineage:
    """Works out where each run resumed from, given the runs in order."""

    def __init__(self, saves_are_seen: bool) -> None:
        self._saves_are_seen = saves_are_seen
        self._runs: list[TrainingRun] = []
        self._saved: dict[str, Position] = {}  # by the keys of its files
        self._begun_with: dict[frozenset[str], TrainingRun] = {}  # by what it loaded
        self._loads_are_seen = False

    def add(self, run: TrainingRun) -> None:
        restored = run.training.resumed_at and run.training.resumed_at - run.beginning.step
        run.offset = restored or 0
        if self._runs:
            run.resumed_from = origin = self._origin(run, self._runs[-1])
            known = origin if origin and not origin.run.estimated else None
            if known and known.number is not None and not run.training.numbered:
                run.offset = known.number - run.beginning.step
            elif not run.training.numbered:
                run.offset = restored
            if known and _was_saved_unseen(known):
                self._saves_are_seen = False
        self._runs.append(run)
        checkpoints = run.training.checkpoints
        self._begun_with[frozenset(checkpoints.loaded)] = run
        self._saved.update({key: Position(run, step) for key, step in checkpoints.saved.items()})
        self._loads_are_seen |= checkpoints.loads_are_seen

    def left_behind(self, run: TrainingRun) -> Position:
        """Guess where a run would be resumed from: its last checkpoint, if it was cut short."""
        if run.cut_short:
            run.estimated, run.unknown = True, not self._saves_are_seen
        if run.unknown or not run.cut_short:
            return Position(run, run.progress.last)
        return Position(run, max(run.intact, default=run.beginning.step))

    def _origin(self, run: TrainingRun, previous: TrainingRun) -> Position | None:
        keys, unsure = run.training.checkpoints.loaded, run.training.checkpoints.loaded_more
        loaded = self._checkpoint_among(keys, run.training.resumed_at)
        if run.training.numbered and previous.training.numbered:
            # A script may number its steps anew in each attempt, or save before it calls step().
            renumbered = loaded is not None and (loaded.number or 0) > run.progress.first
            return loaded if renumbered else self._holder_of(run)
        counted = run.training.resumed_at and previous.offset is not None
        # What was saved before any step may be a cache, with the checkpoint loaded unseen.
        if loaded and not (counted and loaded == loaded.run.beginning):
            return loaded
        if counted:
            return self._holder_of(run)
        if run.training.same_state:
            return Position(previous, previous.progress.last)
        alike = self._begun_with.get(frozenset(keys)) if keys else self._runs[0]
        if alike and previous.cut_short and self._loads_are_seen and not unsure:
            return alike.beginning
        return self.left_behind(previous)

    def _checkpoint_among(self, keys: set[str], counted: int | None) -> Position | None:
        """A key that begins with "f" is of a file's contents, and one with "p" only of its path.

        A script may load its best weights as well, for their score.
        """

        def likelihood(at: Position) -> tuple[bool, bool, int, int]:
            as_counted = counted is not None and at.number == counted
            return as_counted, at.step in at.run.resumable, at.run.index, at.step

        known = [key for key in keys if key in self._saved]
        exact = [key for key in known if key.startswith("f")]
        found = (self._saved[key] for key in exact or known)
        return max(found, key=likelihood, default=None)

    def _holder_of(self, resumed: TrainingRun) -> Position | None:
        """Return the latest run that reached the step before this one's first.

        The last steps before a checkpoint may have gone unrecorded, so the furthest run will do.
        """
        begun = []
        for run in takewhile(lambda run: _are_numbered_alike(run, resumed), reversed(self._runs)):
            step = (resumed.beginning.number or 0) - (run.offset or 0)
            if run.beginning.step <= step:
                begun.append(Position(run, step))
                if step <= run.progress.last:
                    break  # or a long chain of launches would take quadratic time
        return max(begun, key=lambda at: min(0, at.run.progress.last - at.step), default=None)


def _are_numbered_alike(earlier: TrainingRun, later: TrainingRun) -> bool:
    return earlier.training.numbered == later.training.numbered and earlier.offset is not None


def _was_saved_unseen(position: Position) -> bool:
    """A script may number a checkpoint by the step before it, or by the one after."""
    run, step = position
    seen = (*run.checkpoints, run.beginning.step)
    missed = all(abs(step - saved) > 1 for saved in seen)
    return missed and run.cut_short and not run.training.checkpoints.joined
