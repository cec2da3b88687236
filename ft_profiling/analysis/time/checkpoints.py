"""The checkpoints that an attempt saved and loaded, from all its nodes' records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ft_profiling.analysis.thresholds import SAME_KIND_OF_FILE
from ft_profiling.analysis.timeline.progress import StepProgress
from ft_profiling.model.history import Attempt

# Each rank may have files of its own. Those of the lowest ranks are enough to know them again.
_MOST_NODES_WITH_KEYS = 8


@dataclass
class Checkpoints:
    sizes: dict[int, int] = field(default_factory=dict)  # of the largest file, by each whole one
    saved: dict[str, int] = field(default_factory=dict)  # the step, by the keys of its files
    loaded: set[str] = field(default_factory=set)
    loaded_more: bool = False  # than the keys identify
    loads_are_seen: bool = False  # one of them cannot be loaded without a record of that
    joined: bool = False  # some records stand for several saves
    saved_at: dict[int, float] = field(default_factory=dict)  # when each became whole
    paths: dict[int, str] = field(default_factory=dict)
    cut: dict[int, str | None] = field(default_factory=dict)  # the paths of saves that never ended
    all_shown: bool = False  # having none means that none was made

    @property
    def last_saved_at(self) -> float | None:
        return max(self.saved_at.values(), default=None)

    def then(self, later: "Checkpoints") -> "Checkpoints":
        return Checkpoints(
            self.sizes | later.sizes,
            self.saved | later.saved,
            later.loaded,
            later.loaded_more,
            self.loads_are_seen or later.loads_are_seen,
            self.joined or later.joined,
            self.saved_at | later.saved_at,
            self.paths | later.paths,
            self.cut | later.cut,
            self.all_shown and later.all_shown,
        )


def checkpoints_of(progress: StepProgress, source: str, attempts: Sequence[Attempt]) -> Checkpoints:
    """`source` is what counted the steps of `progress`."""
    found = Checkpoints(all_shown=any(attempt.saves_are_shown for attempt in attempts))
    naming = _lowest(a for a in attempts if any(save.keys for save in a.saves))
    # The lowest node comes last, so that its path is the one that stays.
    for attempt in sorted(attempts, key=lambda a: -(a.group_rank or 0)):
        counts_alike = attempt.steps is not None and attempt.steps.source == source
        for save in attempt.saves:
            if save.step is not None and counts_alike:
                step = min(save.step, progress.last)
            else:
                early = save.end <= progress.times[0]
                step = progress.first - 1 if early else progress.step_at(save.end)
            if save.completed:
                found.sizes[step] = max(save.size, found.sizes.get(step, 0))
                found.saved_at[step] = max(save.end, found.saved_at.get(step, save.end))
                if save.path and save.size >= SAME_KIND_OF_FILE * found.sizes[step]:
                    found.paths[step] = save.path
            elif save.step is not None and not save.keys:
                found.cut[step] = save.path or found.cut.get(step)
            if attempt in naming:
                found.saved.update(
                    {key: max(step, found.saved.get(key, step)) for key in save.keys}
                )
            found.loads_are_seen |= save.for_torch
            found.joined |= bool(save.since)
    whole = (step for step in found.sizes if step >= progress.first and step not in found.cut)
    found.sizes = {step: found.sizes[step] for step in whole}
    loads = filter(None, (a.loaded for a in _lowest(a for a in attempts if a.loaded)))
    found.loaded = {key for load in loads for key in load.keys}
    found.loaded_more = any(a.loaded.and_more for a in attempts if a.loaded)
    return found


def _lowest(attempts: Iterable[Attempt]) -> set[Attempt]:
    return set(sorted(attempts, key=lambda a: a.group_rank or 0)[:_MOST_NODES_WITH_KEYS])
