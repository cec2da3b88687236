"""The files of one agent: its journal, and the pulse that shows it to be alive."""

import contextlib
import json
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from ft_profiling.journal import PULSE_SUFFIX, SUFFIX, Record

_PULSE_REOPEN_S = 5.0
_LINE_END = os.urandom(8).hex()  # a text that no record holds
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def file_name_part(name: str) -> str:
    """A user's id, made safe to stand in a file name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:60].lstrip("-") or "_"


def _as_lines(records: Sequence[Record]) -> bytes:
    """Encoded in one call, which takes a third of the time of a call for each."""
    spaced: list[object] = [_LINE_END] * (2 * len(records))
    spaced[::2] = records
    return (_encode(spaced)[1:-1] + ",").replace(f',"{_LINE_END}",', "\n").encode()


class JournalWriter:
    """Used by one thread. Raises OSError; after that, only `remove_pulse` may be called."""

    def __init__(self, directory: Path, header: Record) -> None:
        self.path = directory / f"{file_name_part(header['node'])}-{header['journal']}{SUFFIX}"
        self._header = header
        self._created = False
        self._pulse: int | None = None
        self._pulse_opened = 0.0

    def append(self, records: Sequence[Record]) -> None:
        flags = os.O_WRONLY | os.O_APPEND
        if not self._created:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            records, flags = [self._header, *records], flags | os.O_CREAT | os.O_EXCL
        # Closing is what makes a network file system show the lines to other hosts.
        with open(os.open(self.path, flags, 0o666), "ab") as file:
            self._created = True
            file.write(_as_lines(records))

    def pulse(self, at: float, pending: Sequence[Record]) -> None:
        """Overwrite the pulse with the time and with records that the journal has yet to get."""
        if not self._created:
            return
        if time.monotonic() - self._pulse_opened > _PULSE_REOPEN_S:
            self._close_pulse()
        if self._pulse is None:
            path = self.path.with_suffix(PULSE_SUFFIX)
            self._pulse = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
            self._pulse_opened = time.monotonic()
        pulse = {"journal": self._header["journal"], "t": at, "wall": time.time()}
        os.pwrite(self._pulse, (_encode({**pulse, "pending": pending}) + "\n").encode(), 0)

    def remove_pulse(self) -> None:
        with contextlib.suppress(OSError):
            self._close_pulse()
            self.path.with_suffix(PULSE_SUFFIX).unlink()

    def _close_pulse(self) -> None:
        descriptor, self._pulse = self._pulse, None
        if descriptor is not None:
            os.close(descriptor)
