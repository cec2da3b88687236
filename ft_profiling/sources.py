"""The files behind the paths that a user names, each read as what its content shows it to be."""

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple, cast

from ft_profiling.errors import InputError
from ft_profiling.history import NodeHistory
from ft_profiling.journal import SUFFIX
from ft_profiling.journal.reader import is_journal, read_journal, read_stream
from ft_profiling.logs.collection import Logs
from ft_profiling.logs.stream import Opened, as_utf8

STDIN = "-"
_MANY_FILES = 32
_MOST_WARNINGS = 100


class _File(NamedTuple):
    path: Path | None  # None is standard input
    folder: Path | None = None  # where we found it, if the user did not name it

    @property
    def name(self) -> str:
        return "standard input" if self.path is None else str(self.path)


class Sources:
    def __init__(self) -> None:
        self.warnings: list[str] = []
        self.folders: list[Path] = []  # those that hold the journals
        self.logs = Logs(self._warn)
        self._nodes: list[NodeHistory] = []
        self._useless: list[str] = []
        self._without_journals: dict[Path, None] = {}

    def read(self, paths: Sequence[str | os.PathLike[str]], progress: bool) -> list[NodeHistory]:
        try:
            files = [file for path in dict.fromkeys(paths) for file in self._files_at(path)]
            with _progress_bar(files, progress) as counted:
                for file in counted:
                    self._read(file)
        except OSError as error:
            raise InputError(f"{error.filename or paths[0]}: {error.strerror or error}") from None
        for folder in self._without_journals:
            raise InputError(
                f"{folder}: no journal (*{SUFFIX}) in this folder; logs are named one by one"
            )
        logged = self.logs.histories()
        # A healthy node's log can be without a launcher's line.
        if self._useless and not logged:
            raise InputError(self._useless[0])
        for why in self._useless:
            self._warn(f"Skipped {why}.")
        return self._nodes + logged

    def _files_at(self, given: str | os.PathLike[str]) -> list[_File]:
        """Nodes' folders that were copied side by side count too."""
        if given == STDIN:
            return [_File(None)]
        path = Path(given)
        if not path.is_dir():
            return [_File(path)]
        os.scandir(path).close()  # glob would take an unreadable folder for an empty one
        self._without_journals[path] = None
        patterns = (f"{depth}*{SUFFIX}{gz}" for depth in ("", "*/") for gz in ("", ".gz"))
        found = sorted(match for pattern in patterns for match in path.glob(pattern))
        return [_File(match, path) for match in found if match.is_file()]

    def _read(self, file: _File) -> None:
        with _open(file.path) as raw:
            opened = as_utf8(raw, file.name, self._warn)
            if file.path and file.folder and not _has_a_whole_header(opened.beginning):
                if file.path.parent == file.folder and "onelogger" not in file.path.name:
                    self._warn(
                        f"Skipped {file.path.name}: not a journal, or cut within its first line."
                    )
            elif is_journal(opened.beginning):
                self._read_journal(file, opened)
            elif not opened.beginning:
                self._useless.append(f"{file.name}: empty, so not a journal or a log")
            elif why := self.logs.read(opened.stream, file.name, _written_at(file.path)):
                self._useless.append(f"{file.name}: {why}")

    def _read_journal(self, file: _File, opened: Opened) -> None:
        if file.folder:
            self._without_journals.pop(file.folder, None)
        if file.path:
            self.folders.append(file.path.parent)
        # Only a journal that is as its agent left it can be live, and have a pulse beside it.
        if file.path and opened.as_stored and file.path.is_file():
            self._nodes += read_journal(file.path)
        else:
            self._nodes += read_stream(opened.stream, file.name)

    def _warn(self, text: str) -> None:
        if len(self.warnings) < _MOST_WARNINGS and text not in self.warnings:
            self.warnings.append(text)


def _open(path: Path | None) -> contextlib.AbstractContextManager[BufferedIOBase]:
    if path is not None:
        return path.open("rb")
    if not hasattr(sys.stdin, "buffer"):
        raise InputError("standard input is closed")
    return contextlib.nullcontext(cast(BufferedIOBase, sys.stdin.buffer))


def _written_at(path: Path | None) -> float:
    return time.time() if path is None else path.stat().st_mtime


def _has_a_whole_header(beginning: bytes) -> bool:
    return is_journal(beginning) and (b"\n" in beginning or beginning.endswith(b"}"))


@contextlib.contextmanager
def _progress_bar(files: list[_File], wanted: bool) -> Iterator[Iterable[_File]]:
    if wanted and len(files) >= _MANY_FILES and sys.stderr and sys.stderr.isatty():
        from tqdm import tqdm

        with tqdm(files, desc="Reading", unit=" files", leave=False) as bar:
            yield bar
    else:
        yield files
