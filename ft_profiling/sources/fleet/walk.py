"""Finds the journals and logs below folders, at any depth."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ft_profiling.journal import PULSE_SUFFIX
from ft_profiling.journal.scan import COPY_SUFFIXES, files_below, find_journals
from ft_profiling.model.errors import InputError
from ft_profiling.sources.logs.folders import is_named_like_a_log

_WANTED = (*COPY_SUFFIXES, PULSE_SUFFIX)
_DEEPEST = 500


class Stamp(NamedTuple):
    """It changes whenever its file does. Nobody can set the time of change back."""

    size: int
    written_ns: int
    changed_ns: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Found(NamedTuple):
    files: dict[str, Stamp]
    named: list[str]  # those of them that the user named
    streams: list[str]  # pipes and standard input, which can be read only once


def walk(paths: Iterable[str], warn: Callable[[str], None]) -> Found:
    """A path that cannot be read is an error. Something below it is only a warning."""
    found, seen = Found({}, [], []), set[tuple[int, int]]()
    for path in dict.fromkeys(paths):
        try:
            status = None if path == "-" else os.stat(path)
            if status and stat.S_ISDIR(status.st_mode):
                os.scandir(path).close()
                found.files.update(_below(path, seen, warn))
            elif status and stat.S_ISREG(status.st_mode):
                if _is_new(status, seen):
                    found.files[path] = Stamp.of(status)
                    found.named.append(path)
                    found.files.update(_pulse_of(path))
            else:
                found.streams.append(path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
    return found


def pulse_beside(journal: str) -> str:
    return os.path.splitext(journal)[0] + PULSE_SUFFIX


def _pulse_of(journal: str) -> dict[str, Stamp]:
    try:
        return {pulse_beside(journal): Stamp.of(os.stat(pulse_beside(journal)))}
    except OSError:
        return {}


def _below(
    root: str, seen: set[tuple[int, int]], warn: Callable[[str], None]
) -> Iterator[tuple[str, Stamp]]:
    def enters(folder: str) -> bool:
        above, name = os.path.split(folder)
        of_a_job = (
            name == "captures" and folder != root and find_journals(above)
        )  # stacks read like logs
        return not of_a_job and _is_new(os.stat(folder), seen)

    def failed(path: str, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # as a pulse, when its agent ends
            warn(f"Skipped {path}: {error.strerror}.")

    for entry in files_below(root, _DEEPEST, True, enters, failed):
        try:
            wanted = entry.name.endswith(_WANTED) or is_named_like_a_log(entry.name)
            if wanted and _is_new(status := entry.stat(), seen):
                yield entry.path, Stamp.of(status)
        except OSError as error:
            failed(entry.path, error)


def _is_new(status: os.stat_result, seen: set[tuple[int, int]]) -> bool:
    """Links and overlapping paths lead to one file twice."""
    identity = status.st_dev, status.st_ino
    new = identity not in seen or not status.st_ino
    seen.add(identity)
    return new
