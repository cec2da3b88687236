"""The steps of each attempt: where they resumed from, and which of them were kept."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ft_profiling.analysis.slow.periods import Period
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.analysis.time.pauses import Pause
from ft_profiling.analysis.timeline.progress import StepProgress, lead_attempt
from ft_profiling.model.history import Attempt
from ft_profiling.model.splits import Lag


class Position(NamedTuple):
    """The state after a step of a run. The number before its first is where it began itself."""

    run: "TrainingRun"
    step: int


@dataclass(eq=False)
class TrainingRun:
    """The steps of one attempt, and the downtime that put an end to them."""

    progress: StepProgress
    index: int
    ended_by: Downtime | None = None
    resumed_from: Position | None = None
    first_redone: int | None = None  # all its steps from this one on were thrown away
    estimated: bool = False  # what was kept of it
    pauses: list[Pause] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    lags: list[Lag] = field(default_factory=list)
    slow_s: dict[int, float] = field(default_factory=dict)  # by the index of the lag
    redone_s: float = 0.0

    @property
    def cut_short(self) -> bool:
        downtime = self.ended_by
        if downtime is None or downtime.cause is None or downtime.cause.type == "relaunch":
            return False
        return downtime.cause.is_failure or downtime.kind == "restart"

    @property
    def beginning(self) -> Position:
        return Position(self, self.progress.first - 1)

    @property
    def redone_steps(self) -> int:
        return 0 if self.first_redone is None else self.progress.last - self.first_redone + 1

    @property
    def loaded(self) -> set[str]:
        return {key for it in self.progress.attempts if it.loaded for key in it.loaded.keys}


def runs_after(downtimes: Sequence[Downtime]) -> dict[Downtime, TrainingRun]:
    """Return the run that followed each cycle. A run outlasts cycles of other nodes only."""
    by_lead: dict[Attempt, TrainingRun] = {}
    runs = {}
    for downtime in downtimes:
        running = downtime.transition.running
        if (lead := lead_attempt(running)) and lead.steps:
            if lead not in by_lead:
                by_lead[lead] = TrainingRun(StepProgress(lead, lead.steps, running), len(by_lead))
            runs[downtime] = by_lead[lead]
            runs[downtime].ended_by = downtime.following
    if by_lead:
        _mark_redone(list(by_lead.values()))
    return runs


def _mark_redone(runs: list[TrainingRun]) -> None:
    """Only the steps that lead to the job's last state were kept."""
    lineage = _Lineage()
    for run in runs:
        lineage.add(run)
        run.first_redone = run.progress.first
    kept: Position | None = _left_behind(runs[-1])
    while kept:
        progress = kept.run.progress
        first = max(kept.step + 1, progress.first)
        kept.run.first_redone = first if first <= progress.last else None
        kept = kept.run.resumed_from


def _left_behind(run: TrainingRun) -> Position:
    """Guess where a run would be resumed from: its last checkpoint, if it was cut short."""
    if not run.cut_short:
        return Position(run, run.progress.last)
    run.estimated, saved = True, run.progress.checkpointed
    return run.beginning if saved is None else Position(run, saved)


class _Lineage:
    """Works out where each run resumed from, given the runs in order."""

    def __init__(self) -> None:
        self._runs: list[TrainingRun] = []
        self._saved: dict[str, Position] = {}  # by the keys of its files
        self._begun_with: dict[frozenset[str], TrainingRun] = {}  # by what it loaded
        self._loads_are_seen = False

    def add(self, run: TrainingRun) -> None:
        if self._runs:
            run.resumed_from = self._origin(run, self._runs[-1])
        self._runs.append(run)
        self._begun_with[frozenset(run.loaded)] = run
        for step, save in run.progress.saves:
            self._saved.update(dict.fromkeys(save.keys, Position(run, step)))
            self._loads_are_seen |= save.for_torch

    def _origin(self, run: TrainingRun, previous: TrainingRun) -> Position | None:
        loaded = self._checkpoint_among(run.loaded)
        if run.progress.numbered and previous.progress.numbered:
            # A script may number its steps anew in each attempt, or save before it calls step().
            renumbered = loaded is not None and loaded.step > run.progress.first
            return loaded if renumbered else self._holder_of(run.progress.first - 1)
        if loaded:
            return loaded
        unsure = any(it.loaded and it.loaded.and_more for it in run.progress.attempts)
        alike = self._begun_with.get(frozenset(run.loaded)) if run.loaded else self._runs[0]
        if alike and previous.cut_short and self._loads_are_seen and not unsure:
            return alike.beginning
        return _left_behind(previous)

    def _checkpoint_among(self, keys: set[str]) -> Position | None:
        """A key that begins with "f" is of a file's contents, and one with "p" only of its path."""
        known = [key for key in keys if key in self._saved]
        exact = [key for key in known if key.startswith("f")]
        found = (self._saved[key] for key in exact or known)
        return max(found, key=lambda it: (it.run.index, it.step), default=None)

    def _holder_of(self, step: int) -> Position | None:
        """Return the latest run that reached this step.

        The last steps before a checkpoint may have gone unrecorded, so the furthest run will do.
        """
        begun = []
        for run in takewhile(lambda run: run.progress.numbered, reversed(self._runs)):
            if run.progress.first - 1 <= step:
                begun.append(run)
                if step <= run.progress.last:
                    break  # or a long chain of launches would take quadratic time
        furthest = max(begun, key=lambda run: min(step, run.progress.last), default=None)
        return Position(furthest, step) if furthest else None
