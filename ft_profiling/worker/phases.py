"""The named stretches of a worker's time: parts of initialization, saves, loads and side work."""

from __future__ import annotations

import os
from time import monotonic

from ft_profiling.worker import latest_saves, slot, tracebacks
from ft_profiling.worker.predecessor import predecessor_of
from ft_profiling.worker.progress import TRIAL_STEPS, Progress
from ft_profiling.worker.saved_files import DAMAGED, SavedFiles, key_of

SAVE, LOAD = "checkpoint_save", "checkpoint_load"
_MOST_PARTS = 200
_MOST_NAMES = 1000
_PLAIN_NAME, _LONGEST_NAME = 20, 100  # characters
_USUAL_WORTH_TELLING_S = 0.5

_open: list[OpenPhase] = []
last_left_at = 0.0
_shown: dict[str, str] = {}
# For each name: the last step that had it, whether the one before did too, and its seconds there.
_uses: dict[str, tuple[int, bool, float]] = {}


def present() -> str | None:
    return next((phase.name for phase in _open[-1:]), None)


def innermost(progress: Progress, *names: str) -> OpenPhase | None:
    found = (it for it in reversed(_open) if it.name in names and it.progress is progress)
    return next(found, None)


def enter(progress: Progress, name: str) -> OpenPhase | None:
    """None if the phase does not count."""
    if not progress.trains_here or (name in (SAVE, LOAD) and innermost(progress, name)):
        return None
    return OpenPhase(progress, name if len(name) <= _PLAIN_NAME else _as_shown(name))


def _as_shown(name: str) -> str:
    """Looking through the variables for secrets takes too long to be done in every step."""
    if name not in _shown:
        if len(_shown) >= _MOST_NAMES:
            _shown.clear()
        _shown[name] = tracebacks.to_pass_on(name)[:_LONGEST_NAME]
    return _shown[name]


def begin_part(progress: Progress, name: str, start: float) -> int:
    """Returns the number of this part of initialization, or 0 if it is none."""
    cells = progress.cells
    if progress.count > TRIAL_STEPS or cells[slot.PARTS] >= _MOST_PARTS:
        return 0
    cells[slot.PARTS] = part = int(cells[slot.PARTS]) + 1
    progress.note({"part": part, "name": name, "start": start})
    return part


class OpenPhase:
    """A save or a load also gathers the files that it touches."""

    files: SavedFiles | None = None
    outcome = slot.SAVED
    in_background = False  # it is whole only later, whatever files it writes now

    def __init__(self, progress: Progress, name: str) -> None:
        self.progress, self.name, self._start = progress, name, monotonic()
        self._count, self._part = progress.count, begin_part(progress, name, self._start)
        cells = progress.cells
        if name == SAVE:
            latest_saves.before_a_save(progress)
            cells[slot.SAVING_SINCE], self._number = self._start, progress.number
            progress.name_checkpoint("")
        _open.append(self)
        progress.show_phase(name, self._start)

    def add_file(self, file: SavedFiles) -> None:
        self.files = self.files or SavedFiles()
        self.files.add(file)

    def end_with(self, file: SavedFiles, outcome: int) -> None:
        """What is left of the save is only a wait, as for the other ranks."""
        self.outcome, self.progress.cells[slot.SAVING_SINCE] = slot.BLOCKED_BY_SAVE, 0
        latest_saves.tell(self.progress, outcome, 0.0, self._number, file)

    def leave(self, completed: bool) -> None:
        global last_left_at
        progress = self.progress
        last_left_at = now = monotonic()
        _open.remove(self)
        if _open and _open[-1].progress is progress:
            progress.show_phase(_open[-1].name, _open[-1]._start)
        else:
            progress.show_phase("", 0.0)
        if self._part:
            progress.note({"part": self._part, "end": now})
        # What goes on while steps complete, such as a phase around the loop, holds up no step.
        start = self._start if progress.count == self._count else now
        if self.name == SAVE:
            self._tell_save(start, completed)
        elif self.name == LOAD and self._count <= TRIAL_STEPS:
            self._tell_load(start, now, completed)
        elif start < now:
            _tell_side_work(progress, self.name, now - start, now)

    def _tell_load(self, start: float, end: float, completed: bool) -> None:
        files = self.files or SavedFiles()
        if completed:
            self.progress.name_checkpoint(files.path if files.holds else "")
            self.progress.event(slot.LOADED, start, end, 0, files.size, files.keys, files.holds)
        elif files.path and os.access(files.path, os.F_OK):
            self.progress.share()
            self.progress.tell_of_path(slot.SPARE, predecessor_of(files.path))
            self.progress.name_checkpoint(files.path)
            self.progress.event(slot.LOADED, start, end, 0, 0, key_of(DAMAGED, files.path))

    def _tell_save(self, start: float, completed: bool) -> None:
        progress, files = self.progress, self.files or SavedFiles()
        if completed or self.outcome == slot.BLOCKED_BY_SAVE:
            latest_saves.tell(progress, self.outcome, start, self._number, files)
        else:  # about the file that it was writing
            progress.event(slot.SAVE_CUT, start, monotonic(), self._number)
        progress.cells[slot.SAVING_SINCE] = 0


def _tell_side_work(progress: Progress, name: str, seconds: float, end: float) -> None:
    """Each event holds the step's sum so far, so that the agent needs only the last."""
    key, count = name.rstrip("0123456789"), progress.count
    last, usual, earlier = _uses.get(key, (-2, False, 0.0))
    if last == count:
        seconds += earlier
    else:
        usual = last == count - 1
    if len(_uses) >= _MOST_NAMES:
        _uses.clear()
    _uses[key] = count, usual, seconds
    if progress.source and (not usual or seconds >= _USUAL_WORTH_TELLING_S):
        kind = slot.USUAL_SIDE_WORK if usual else slot.SIDE_WORK
        progress.event(kind, end - seconds, end, 0, 0, name)
