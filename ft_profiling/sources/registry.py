"""Hands each file behind a user's paths to the reader that recognises its content."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ft_profiling.journal import SUFFIX
from ft_profiling.journal.reader import is_journal
from ft_profiling.journal.scan import find_journals
from ft_profiling.model.errors import InputError
from ft_profiling.sources.dumps.files import find_dumps, rank_in
from ft_profiling.sources.dumps.reader import DumpReader
from ft_profiling.sources.files import open_input
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.journals import JournalReader
from ft_profiling.sources.kernel_logs import KernelLogReader
from ft_profiling.sources.kubernetes.reader import KubernetesReader
from ft_profiling.sources.logs.folders import find_logs
from ft_profiling.sources.logs.reader import LogReader
from ft_profiling.sources.reader import Collected, Reader
from ft_profiling.sources.sacct import SacctReader
from ft_profiling.sources.verdicts import merge_logs

# They finish in this order, so that each finds the histories that it adds to.
READERS: tuple[Callable[[], Reader], ...] = (
    JournalReader,
    LogReader,
    KubernetesReader,  # before the kernel logs, which are of the machines that it names
    DumpReader,
    KernelLogReader,
    SacctReader,
)

_MANY_FILES = 32
_LONGEST_HEADER = 1 << 16


class _Entry(NamedTuple):
    path: Path | None  # None is standard input
    folder: Path | None = None  # where we found it, if the user did not name it
    as_a_journal: bool = False


def read_paths(
    paths: Sequence[str | os.PathLike[str]],
    progress: bool,
    collected: Collected | None = None,
    follower: Follower | None = None,
) -> Collected:
    """Read the files, and add them to what was `collected` before.

    Journals that come with no other evidence are left to the `follower`, if there is one.
    """
    readers, collected = [make() for make in READERS], collected or Collected()

    def read(some: list[_Entry]) -> set[Path | None]:
        with progress_bar(some, "files", progress) as counted:
            return {e.folder for e in counted if _read(e, readers, collected, len(entries) == 1)}

    try:
        entries = [entry for path in dict.fromkeys(paths) for entry in _entries_at(path)]
        journals = {e: e.path for e in entries if follower and e.path and _is_as_written(e.path)}
        fruitful = read([entry for entry in entries if entry not in journals])
        if follower and journals and not fruitful:
            _follow(follower, list(journals.values()), collected, progress)
            fruitful = {entry.folder for entry in journals}
        else:
            fruitful |= read(list(journals))
    except OSError as error:
        raise InputError(f"{error.filename or paths[0]}: {error.strerror or error}") from None
    for folder in (Path(path) for path in paths if path != "-"):
        if folder not in fruitful and folder.is_dir():
            raise InputError(f"{folder}: no journal (*{SUFFIX}) and no log in this folder")
    for reader in readers:
        reader.finish(collected)
        if isinstance(reader, LogReader):
            merge_logs(collected)
    if not collected.nodes and collected.warnings:
        raise InputError(collected.warnings[0])
    return collected


def _is_as_written(path: Path) -> bool:
    if not (path.name.endswith(SUFFIX) and path.is_file()):
        return False
    with path.open("rb") as file:
        header = file.readline(_LONGEST_HEADER)
    return header.endswith(b"\n") and is_journal(header)


def _follow(follower: Follower, journals: list[Path], collected: Collected, progress: bool) -> None:
    with progress_bar(journals, "B", progress) as bar:
        if isinstance(bar, list):
            collected.followed = follower.jobs(journals)
        else:
            bar.unit_scale = True
            bar.reset(sum(path.stat().st_size for path in journals))
            collected.followed = follower.jobs(journals, bar.update)
    collected.nodes += follower.nodes
    collected.profile_folders += dict.fromkeys(path.parent for path in journals)


def _entries_at(given: str | os.PathLike[str]) -> list[_Entry]:
    path = None if given == "-" else Path(given)
    if path is None or not path.is_dir():
        return [_Entry(path)]
    os.scandir(path).close()  # or an unreadable folder would pass for an empty one
    journals = [_Entry(journal, path, True) for journal in find_journals(path, copies=True)]
    return journals + [_Entry(log, path) for log in inputs_in(path)]


def inputs_in(folder: Path) -> list[Path]:
    """Return the files other than journals that are read from a folder."""
    return list(dict.fromkeys([*_logs_in(folder), *find_dumps(folder)]))


def _logs_in(folder: Path) -> list[Path]:
    """Return the logs that are read from a folder. Those beside a journal are not."""
    for path in find_journals(folder, copies=True):
        with open_input(path, lambda warning: None) as file:
            if is_journal(file.beginning):
                return []
    return find_logs(folder)


def _read(entry: _Entry, readers: list[Reader], collected: Collected, alone: bool) -> bool:
    """Return whether it was read."""
    path, folder, as_a_journal = entry
    with open_input(path, collected.warn) as file:
        if path and as_a_journal and not _has_a_whole_header(file.beginning):
            if path.parent == folder:
                collected.warn(f"Skipped {path.name}: not a journal, or cut within its first line.")
            return False
        if path and not file.beginning and rank_in(path.name) is not None and not alone:
            collected.warn(f"Skipped {path.name}: empty.")  # its rank died as it began to dump
            return False
        # A log can begin with anything, so its reader is asked last.
        in_turn = sorted(readers, key=lambda reader: isinstance(reader, LogReader))
        next(it for it in in_turn if it.recognises(file.beginning)).read(file, collected)
        return True


def _has_a_whole_header(beginning: bytes) -> bool:
    return is_journal(beginning) and (b"\n" in beginning or beginning.endswith(b"}"))


def is_evidence(path: Path) -> bool:
    """Say whether a file adds to jobs, as sacct's output does, and holds none of its own."""
    with open_input(path, lambda warning: None) as file:
        readers = [make() for make in READERS if make not in (JournalReader, LogReader)]
        return any(reader.recognises(file.beginning) for reader in readers)


def progress_bar(
    entries: list[Any], unit: str, wanted: bool
) -> contextlib.AbstractContextManager[Any]:
    if wanted and len(entries) >= _MANY_FILES and sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        return tqdm(entries, desc="Reading", unit=f" {unit}", leave=False)
    return contextlib.nullcontext(entries)
