"""The files of one agent: its journal, and the pulse that shows it to be alive."""

import contextlib
import errno
import json
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ft_profiling.journal import PULSE_SUFFIX, SUFFIX
from ft_profiling.journal.records import Header, PulseRecord

_PULSE_REOPEN_S = 5.0
_RETRY_S = 1.0
_WILL_NOT_PASS = {
    errno.EACCES, errno.EPERM, errno.EROFS, errno.EFBIG,
    errno.ELOOP, errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG,
}  # fmt: skip
# Not msgspec's encoder, which refuses the lone surrogates that an error's text may hold.
_encode = json.JSONEncoder(separators=(",", ":")).encode

_writers: dict[Path, "JournalWriter"] = {}


def file_name_part(name: str) -> str:
    """A user's id, made safe to stand in a file name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:60].lstrip("-") or "_"


def journal_name(header: Header) -> str:
    return f"{file_name_part(header.node)}-{header.journal}{SUFFIX}"


def as_lines(records: Sequence[msgspec.Struct]) -> bytes:
    return "".join(f"{_encode(record)}\n" for record in msgspec.to_builtins(records)).encode()


def store(path: Path, offset: int, lines: bytes, pulse: PulseRecord | None) -> bool:
    """Make the journal hold `lines` from `offset` on, and renew its pulse or remove it.

    False if the file lacks what comes before them. Raises OSError, and may then be called again.
    """
    writer = _writers.setdefault(path, JournalWriter(path))
    with writer.lock:
        stored = writer.store(offset, lines, pulse)
    if stored and pulse is None:
        _writers.pop(path, None)
    return stored


def store_when_possible(path: Path, journal: bytes, patience_s: float) -> None:
    """For a journal whose agent has ended while the folder was in trouble."""
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        try:
            store(path, 0, journal, None)
            return
        except OSError as error:
            if error.errno in _WILL_NOT_PASS:
                return
        time.sleep(_RETRY_S)


def remove(path: Path) -> None:
    if writer := _writers.pop(path, None):
        writer.close_pulse()
    path.unlink(missing_ok=True)
    path.with_suffix(PULSE_SUFFIX).unlink(missing_ok=True)


class JournalWriter:
    def __init__(self, path: Path) -> None:
        self.lock = threading.Lock()
        self._path = path
        self._mount: Path | None = None
        self._pulse: int | None = None
        self._pulse_opened = 0.0
        self._file_clock_ahead: float | None = None  # of the monotonic one

    def store(self, offset: int, lines: bytes, pulse: PulseRecord | None) -> bool:
        try:
            if pulse is None or time.monotonic() - self._pulse_opened > _PULSE_REOPEN_S:
                self.close_pulse()
            # With no new lines, this only notices a journal that was deleted.
            if (lines or self._pulse is None) and not self._write(offset, lines):
                self.close_pulse()
                return False
            if pulse is None:
                self._path.with_suffix(PULSE_SUFFIX).unlink(missing_ok=True)
            else:
                self._write_pulse(pulse)
        except OSError:
            self.close_pulse()
            raise
        return True

    def _write(self, offset: int, lines: bytes) -> bool:
        """At an offset and not by appending, so that writing the same lines twice is harmless."""
        if offset == 0:
            self._make_folder()
        elif not self._path.exists():
            return False
        # Closing is what makes a network file system show the lines to other hosts.
        with open(_open(self._path), "wb") as file:
            if os.fstat(file.fileno()).st_size < offset:
                return False
            file.seek(offset)
            file.write(lines)
        return True

    def _make_folder(self) -> None:
        """Not in a bare mount point, where the journal would be hidden by the next mount."""
        folder = self._path.parent.resolve()
        if self._mount and not os.path.ismount(self._mount):
            raise OSError(errno.ENODEV, f"{self._mount} is not mounted")
        folder.mkdir(parents=True, exist_ok=True)
        self._mount = next(filter(os.path.ismount, (folder, *folder.parents)))

    def _write_pulse(self, pulse: PulseRecord) -> None:
        opening = self._pulse is None
        if self._pulse is None:
            self._pulse = _open(self._path.with_suffix(PULSE_SUFFIX))
            self._pulse_opened = time.monotonic()
        ahead = self._file_clock_ahead
        stamp = None if ahead is None else time.monotonic() + ahead
        timed = msgspec.structs.replace(pulse, wall=time.time(), stamp=stamp)
        os.pwrite(self._pulse, as_lines([timed]), 0)
        if opening:
            self._file_clock_ahead = os.fstat(self._pulse).st_mtime - time.monotonic()

    def close_pulse(self) -> None:
        descriptor, self._pulse = self._pulse, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _open(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
