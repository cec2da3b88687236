"""Records the lighthouse by which this node's launch is one of a job's replica groups."""

import hashlib
import os
import re

from ft_profiling.journal.records import SettingsRecord
from ft_profiling.model.redaction import redact
from ft_profiling.recording.recording import Recording

_LOOPBACK = re.compile(r"\blocalhost\b|\b127\.|\b0\.0\.0\.0\b|\[::1?\]")
_LONGEST_NAME = 100


class ReplicaLog:
    def __init__(self, recording: Recording, at: float) -> None:
        """The variable tells of a group whose workers die before they reach the lighthouse."""
        self._recording, self._joined = recording, False
        if address := os.environ.get("TORCHFT_LIGHTHOUSE"):
            recording.write(SettingsRecord(at, lighthouse=self._digest(address)))

    def joined(self, address: str, name: str) -> None:
        if address and not self._joined:
            self._joined = True
            record = SettingsRecord(self._recording.node.last_seen)
            record.lighthouse, record.replica = self._digest(address), redact(name)[:_LONGEST_NAME]
            self._recording.write(record)

    def _digest(self, address: str) -> str:
        """One on loopback is another on each host."""
        host = self._recording.node.host if _LOOPBACK.search(address) else None
        return hashlib.sha256(ascii([address.rstrip("/"), host]).encode()).hexdigest()[:16]
