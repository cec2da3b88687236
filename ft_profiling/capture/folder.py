"""The files of captures, within a profile folder. Everything here may raise OSError.

    captures/pending/ID        empty; there while agents should look at the request
    captures/ID/request.json
    captures/ID/rank-N.json    the rank's status; whoever creates it has taken the rank on
    captures/ID/rank-N...      its output

No file is appended to and none is locked, since neither is safe on NFS.
"""

import contextlib
import json
import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from ft_profiling.capture.request import ID, Request, new_id
from ft_profiling.journal.pulse import time_in
from ft_profiling.model.errors import InputError
from ft_profiling.model.vocabulary import CaptureState
from ft_profiling.system.replacing import replacing

Stored = TypeVar("Stored")

FORMAT, VERSION = "ft_profiling.capture", 1
_CAPTURES, _PENDING, _REQUEST = "captures", "pending", "request.json"
_RECORD_LIMIT = 16 << 20


class Status(msgspec.Struct, frozen=True):
    status: CaptureState
    error: str | None = None
    agent: str | None = None  # the id of its journal
    size: int | None = None  # of the output
    warning: str | None = None


class CaptureFolder:
    def __init__(self, directory: Path, capture_id: str) -> None:
        self.id, self.directory = capture_id, directory
        self.path = directory / _CAPTURES / capture_id
        self._marker = directory / _CAPTURES / _PENDING / capture_id

    @classmethod
    def create(cls, directory: Path, request: Request) -> "CaptureFolder":
        """Agents do not see it until `announce`."""
        for shared in (directory / _CAPTURES, directory / _CAPTURES / _PENDING):
            _make_like(directory, shared)
        while not _make_like(directory, (folder := cls(directory, new_id())).path):
            pass
        _write_record(folder.path / _REQUEST, request)
        return folder

    def announce(self) -> None:
        self._marker.touch(exist_ok=False)

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):
            self._marker.unlink()

    def request(self) -> Request:
        """Raises ValueError for one that is not valid."""
        if self.path.is_symlink():
            raise ValueError("its folder is a link")
        return _read_record(self.path / _REQUEST, Request)

    def age(self) -> float:
        return time_in(self.path) - (self.path / _REQUEST).stat().st_mtime

    def claim(self, rank: int) -> bool:
        """False if another agent had this rank before a restart, or the capture was closed."""
        try:
            self._status_path(rank).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def status(self, rank: int) -> Status | None:
        """None while there is none that can be read."""
        try:
            return _read_record(self._status_path(rank), Status)
        except (OSError, ValueError):
            return None

    def set_status(self, rank: int, status: Status) -> None:
        """A rank that has ended stays as it ended."""
        known = self.status(rank)
        if known is None or known.status == "in_progress":
            _write_record(self._status_path(rank), status)

    def _status_path(self, rank: int) -> Path:
        return self.path / f"rank-{rank}.json"

    def output(self, kind: str, rank: int) -> Path:
        name = f"rank-{rank}"
        if kind == "jax":  # where xprof looks, below its --logdir
            return self.path / name / "plugins" / "profile" / self.id / f"{name}.xplane.pb"
        return self.path / (f"{name}.txt" if kind == "stacks" else f"{name}.trace.json.gz")

    def new_output(self, kind: str, rank: int) -> contextlib.AbstractContextManager[BinaryIO]:
        path = self.output(kind, rank)
        for parent in reversed(path.relative_to(self.path).parents[:-1]):
            (self.path / parent).mkdir()  # fails on a link that someone put there
        return replacing(path)


def profile_folder(named: str) -> Path:
    """Raises InputError for one that cannot be read."""
    try:
        refresh(Path(named))
    except OSError as error:
        raise InputError(f"{named}: {error.strerror}") from None
    return Path(os.path.abspath(named))


def pending(directory: Path) -> list[CaptureFolder]:
    """At most three opens and one listing, of a folder that holds only recent requests."""
    try:
        refresh(directory)
        refresh(directory / _CAPTURES)
        return _named_in(directory / _CAPTURES / _PENDING, directory)
    except FileNotFoundError:
        return []


def every_capture(directory: Path) -> list[CaptureFolder]:
    try:
        return _named_in(directory / _CAPTURES, directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def refresh(folder: Path) -> None:
    """NFS remembers for up to a minute that a name is missing, unless its folder is opened."""
    os.close(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))


def _named_in(folder: Path, directory: Path) -> list[CaptureFolder]:
    names = sorted(filter(ID.fullmatch, os.listdir(folder)))
    return [CaptureFolder(directory, name) for name in names]


def _make_like(directory: Path, new: Path) -> bool:
    """With the profile folder's permissions, since the job may be another user's."""
    try:
        new.mkdir()
    except FileExistsError:
        return False
    with contextlib.suppress(OSError):
        shutil.copymode(directory, new)
    return True


def _write_record(path: Path, record: msgspec.Struct) -> None:
    facts = msgspec.to_builtins(record)
    with replacing(path) as file:
        file.write(json.dumps({"format": FORMAT, "version": VERSION, **facts}).encode())


def _read_record(path: Path, kind: type[Stored]) -> Stored:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        found = os.fstat(file.fileno())
        if not stat.S_ISREG(found.st_mode) or found.st_size > _RECORD_LIMIT:
            raise ValueError(f"{path.name} is not a small, plain file")
        try:
            record = json.load(file)
        except (ValueError, RecursionError):
            raise ValueError(f"{path.name} is not JSON") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise ValueError(f"{path.name} is not a capture's file")
    if record.get("version") != VERSION:
        raise ValueError(f"{path.name} has another format version than {VERSION}")
    return msgspec.convert(record, kind)
