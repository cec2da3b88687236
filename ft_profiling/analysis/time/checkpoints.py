"""The checkpoints that an attempt saved and loaded, from all its nodes' records."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ft_profiling.analysis.thresholds import SAME_KIND_OF_FILE
from ft_profiling.analysis.timeline.progress import StepProgress
from ft_profiling.model.history import Attempt, Save
from ft_profiling.model.report import Checkpoint
from ft_profiling.worker.saved_files import DAMAGED, key_of

# Each rank may have files of its own. Those of the lowest ranks are enough to know them again.
_MOST_NODES_WITH_KEYS = 8
_MOST_SHARDS = 2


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
    with_optimizer: set[int] = field(default_factory=set)
    gone: set[str] = field(default_factory=set)  # paths at which nothing was left
    guessed: set[int] = field(default_factory=set)
    spares: dict[int, str] = field(default_factory=dict)  # the paths of second whole copies
    pieces: dict[int, int] = field(default_factory=dict)  # one for each network of each rank
    diverged: set[int] = field(default_factory=set)  # their weights are NaN
    shards: dict[int, list[str]] = field(default_factory=dict)  # the paths of the first few
    vacated: set[str] = field(default_factory=set)  # paths that were renamed or deleted later
    begun: dict[int, str] = field(default_factory=dict)  # the paths of saves in the background
    weights: dict[int, str] = field(default_factory=dict)  # the paths of weights saved alone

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
            self.with_optimizer | later.with_optimizer,
            self.gone.difference(later.paths.values()) | later.gone,
            self.guessed | later.guessed,
            self.spares | later.spares,
            dict(Counter(self.pieces) + Counter(later.pieces)),
            self.diverged | later.diverged,
            self.shards | later.shards,
            self.vacated.difference(later.paths.values()) | later.vacated,
            self.begun | later.begun,
            self.weights | later.weights,
        )

    def _damaged(self, cut_later: Iterable[str]) -> set[str]:
        """A save that was cut short destroyed what lay at its path, and what that was a part of."""
        cut = {*cut_later, *filter(None, self.cut.values())}
        overwritten = set()
        for path in cut - self.vacated:
            step = self.saved.get(key_of("p", path))
            if step is None or step in self.spares or path in self.written_at(step):
                continue
            if (whole := self.paths.get(step)) and path.startswith(f"{whole}/"):
                overwritten.add(whole)
        return cut | overwritten

    def unusable(self, later: Iterable[str] = ()) -> set[str]:
        """The damaged paths, the vacated ones, and those at which NaN was saved last."""
        written = ((step, path) for step in self.paths for path in self.written_at(step))
        latest = {path: step for step, path in sorted([*written, *self.spares.items()])}
        diverged = (path for path, step in latest.items() if step in self.diverged)
        return self._damaged(later).union(diverged, self.vacated)

    def written_at(self, step: int) -> list[str]:
        return self.shards.get(step) or ([self.paths[step]] if step in self.paths else [])

    def files_of(self, step: int, certain: bool) -> list[str]:
        """Where its folder may hold other steps too, or either of two files may be needed."""
        if step in self.shards:
            shared = Counter(self.paths.values())[self.paths[step]] > 1 or len(self.paths) == 1
            return self.shards[step] if shared else []
        both = {self.paths.get(step, ""), self.spares.get(step, "")} - self.gone - self.unusable()
        return sorted(both) if len(both - {""}) == 2 and not certain else []

    def usable(self, steps: Iterable[int], damaged: set[str]) -> Iterator[int]:
        """The latest first. Scripts delete their oldest first, so none precedes a deleted one."""
        for step in sorted(set(steps) - self.diverged, reverse=True):
            if (path := self.path_of(step, damaged)) in self.vacated:
                return
            if damaged.isdisjoint([path, *self.shards.get(step, ())]):
                yield step

    @property
    def has_deleted(self) -> bool:
        return not self.vacated.isdisjoint(self.paths.values())

    def path_of(self, step: int, damaged: set[str]) -> str | None:
        path = self.paths.get(step)
        return self.spares.get(step, path) if path in damaged or path in self.gone else path


def checkpoints_of(progress: StepProgress, source: str, attempts: Sequence[Attempt]) -> Checkpoints:
    """`source` is what counted the steps of `progress`."""
    found = Checkpoints(all_shown=any(attempt.saves_are_shown for attempt in attempts))
    naming = _lowest(a for a in attempts if any(save.keys for save in a.saves))
    made: dict[int, list[list[Save]]] = defaultdict(list)  # by step, and by who wrote them
    for attempt in sorted(attempts, key=lambda a: a.group_rank or 0):
        own: dict[tuple[int, bool], list[Save]] = defaultdict(list)
        cut_here: dict[int, str | None] = {}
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
                own[step, not save.by_lead].append(save)
                if save.path and cut_here.get(step) == save.path:  # a second try went well
                    del cut_here[step]
                found.weights |= {step: save.weights} if save.weights else {}
            elif save.step is not None and not save.keys:
                cut_here[step] = cut_here.get(step) or save.path
            elif save.step is not None and save.path:
                found.begun[step] = save.path
            if attempt in naming:
                found.saved.update(
                    {key: max(step, found.saved.get(key, step)) for key in save.keys}
                )
            found.loads_are_seen |= save.for_torch
            found.joined |= bool(save.since)
        for (step, _), saves in sorted(own.items()):
            made[step].append(saves)
        found.cut |= {step: found.cut.get(step) or path for step, path in cut_here.items()}
        found.gone |= _gone_after(attempt.saves)
        found.vacated |= _vacated_after(attempt.saves)
    for step, by_writer in made.items():
        _describe(found, step, by_writer)
    both = found.cut.keys() & found.with_optimizer
    spared = {step for step in both if _only_an_extra_was_cut(found, step)}
    found.guessed |= spared
    spoilt = found.cut.keys() - spared
    whole = (step for step in found.sizes if step >= progress.first and step not in spoilt)
    found.sizes = {step: found.sizes[step] for step in whole}
    loads = filter(None, (a.loaded for a in _lowest(a for a in attempts if a.loaded)))
    found.loaded = {key for load in loads for key in load.keys if not key.startswith(DAMAGED)}
    found.loaded_more = any(a.loaded.and_more for a in attempts if a.loaded)
    return found


def _describe(found: Checkpoints, step: int, by_writer: list[list[Save]]) -> None:
    found.pieces[step] = sum(map(_pieces, by_writer))
    fullest = _fullest_of_each(by_writer)
    if shards := _shards(fullest):
        found.paths[step] = os.path.dirname(shards[0]) if shards[1:] else shards[0]
    if shards[1:]:
        found.shards[step] = shards[:_MOST_SHARDS]
    elif parts := fullest[0][-1].parts:
        found.shards[step] = list(parts)
    if spare := fullest[0][-1].spare:
        found.spares[step] = spare
    if fullest[0][-1].guessed:
        found.guessed.add(step)
    if any(save.with_optimizer for saves in by_writer for save in saves):
        found.with_optimizer.add(step)
    if any(save.diverged for saves in fullest for save in saves):
        found.diverged.add(step)


def _pieces(saves: list[Save]) -> int:
    ranks = {rank for save in saves for rank in save.ranks}
    return (len(ranks) or 1) * max(save.networks for save in _of_the_fullest_kind(saves))


def _only_an_extra_was_cut(found: Checkpoints, step: int) -> bool:
    """Such as a copy as the best, where the step has all that an earlier checkpoint had."""
    cut, files = found.cut[step], found.written_at(step)
    earlier = [it for it in found.with_optimizer - found.cut.keys() if it < step]
    if not (cut and files and earlier):
        return False
    folders = {os.path.dirname(path) for it in earlier for path in found.written_at(it)}
    its_own = {*files, *{os.path.dirname(path) for path in files} - folders}
    has_all = found.pieces[step] >= min(found.pieces[it] for it in earlier)
    return has_all and not any(f"{cut}/".startswith(f"{path}/") for path in its_own)


def last_save_without_steps(attempts: Sequence[Attempt]) -> Checkpoint | None:
    saves = sorted((save for a in attempts for save in a.saves), key=lambda save: save.end)
    whole = [save for save in saves if save.completed]
    if not whole:
        return None
    last = _of_the_fullest_kind(whole)[-1]
    if any(save.path == last.path and not save.completed for save in saves if save.end > last.end):
        return None
    path = None if last.path in _gone_after(saves) else last.path
    return Checkpoint(step=None, path=path, saved_at=round(last.end, 6), certain=not last.guessed)


def _vacated_after(saves: Iterable[Save]) -> set[str]:
    vacated: set[str] = set()
    for save in saves:
        if save.completed:
            vacated -= {save.path, save.spare, *save.parts}
        vacated.update(save.vacated)
    return vacated


def _gone_after(saves: Iterable[Save]) -> set[str]:
    gone: set[str] = set()
    for save in saves:
        gone.discard(save.path or "")
        gone.update(save.gone)
    return gone


def _of_the_fullest_kind(saves: Sequence[Save]) -> list[Save]:
    """Those with an optimizer's state, or else the largest."""
    least = SAME_KIND_OF_FILE * max((save.size for save in saves), default=0)
    full = [save for save in saves if save.with_optimizer]
    return full or [save for save in saves if save.size >= least]


def _fullest_of_each(by_writer: list[list[Save]]) -> list[list[Save]]:
    full = set(map(id, _of_the_fullest_kind([save for saves in by_writer for save in saves])))
    return list(filter(None, ([it for it in saves if id(it) in full] for saves in by_writer)))


def _shards(by_writer: list[list[Save]]) -> list[str]:
    """The first writer's last file, and those of the other writers that lie beside it."""
    named = ([it.path for it in saves if it.path] for saves in by_writer)
    last = dict.fromkeys(paths[-1] for paths in named if paths)
    folder = os.path.dirname(next(iter(last), ""))
    return [path for path in last if os.path.dirname(path) == folder]


def _lowest(attempts: Iterable[Attempt]) -> set[Attempt]:
    return set(sorted(attempts, key=lambda a: a.group_rank or 0)[:_MOST_NODES_WITH_KEYS])
