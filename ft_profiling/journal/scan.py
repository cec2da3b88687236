"""Finds the files in a folder, and which of them are named like journals."""

import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ft_profiling.journal import SUFFIX

COPY_SUFFIXES = (SUFFIX, f"{SUFFIX}.gz")


def find_journals(folder: str | os.PathLike[str], copies: bool = False) -> list[Path]:
    """Return them sorted; none if the folder is missing or unreadable.

    `copies` adds those that no agent writes to: gzipped ones, and those one folder down.
    """
    files = files_below(folder, depth=int(copies), links=True)
    return [Path(file) for file in files if file.name.endswith(COPY_SUFFIXES if copies else SUFFIX)]


def files_below(
    folder: str | os.PathLike[str],
    depth: int,
    links: bool = False,
    enters: Callable[[str], bool] = lambda folder: True,
    failed: Callable[[str, OSError], None] = lambda path, error: None,
) -> Iterator[os.DirEntry[str]]:
    """Yield them by name, without what is hidden. `links` follows those to folders."""
    try:
        if not enters(os.fspath(folder)):
            return
        with os.scandir(folder) as listing:
            entries = sorted((e for e in listing if e.name[0] != "."), key=lambda e: e.name)
    except OSError as error:
        failed(os.fspath(folder), error)
        return
    for entry in entries:
        try:
            is_file = entry.is_file()  # opening a pipe would block
            is_folder = not is_file and entry.is_dir(follow_symlinks=links)
        except OSError as error:  # whoever opens it learns what is wrong
            is_file, is_folder = error.errno != errno.ELOOP, False
        if is_file:
            yield entry
        elif is_folder and depth:
            yield from files_below(entry, depth - 1, links, enters, failed)
