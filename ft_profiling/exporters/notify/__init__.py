"""Messages to people, through Apprise."""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path

from ft_profiling.exporters.notify.ledger import Ledger, read_ledger, write_ledger
from ft_profiling.exporters.notify.messages import due_messages
from ft_profiling.exporters.notify.receivers import Receivers
from ft_profiling.exporters.telemetry import Batch
from ft_profiling.system.sidecar import result_of
from ft_profiling.system.sidecar_main import in_thread

_FOLDER_ANSWERS_WITHIN_S = 0.3


class Notifier:
    def __init__(self, stem: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._ledger = stem.parent, Ledger()
        self._receivers = Receivers(os.environ, warn)

    def send(self, batch: Batch) -> None:
        """A folder in trouble holds up no message."""
        if batch.news is None:
            return
        key = hashlib.sha256(ascii(batch.job_id).encode()).hexdigest()[:16]
        path = self._folder / f"{key}.told"
        stored = result_of(in_thread(read_ledger, path), _soon()) or Ledger()
        self._ledger = max(self._ledger, stored, key=lambda ledger: ledger.messages)
        if messages := due_messages(batch.news, self._ledger):
            self._receivers.post(messages)
            result_of(in_thread(write_ledger, path, self._ledger), _soon())
        self._receivers.check(last=batch.news.job.outcome != "running")

    def close(self) -> None:
        self._receivers.close()


def _soon() -> float:
    return time.monotonic() + _FOLDER_ANSWERS_WITHIN_S


open_backend = Notifier
