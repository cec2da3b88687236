"""Finds the journals in a profile folder."""

import errno
import os
from pathlib import Path

from ft_profiling.journal import SUFFIX

COPY_SUFFIXES = (SUFFIX, f"{SUFFIX}.gz")


def find_journals(folder: Path, copies: bool = False) -> list[Path]:
    """Return the files named like journals, sorted; none if the folder is missing or unreadable.

    `copies` adds those that no agent writes to: gzipped ones, and those one folder down.
    """
    return [Path(entry) for entry in journal_entries(folder, copies)]


def journal_entries(
    folder: str | os.PathLike[str], copies: bool, depth: int = 1
) -> list[os.DirEntry[str]]:
    """As `find_journals`, without the cost of a Path for each of many thousands."""
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        return []
    found = []
    for entry in entries:
        if entry.name.endswith(COPY_SUFFIXES if copies else SUFFIX) and _is_file(entry):
            found.append(entry)
        elif copies and depth and _is_folder(entry):
            found += journal_entries(entry, copies, depth - 1)
    return found


def _is_file(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_file()  # opening a pipe would block
    except OSError as error:
        return error.errno != errno.ELOOP  # whoever opens it learns what is wrong


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False
