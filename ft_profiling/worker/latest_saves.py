"""The files that were saved at the latest step: which belong together, and where they went."""

from __future__ import annotations

import os
import sys

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot
from ft_profiling.worker.contents import BOTH, OPTIMIZER
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.saved_files import SavedFiles, path_of, real_path
from ft_profiling.worker.wrapping import wrap_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ft_profiling.worker.wrapping import Wrap

_MOST_FILES, _MOST_PARTS = 16, 4

_latest: SavesOfAStep | None = None


class SavesOfAStep:
    def __init__(self, progress: Progress, number: float) -> None:
        self.progress, self.number, self.pid = progress, number, os.getpid()
        self.saves: dict[SavedFiles, int] = {}  # each with its outcome
        self._kept: list[SavedFiles] = []  # those that were still there after the next step

    def add(self, files: SavedFiles, outcome: int, start: float) -> None:
        """Without steps, the next checkpoint shows only in a kind of file that comes again."""
        kept = (
            (other, its_outcome)
            for other, its_outcome in list(self.saves.items())[-_MOST_FILES:]
            if other.path != files.path and (self.progress.source or not other.holds & files.holds)
        )
        self.saves = dict((*kept, (files, outcome)))
        self._tell(files, outcome, start)

    def renamed(self, old: str, new: str) -> None:
        for files, outcome in list(self.saves.items()):
            if f"{files.path}/".startswith(f"{old}/"):
                self.progress.tell_of_path(slot.VACATED, files.path)
                files.path = new + files.path[len(old) :]
                self._tell(files, outcome, 0.0)

    def copied(self, old: str, new: str) -> None:
        for files, outcome in list(self.saves.items()):
            if files.path == old:
                files.copy = new
                self._tell(files, outcome, 0.0)

    def _tell(self, files: SavedFiles, outcome: int, start: float) -> None:
        whole = self._with_the_rest(files)
        rivals = [other for other in self.saves if other.holds == BOTH and other is not files]
        if rivals and whole.holds == BOTH:
            _choose(whole, [whole, *reversed(rivals)])
        self.progress.saved(outcome, start, self.number, whole)
        self.progress.look_at_saves = self._tell_what_is_gone

    def _with_the_rest(self, files: SavedFiles) -> SavedFiles:
        """Weights or an optimizer's state alone go together with such files beside them."""
        whole = SavedFiles()
        whole.add(files)
        whole.copy = files.copy
        if files.holds in (0, BOTH):
            return whole
        others = [other for other in self.saves if other.holds and other is not files]
        parts = [other for other in others if other.holds != BOTH]
        folder = os.path.dirname(files.path)
        rest = [part for part in parts if folder in (part.path, os.path.dirname(part.path))]
        if all(other.holds == files.holds for other in rest):
            rest += _other_half(files, others)
        for part in rest:
            whole.add(part)
        if rest:
            whole.copy, whole.parts = "", tuple(it.path for it in (*rest, files))[:_MOST_PARTS]
        whole.size = max(part.size for part in (files, *rest))
        whole.path = _common_folder([part.path for part in (files, *rest)]) or whole.path
        if whole.holds == OPTIMIZER and whole.path == files.path:
            # The weights are saved by other means, or by another rank.
            whole.path, whole.parts = folder, (files.path,)
        return whole

    def _tell_what_is_gone(self) -> None:
        """A temporary file is removed once it has been copied or uploaded."""
        self.progress.look_at_saves, self._kept = None, []
        for files in list(self.saves):
            if _may_exist(files.path):
                self._kept.append(files)
            else:
                self.progress.tell_of_path(slot.GONE, self._with_the_rest(files).path)
        if any(files.holds or files.told for files in self._kept) and not self._has_diverged:
            self.progress.look_back = self._tell_what_was_deleted

    @property
    def _has_diverged(self) -> bool:
        return any(files.diverged for files in self.saves)

    def _tell_what_was_deleted(self) -> None:
        """A script that keeps only its last few may delete the one that it has to go back to.

        None deletes its very last, so that has been moved.
        """
        latest = _latest or self
        last = {latest._with_the_rest(files).path for files in latest.saves}
        paths = {files: self._with_the_rest(files).path for files in self._kept}
        deleted = {path for path in set(paths.values()) if not _may_exist(path)}
        self._kept = [files for files, path in paths.items() if path not in deleted]
        for path in deleted:
            moved = path in last and self.progress.is_leaving
            self.progress.tell_of_path(slot.GONE if moved else slot.VACATED, path)


def _choose(whole: SavedFiles, states: list[SavedFiles]) -> None:
    """Of states with an optimizer's, one that holds all the networks, or else one for each.

    A copy that is called the best may be partly of an earlier step, so it comes last.
    """
    largest = max(it.size for it in states)
    states.sort(key=lambda it: (_is_the_best(it), it.size < largest / 2))
    networks = whole.networks.union(*(it.networks for it in states))
    if copies := [it for it in states if it.networks == networks or not it.networks]:
        named, *spares = copies
        whole.spare = spares[0].path if spares else ""
        whole.path, whole.parts = named.path, named.parts
        whole.copy, whole.diverged = named.copy, named.diverged
    else:
        parts = sorted({it.networks: it.path for it in reversed(states)}.values())
        whole.path, whole.parts = _common_folder(parts) or whole.path, tuple(parts[:_MOST_PARTS])
        whole.copy, whole.diverged = "", any(it.diverged for it in states)
    whole.size, whole.networks = largest, networks


def _is_the_best(files: SavedFiles) -> bool:
    return "best" in os.path.basename(files.path).lower()


def _other_half(files: SavedFiles, others: list[SavedFiles]) -> list[SavedFiles]:
    """From another folder, unless it has its partner already."""
    if any(other.holds & files.holds for other in others):
        return []
    return others[-1:]


def _common_folder(paths: list[str]) -> str:
    """Of one path, that itself. Empty if they share only a root or a protocol."""
    shared = paths[0]
    while shared and not all(f"{path}/".startswith(f"{shared}/") for path in paths):
        shared = shared.rpartition("/")[0]
    return "" if shared.endswith(":/") else shared


def _may_exist(path: str) -> bool:
    with catching(OSError, ValueError):
        with catching(FileNotFoundError):
            return "://" in path or bool(os.stat(path))
        return False
    return True


def tell(progress: Progress, outcome: int, start: float, number: float, files: SavedFiles) -> None:
    """Renames and copies are wrapped only in a process that has saved."""
    global _latest
    if not files.path:
        progress.saved(outcome, start, number, files)
        return
    if (latest := _latest) is None:
        _follow_files()
    if latest is None or (latest.progress, latest.number) != (progress, number):
        latest = _latest = SavesOfAStep(progress, number)
    latest.add(files, outcome, start)


def at_this_step(progress: Progress) -> bool:
    return bool(progress.source) and _latest is not None and _latest.number == progress.number


def before_a_save(progress: Progress) -> None:
    if _latest and _latest.number != progress.number:
        progress.check_saves()


def _follow_files() -> None:
    names = "rename", "replace"
    renaming = _following(SavesOfAStep.renamed)
    wrap_functions(os, dict.fromkeys(names, renaming), exported_by=["posix"])
    os.supports_dir_fd.add(os.rename)
    if pathlib := sys.modules.get("pathlib"):  # in Python 3.10 it keeps the originals
        wrap_functions(pathlib, {f"_NormalAccessor.{name}": renaming for name in names})
    if shutil := sys.modules.get("shutil"):  # its other ways to copy call this one
        wrap_functions(shutil, {"copyfile": _following(SavesOfAStep.copied)})


def _following(note: Callable[[SavesOfAStep, str, str], None]) -> Wrap:
    def wrap(function: Any) -> Any:
        def from_to(*args: Any, **kwargs: Any) -> Any:
            latest, by_descriptor = _latest, kwargs.keys() - {"follow_symlinks"}
            if latest is None or os.getpid() != latest.pid or by_descriptor or len(args) != 2:
                return function(*args, **kwargs)
            old = path_of(args[0]) or ""
            name = os.path.basename(old.rstrip("/"))
            saved = any(name in files.path.split("/") for files in latest.saves)
            old = real_path(old) if saved else ""
            result = function(*args, **kwargs)
            if old:
                note(latest, old, real_path(path_of(args[1]) or ""))
            return result

        return from_to

    return wrap
