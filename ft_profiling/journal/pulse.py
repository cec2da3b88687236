"""Reads the pulse: an agent's last sign of life, and the steps that its journal has yet to get."""

import contextlib
import json
import math
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ft_profiling import processes
from ft_profiling.journal import PULSE_SUFFIX, Record
from ft_profiling.journal.fold import MALFORMED, Fold

SILENCE_LIMIT_S = 30.0
_FRESH_S = 6.0
_COPIED_AFTER_S = 900.0  # a file stamped this far from every clock of its agent is a copy
_SIZE_LIMIT = 1 << 20


@dataclass
class Pulse:
    record: Record
    written: float
    folder: Path

    def add_to(self, fold: Fold, header: Record) -> None:
        node, record = fold.primary, self.record
        try:
            if record["journal"] != header["journal"]:
                return
            if record["t"] >= node.last_seen:
                fold.add([*record["pending"], {"k": "alive", "t": record["t"]}])
            if not header.get("replay"):
                self._add_life(fold, processes.is_active(header["process"]))
        except MALFORMED:
            node.warn("A pulse file was damaged and was skipped.")

    def _add_life(self, fold: Fold, active: bool | None) -> None:
        """On the agent's own host its process tells, whatever the clocks say."""
        age = math.inf if active is False else self._age()
        fold.primary.alive = bool(active) or age < SILENCE_LIMIT_S
        if age < SILENCE_LIMIT_S:
            fold.add([{"k": "alive", "t": self.record["t"] + age}])

    def _age(self) -> float:
        """By the file system's clock, since the agent's and ours may be off by any amount."""
        clocks = self.record["wall"], self.record.get("stamp", math.inf)
        if all(abs(self.written - clock) > _COPIED_AFTER_S for clock in clocks):
            return math.inf
        age = time.time() - self.written
        if not 0 <= age < _FRESH_S:
            with contextlib.suppress(OSError):
                age = time_in(self.folder) - self.written
        return max(0.0, age)


def read_pulse(journal: Path) -> Pulse | None:
    for _ in range(3):  # it is rewritten in place, so a read can catch it torn
        try:
            with journal.with_suffix(PULSE_SUFFIX).open("rb") as file:
                written = os.fstat(file.fileno()).st_mtime
                return Pulse(json.loads(file.readline(_SIZE_LIMIT)), written, journal.parent)
        except (ValueError, RecursionError):
            continue
        except OSError:
            break
    return None


def time_in(folder: Path) -> float:
    """Now, by the file system's clock, which on NFS is the same for all nodes."""
    with tempfile.TemporaryFile(dir=folder, prefix=".") as stamped:
        return os.fstat(stamped.fileno()).st_mtime
