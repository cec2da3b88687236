"""Follows a journal as it grows, and keeps just enough to say how its node stands now."""

import io
import os
import re
from collections import Counter
from pathlib import Path

from ft_profiling.journal.outline import lines_with
from ft_profiling.journal.pulse import read_pulse
from ft_profiling.journal.reader import read_stream
from ft_profiling.model.history import NodeHistory

_ATTEMPTS = 3  # the latest may be only a rendezvous, and a restart is judged by the one before
_RENDEZVOUS = b"rendezvous_started"
_LASTING = (b'"launch"', b'"settings"')
_MOST_IN_AN_ATTEMPT = {
    **dict.fromkeys((b"steps", b"save", b"side_work", b"collection", b"stall"), 3),
    **dict.fromkeys((b"alive", b"resources"), 1),
}
_KIND = re.compile(rb'"k":\s*"(\w+)"')


class JournalTail:
    """Each call reads only the bytes that are new, and costs the same however long the job."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self._identity = self._recent = b""

    def histories(self) -> list[NodeHistory]:
        """Return the latest attempts, with their last steps. Raises OSError or InputError."""
        pulse = read_pulse(self._path)  # first, so that the journal is at least as new
        if new := self._read_on():
            self._identity += b"".join(lines_with(_LASTING, new))
            self._recent = _thinned(_last_attempts(self._recent + new))
        return read_stream(io.BytesIO(self._identity + self._recent), str(self._path), pulse)

    def _read_on(self) -> bytes:
        with open(self._path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < self._offset:  # it was deleted, and begun anew
                self._offset, self._identity, self._recent = 0, b"", b""
            file.seek(self._offset)
            new = file.readall()
        whole = new[: new.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole


def _last_attempts(lines: bytes) -> bytes:
    at = len(lines)
    for _ in range(_ATTEMPTS):
        if (at := lines.rfind(b'"%b"' % _RENDEZVOUS, 0, at)) < 0:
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
