"""The profile folder, reached through a thread of its own in case its file system hangs."""

import logging
from collections.abc import Callable
from pathlib import Path

from ft_profiling.background import Background
from ft_profiling.journal import Record
from ft_profiling.journal.writer import JournalWriter
from ft_profiling.notices import describe_error


class Shelf:
    def __init__(
        self, directory: Path, header: Record, say: Callable[[str, int], None], limit: int
    ) -> None:
        self.directory = directory
        self.thread = Background("journal", self._report, limit)
        self.failure: str | None = None
        self.dropped = 0
        self._writer = JournalWriter(directory, header)
        self._say = say

    def store(self, records: list[Record], at: float, pending: list[Record] | None) -> None:
        """Append the records; unless `pending` is None, renew the pulse too."""
        wanted = records or self.thread.idle
        if wanted and not self.thread.post(lambda: self._store(records, at, pending)):
            self.dropped += len(records)

    def _store(self, records: list[Record], at: float, pending: list[Record] | None) -> None:
        if self.failure:
            return
        try:
            if records:
                self._writer.append(records)
            if pending is None:
                self._writer.remove_pulse()
            else:
                self._writer.pulse(at, pending)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            self.failure = f"The journal in {self.directory} is incomplete: {reason}."
            self._writer.remove_pulse()
            self._say(
                f"Cannot write to {self.directory}: {reason}. The job and its summary go on.",
                logging.WARNING,
            )

    def _report(self, error: Exception) -> None:
        self._say(f"Cannot use {self.directory}: {describe_error(error)}", logging.WARNING)
