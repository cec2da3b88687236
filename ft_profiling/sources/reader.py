"""What a reader of one kind of file does, and where it puts what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ft_profiling.analysis.timeline.jobs import JobHistory, group_jobs
from ft_profiling.model.history import NodeHistory
from ft_profiling.sources.files import InputFile

_MOST_WARNINGS = 100


@dataclass
class Collected:
    """What all the files of one report hold."""

    nodes: list[NodeHistory] = field(default_factory=list)
    profile_folders: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    followed: Sequence[JobHistory] = ()  # the jobs, if `nodes` lack the rounds that are summed up

    def jobs(self) -> Sequence[JobHistory]:
        return self.followed or group_jobs(self.nodes)

    def warn(self, text: str) -> None:
        if len(self.warnings) < _MOST_WARNINGS and text not in self.warnings:
            self.warnings.append(text)


class Reader(Protocol):
    """One is made for each report, and is given all the files of its kind."""

    def recognises(self, beginning: bytes) -> bool:
        """Say whether a file that begins with these bytes is of this reader's kind."""

    def read(self, file: InputFile, collected: Collected) -> None:
        """Read one file. Raise InputError if it cannot be used."""

    def finish(self, collected: Collected) -> None:
        """Add what takes all files to know. Earlier readers' histories are there to add to."""
