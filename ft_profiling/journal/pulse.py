"""Reads the pulse: an agent's last sign of life, and what its journal has yet to get."""

import contextlib
import json
import math
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ft_profiling.journal import PULSE_SUFFIX
from ft_profiling.journal.builder import HistoryBuilder
from ft_profiling.journal.records import AliveRecord, Header, PulseRecord
from ft_profiling.system import processes

SILENCE_LIMIT_S = 30.0
_FRESH_S = 6.0
_COPIED_AFTER_S = 900.0  # a file stamped this far from every clock of its agent is a copy
_SIZE_LIMIT = 1 << 20


@dataclass
class Pulse:
    record: PulseRecord | None  # None if it is damaged
    written: float
    folder: Path

    def add_to(self, builder: HistoryBuilder) -> None:
        node, header, record = builder.primary, builder.header, self.record
        if record is None:
            node.warn("A pulse file was damaged and was skipped.")
        if record is None or record.journal != header.journal:
            return
        if record.t >= node.last_seen:
            lasting = [msgspec.structs.replace(record.stall, t=record.t)] if record.stall else []
            builder.add([*record.pending, *lasting, AliveRecord(record.t)])
        node.memory = record.memory
        node.alive, age = self.sign_of_life(header)
        if age < SILENCE_LIMIT_S:
            heard_at = node.last_seen
            builder.add([AliveRecord(record.t + age)])
            node.presumed_s = node.last_seen - heard_at

    def sign_of_life(self, header: Header) -> tuple[bool, float]:
        """Whether the agent is alive, and the age of the pulse if it may be."""
        # On the agent's own host its process tells, whatever the clocks say.
        active = False if header.replay else processes.is_active(header.process)
        age = math.inf if active is False or self.record is None else self._age(self.record)
        return bool(active) or age < SILENCE_LIMIT_S, age

    def _age(self, record: PulseRecord) -> float:
        """By the file system's clock, since the agent's and ours may be off by any amount."""
        clocks = filter(None, (record.wall, record.stamp))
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
                fields = json.loads(file.readline(_SIZE_LIMIT))
            return Pulse(msgspec.convert(fields, PulseRecord), written, journal.parent)
        except (msgspec.ValidationError, UnicodeError):
            return Pulse(None, written, journal.parent)
        except (ValueError, RecursionError):
            continue
        except OSError:
            break
    return None


def time_in(folder: Path) -> float:
    """Now, by the file system's clock, which on NFS is the same for all nodes."""
    with tempfile.TemporaryFile(dir=folder, prefix=".") as stamped:
        return os.fstat(stamped.fileno()).st_mtime
