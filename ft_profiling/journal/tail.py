"""Follows a journal as it grows, and keeps just enough to say how its node stands now."""

import io
import os
import re
from collections import Counter
from pathlib import Path

from ft_profiling.journal.outline import lines_with
from ft_profiling.journal.pulse import read_pulse
from ft_profiling.journal.reader import read_stream
from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory

_RENDEZVOUS = b"rendezvous_started"
_STARTED = b'"worker_start_completed"'
_THINNED_EVERY_BYTES = 512
_LASTING = (b'"launch"', b'"settings"')
_MOST_IN_AN_ATTEMPT = {
    **dict.fromkeys((b"steps", b"save", b"side_work", b"collection", b"stall"), 3),
    **dict.fromkeys((b"resources", b"splits"), 0),
    b"alive": 1,
}
_KIND = re.compile(rb'"k":\s*"(\w+)"')


class JournalTail:
    """Each call reads only the bytes that are new, and costs the same however long the job."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = self._thinned_at = 0
        self._identity = self._recent = b""

    def histories(self) -> list[NodeHistory]:
        """Return the latest attempts, with their last steps. Raises OSError or InputError."""
        pulse = read_pulse(self._path)  # first, so that the journal is at least as new
        if new := self._read_on():
            self._identity += b"".join(lines_with(_LASTING, new))
            self._recent += new
        if self._offset - self._thinned_at > _THINNED_EVERY_BYTES or not self._thinned_at:
            self._recent, self._thinned_at = _thinned(_last_attempts(self._recent)), self._offset
        return read_stream(io.BytesIO(self._identity + self._recent), str(self._path), pulse)

    def _read_on(self) -> bytes:
        with open(self._path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < self._offset:
                raise InputError(f"{self._path}: it has become shorter")
            file.seek(self._offset)
            new = file.readall()
        whole = new[: new.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole


def _last_attempts(lines: bytes) -> bytes:
    """Return the last two that started workers, since a restart is judged by the one before."""
    at = len(lines)
    for word in (_STARTED, _STARTED, b'"%b"' % _RENDEZVOUS):
        if (at := lines.rfind(word, 0, at)) < 0:
            return lines
    return lines[lines.rfind(b"\n", 0, at) + 1 :]


def _thinned(lines: bytes) -> bytes:
    kept, seen = [], Counter[bytes]()
    for line in reversed(lines.splitlines(keepends=True)):
        kind = found[1] if (found := _KIND.search(line)) else None
        if kind is None or kind in (b"launch", b"settings"):
            continue
        seen[kind] += 1
        if seen[kind] <= _MOST_IN_AN_ATTEMPT.get(kind, seen[kind]):
            kept.append(line)
        if kind == _RENDEZVOUS:
            seen.clear()
    return b"".join(reversed(kept))
