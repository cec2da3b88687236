"""Gets an agent's records into its journal, through whatever trouble the profile folder has."""

import contextlib
import logging
import sys
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from ft_profiling.journal import writer
from ft_profiling.journal.records import Header, PulseRecord, Record
from ft_profiling.system.notices import describe_error
from ft_profiling.system.sidecar import Executor, NoSidecar
from ft_profiling.system.threads import TaskThread

UNWRITTEN_LIMIT = 32 << 20
LINGER_S = 300.0  # for which a journal outlasts its agent, waiting for the folder
_HUNG_AFTER_S = 5.0
_RETRY_BYTES_PER_S = 4e6  # a retry may copy the whole journal
_HUNG = "it does not answer"


class JournalSink:
    """Used on the recorder's thread. All access to the folder goes through `executor`."""

    def __init__(
        self, directory: Path, header: Header, executor: Executor, say: Callable[[str, int], None]
    ) -> None:
        self.path = directory / writer.journal_name(header)
        self.dropped, self.replay = 0, bool(header.replay)
        self._header, self._executor, self._say = header, executor, say
        self._limit = sys.maxsize if self.replay else UNWRITTEN_LIMIT
        self._thread = TaskThread("journal", lambda error: self._note(describe_error(error)))
        self._lock = threading.Lock()
        self._unwritten = bytearray()
        self._pulse: PulseRecord | None = None
        # What is written is kept too, packed, in case the file is deleted.
        self._size, self._packed, self._packer = 0, bytearray(), zlib.compressobj(1)
        self._writing_since: float | None = None
        self._retry_at = 0.0
        self._trouble: str | None = None
        self._said: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        """For a report of the moment. The journal gets none, as it will be whole."""
        trouble = self._trouble
        return [f"The journal in {self.path.parent} is incomplete: {trouble}."] if trouble else []

    @property
    def size(self) -> int:
        """That the journal has once all is written."""
        with self._lock:
            return self._size + len(self._unwritten)

    @property
    def has_room(self) -> bool:
        return len(self._unwritten) < self._limit

    def store(self, records: list[Record], pulse: PulseRecord | None) -> None:
        """Append the records and renew the pulse, which is None once the journal has ended."""
        if pulse is not None and not self.has_room:
            self.dropped, records = self.dropped + len(records), []
        with self._lock:
            if records and not (self._size or self._unwritten):
                self._unwritten += writer.as_lines([self._header])
            self._unwritten += writer.as_lines(records)
            self._pulse = pulse
        if time.monotonic() >= self._hung_at():
            self._note(_HUNG)
        due = pulse is None or time.monotonic() >= self._retry_at
        if due and self._thread.idle and (self._size or self._unwritten):
            self._thread.post(self._write)

    def flush(self, deadline: float) -> bool:
        """Whether all is written. A folder that is known to hang is not waited for."""
        busy = self._writing_since is not None or not self._thread.idle or self._unwritten
        drained = not busy or self._thread.drain(min(deadline, self._hung_at()))
        return drained and not self._trouble

    def finish(self, deadline: float) -> None:
        """What cannot be written in time is left to the executor, which may outlive us."""
        if not self.flush(deadline):
            self._note(self._trouble or _HUNG)
            self._executor.submit(writer.store_when_possible, self.path, self._whole(), LINGER_S)
        self._thread.finish(time.monotonic())

    def withdraw(self, deadline: float) -> None:
        self._thread.post(lambda: self._executor.call(writer.remove, self.path))
        self._thread.finish(deadline)

    def _hung_at(self) -> float:
        since = self._writing_since
        return float("inf") if since is None or self.replay else since + _HUNG_AFTER_S

    def _whole(self) -> bytes:
        with self._lock:
            return zlib.decompressobj().decompress(self._packed) + self._unwritten

    def _write(self) -> None:
        with self._lock:
            lines, pulse = bytes(self._unwritten), self._pulse
        self._writing_since = time.monotonic()
        try:
            if not self._store(self._size, lines, pulse):
                self._store(0, self._whole()[: self._size + len(lines)], pulse)
        except OSError as error:
            self._retry_at = time.monotonic() + (self._size + len(lines)) / _RETRY_BYTES_PER_S
            self._note(error.strerror or str(error))
            return
        finally:
            self._writing_since = None
        with self._lock:
            self._size += len(lines)
            if lines:  # a flush adds bytes even to nothing
                self._packed += self._packer.compress(lines) + self._packer.flush(zlib.Z_SYNC_FLUSH)
            del self._unwritten[: len(lines)]
        if self._trouble:
            self._trouble = None
            self._say_once(f"The journal in {self.path.parent} is whole again.", logging.INFO)

    def _store(self, offset: int, lines: bytes, pulse: PulseRecord | None) -> bool:
        arguments = self.path, offset, lines, pulse
        try:
            with contextlib.suppress(ConnectionResetError):  # a sidecar that died starts again
                return self._executor.call(writer.store, *arguments)
            return self._executor.call(writer.store, *arguments)
        except (NoSidecar, ConnectionResetError):
            if pulse is not None:
                raise
        return writer.store(*arguments)  # the job is over, and this is the last chance

    def _note(self, trouble: str) -> None:
        self._trouble = trouble
        self._say_once(
            f"Cannot write to {self.path.parent}: {trouble}. The job and its summary go on, and "
            "its records are kept until they can be written.",
            logging.WARNING,
        )

    def _say_once(self, text: str, level: int) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text, level)
