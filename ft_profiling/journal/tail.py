"""Reads a journal as it grows, each byte once."""

import math
import os
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from ft_profiling.journal.builder import HistoryBuilder
from ft_profiling.journal.pulse import Pulse, read_pulse
from ft_profiling.journal.reader import add_lines, histories_of, whole_lines
from ft_profiling.model.history import NodeHistory

_COMPARED_BYTES = 64


class JournalChanged(Exception):
    """It no longer holds what was read from it."""


@dataclass
class ReadSoFar:
    builders: list[HistoryBuilder] = field(default_factory=list)
    offset: int = 0
    last_bytes: bytes = b""


class JournalTail:
    def __init__(self, path: Path, read: ReadSoFar | None = None) -> None:
        self.path, self.read, self.has_more = path, read or ReadSoFar(), True
        self.has_been_read = False  # and so is known to hold what was read before
        self._name, self._folder = str(path), os.path.abspath(path.parent)
        self._pulse: Pulse | None = None
        self._unfinished_line = b""

    @property
    def read_until(self) -> float:
        return self.read.builders[-1].primary.last_seen if self.read.builders else -math.inf

    @property
    def has_ended(self) -> bool:
        return bool(self.read.builders) and self.read.builders[-1].primary.ended_at is not None

    def read_on(self, size: int) -> int:
        """Read about so many bytes, but at first only the header. Returns how many were read."""
        read, size = self.read, size if self.read.builders else 1
        with open(self._name, "rb") as file:
            file.seek(read.offset - len(read.last_bytes))
            if file.read(len(read.last_bytes)) != read.last_bytes:
                raise JournalChanged(self._name)
            blocks = whole_lines(file, self._name, size)
            block = next(blocks, b"")
            self.has_more, self._pulse = len(block) >= size and block.endswith(b"\n"), None
            if not (self.has_more or self.has_ended):
                self._pulse = read_pulse(self.path)
                block += file.read()  # so that the journal is at least as new
        self.has_been_read = True
        lines = block[: block.rfind(b"\n") + 1]
        self._unfinished_line = block[len(lines) :]
        if lines:
            add_lines(read.builders, lines, self._name)
            read.offset, read.last_bytes = read.offset + len(lines), lines[-_COMPARED_BYTES:]
        return len(lines)

    def histories(self) -> list[NodeHistory]:
        """Copies, as a reading of the file up to here would give them."""
        if self._unfinished_line:
            add_lines(builders := deepcopy(self.read.builders), self._unfinished_line, self._name)
        else:
            builders = [builder.copy() for builder in self.read.builders]
        nodes = histories_of(builders, self._name, self._pulse)
        for node in nodes:
            node.folder = self._folder
        return nodes
