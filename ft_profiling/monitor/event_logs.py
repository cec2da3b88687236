"""Saves, loads and side work, joined so that a journal grows slowly at any rate of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ft_profiling.analysis.thresholds import SAME_KIND_OF_FILE
from ft_profiling.journal.records import LoadRecord, SaveRecord, SideWorkRecord
from ft_profiling.monitor.probed_process import Event
from ft_profiling.recording.step_log import TokenBucket
from ft_profiling.worker import contents, slot

_MOST_SAVED_KEYS, _MOST_LOADED_KEYS = 6, 24
_MOST_GONE, _MOST_VACATED = 4, 16
_MOST_NAMES = 20
_JOINED_S = 1e-3
_WHOLE = (slot.SAVED, slot.SAVED_FOR_TORCH)
_OF_NO_STEP = (slot.BLOCKED_BY_SAVE, slot.GONE, slot.VACATED)


class SaveLog:
    """When they come too fast, several saves become one that is as long as they were together.

    It stands for the latest checkpoint among them.
    """

    def __init__(self, by_lead: bool) -> None:
        self._by_lead = by_lead
        self._bucket = TokenBucket(300, 120.0)
        self._blocked: float | None = None
        self._since = self._until = self._latest = float("-inf")
        self._held_back = False
        self._step: int | None = None
        self._files: list[Event] = []  # the saves made at that step
        self._ranks: set[int] = set()  # that made them
        self._gone: list[str] = []
        self._vacated: list[str] = []
        self.last_whole: SaveRecord | None = None

    def would_displace(self, save: Event, step: int | None) -> bool:
        """A save that is cut must not hide one of the same step that is whole."""
        if not self._files or save.kind in _OF_NO_STEP:
            return False
        one_is_cut = (save.kind == slot.SAVE_CUT) != (self._files[-1].kind == slot.SAVE_CUT)
        return step != self._step or one_is_cut

    def add(self, save: Event, step: int | None, rank: int) -> None:
        if save.kind in (*_WHOLE, slot.VACATED):
            self._vacated = [it for it in self._vacated[1 - _MOST_VACATED :] if it != save.path]
        if save.kind == slot.VACATED:
            self._vacated.append(save.path)
        if self._blocked is None:
            self._since, self._held_back = save.start, False
        self._blocked = (self._blocked or 0.0) + max(0.0, save.end - max(save.start, self._until))
        self._latest = max(self._latest, save.end)
        if save.end > save.start:  # not one in the background, which may end during a wait for it
            self._until = max(self._until, save.end)
        self._gone = [path for path in self._gone[1 - _MOST_GONE :] if path != save.path]
        if save.kind == slot.GONE:
            self._gone.append(save.path)
        if save.kind in _OF_NO_STEP:
            return
        if step != self._step:
            if save.kind not in _WHOLE and self._completed:
                return
            self._step, self._files, self._ranks = step, [], set()
        self._ranks.add(rank)
        earlier = (it for it in self._files[-100:] if not _is_made_good(it, save))
        self._files = [*earlier, save]

    @property
    def _completed(self) -> bool:
        kinds = {save.kind for save in self._files}
        return slot.SAVE_CUT not in kinds and not kinds.isdisjoint(_WHOLE)

    def take(self, everything: bool) -> SaveRecord | None:
        if self._blocked is None or not (everything or self._bucket.has_room(self._latest)):
            self._held_back = True
            return None
        self._bucket.spend(self._latest)
        end = self._until if self._blocked else self._latest
        start = round(end - self._blocked, 6)
        record = SaveRecord(round(end, 6), start, self._by_lead, self._completed)
        record.step, record.gone = self._step, self._gone
        record.vacated, self._vacated = self._vacated, []
        record.ranks, self._ranks = [] if self._by_lead else sorted(self._ranks), set()
        if self._held_back and self._since < start - _JOINED_S:
            record.since = round(self._since, 3)
        cut = [save for save in self._files if save.kind == slot.SAVE_CUT]
        full = [save for save in self._files if save.holds == contents.BOTH]
        if named := _to_name(cut or full or self._files):
            record.path, record.guessed = named.path or None, named.guessed
            record.spare, record.parts = named.spare or None, list(named.parts)
            record.networks = max(1, named.networks)
            self.last_whole = record if record.completed else None
        if not cut:
            largest_first = sorted(self._files, key=lambda it: (it.size, it.end), reverse=True)
            keys = dict.fromkeys(key for save in largest_first for key in save.keys)
            record.keys = list(keys)[:_MOST_SAVED_KEYS]
            record.size = largest_first[0].size if largest_first else 0
            record.with_optimizer, record.weights = bool(full), _weights_alone(self._files)
            record.diverged = any(save.diverged for save in full or self._files)
            record.for_torch = any(save.kind == slot.SAVED_FOR_TORCH for save in self._files)
        self._blocked, self._step, self._files, self._gone = None, None, [], []
        return record


def _is_made_good(earlier: Event, by: Event) -> bool:
    return earlier.kind == slot.SAVE_CUT and by.kind in _WHOLE and earlier.path == by.path != ""


def _to_name(saves: list[Event]) -> Event | None:
    """The last of the largest: a copy for early stopping comes before the checkpoint."""
    least = SAME_KIND_OF_FILE * max((save.size for save in saves), default=0)
    largest = (save for save in reversed(saves) if save.size >= least)
    return max(largest, key=lambda save: bool(save.path), default=None)


def _weights_alone(saves: list[Event]) -> str | None:
    """Such as the best so far, and not a part of a checkpoint."""
    alone = [save for save in saves if save.holds == contents.WEIGHTS and not save.diverged]
    return alone[-1].path or None if alone and not any(save.parts for save in saves) else None


def load_record(loads: list[Event]) -> LoadRecord:
    """A data set may be read with torch.load too, but a checkpoint is likely to be larger."""
    largest_first = sorted(loads, key=lambda load: -load.size)
    keys = list(dict.fromkeys(key for load in largest_first for key in load.keys))
    more = len(keys) > _MOST_LOADED_KEYS or not all(load.keys for load in loads)
    named = (load for load in largest_first if load.keys and load.path)
    fullest = max(named, key=lambda load: load.holds == contents.BOTH, default=None)
    path, before = (fullest.path, fullest.spare or None) if fullest else (None, None)
    whole = any(load.holds == contents.BOTH for load in loads)
    return LoadRecord(round(max(loads).end, 6), keys[:_MOST_LOADED_KEYS], more, path, before, whole)


@dataclass
class _Stretch:
    since: float
    end: float
    seconds: float
    ranks: set[int] = field(default_factory=set)


class SideWorkLog:
    """One record for each name and step, or for several steps when they come too fast."""

    def __init__(self) -> None:
        self._bucket = TokenBucket(300, 90.0)
        self._in_this_step: dict[tuple[str, int], Event] = {}
        self._unwritten: dict[str, _Stretch] = {}

    @property
    def pending(self) -> bool:
        return bool(self._in_this_step or self._unwritten)

    def add(self, work: Event, rank: int) -> None:
        """A phase's event holds its sum so far. An evaluation's does not."""
        earlier = self._in_this_step.get((work.text, rank))
        if earlier and work.text in (slot.EVALUATION, slot.EVAL_MODE) and earlier.end <= work.start:
            work = work._replace(start=work.start - (earlier.end - earlier.start))
        if earlier or len(self._in_this_step) < 100 * _MOST_NAMES:
            self._in_this_step[work.text, rank] = work

    def end_step(self, long: bool) -> bool:
        """Whether it had side work. What is in every step counts only in a long one."""
        spans: dict[str, tuple[float, float]] = {}
        for (name, rank), work in self._in_this_step.items():
            has_room = name in self._unwritten or len(self._unwritten) < _MOST_NAMES
            if has_room and (long or work.kind == slot.SIDE_WORK):
                start, end = spans.get(name, (work.start, work.end))
                spans[name] = min(start, work.start), max(end, work.end)
                self._unwritten.setdefault(name, _Stretch(start, end, 0.0)).ranks.add(rank)
        for name, (start, end) in spans.items():
            self._unwritten[name].since = min(start, self._unwritten[name].since)
            self._unwritten[name].end = end
            self._unwritten[name].seconds += end - start
        self._in_this_step.clear()
        return bool(spans)

    def take(self, now: float, everything: bool) -> Iterator[SideWorkRecord]:
        for name in list(self._unwritten):
            if everything or self._bucket.has_room(now):
                self._bucket.spend(now)
                work = self._unwritten.pop(name)
                end, start = round(work.end, 6), round(work.end - work.seconds, 6)
                since = round(work.since, 3) if work.since < start - _JOINED_S else None
                yield SideWorkRecord(end, start, name, sorted(work.ranks), since)
