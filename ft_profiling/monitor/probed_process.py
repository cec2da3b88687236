"""What a probed Python shows its agent, in its slot and notes. Times come out as Unix time."""

import ast
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ft_profiling.system.descriptors import map_file
from ft_profiling.worker import slot


@dataclass
class RaisedError:
    at: float
    message: str | None
    traceback: str | None


class ProbedProcess:
    def __init__(self, path: Path, epoch: float, spawned_at: float) -> None:
        """Raises OSError or ValueError for a file that is not a slot of our layout."""
        self.stem = str(path.with_suffix(""))
        self.rank, self.pid = map(int, path.stem.split("-"))
        self._bytes = map_file(path, slot.SIZE)
        self.cells = self._bytes.cast("d")
        if self.cells[slot.LAYOUT] != slot.LAYOUT_ID:
            raise ValueError(path)
        self._epoch, self._spawned_at = epoch, spawned_at
        self.raised: RaisedError | None = None
        self._parts: dict[int, list[Any]] = {}
        self._notes_read, self._notes_offset = 0.0, 0
        self._saves_read = 0

    def _time(self, cell: int) -> float | None:
        return round(self.cells[cell] + self._epoch, 6) if self.cells[cell] else None

    @property
    def source(self) -> str | None:
        if self.cells[slot.STEPS] <= self.cells[slot.FIRST_INDEX]:
            return None
        return "script" if self.cells[slot.SOURCE] == slot.BY_SCRIPT else "optimizer"

    @property
    def first_step_at(self) -> float | None:
        return self._time(slot.FIRST_AT) if self.source else None

    @property
    def last_step_at(self) -> float | None:
        count = int(self.cells[slot.STEPS])
        return (
            self._time(slot.STEP_RING + 2 * ((count - 1) % slot.STEP_CAPACITY)) if count else None
        )

    @property
    def leaving_at(self) -> float | None:
        """None also if only its main thread is done, and another trains on."""
        at = self._time(slot.LEAVING_AT)
        return at if at and at >= (self.last_step_at or at) else None

    @property
    def exec_at(self) -> float | None:
        """When it replaced itself with a program in which the probe has not started."""
        return self._time(slot.EXEC_AT)

    @property
    def saving_since(self) -> float | None:
        return self._time(slot.SAVING_SINCE)

    @property
    def phase(self) -> str | None:
        end = slot.PHASE_OFFSET + int(self.cells[slot.PHASE_LENGTH])
        return str(self._bytes[slot.PHASE_OFFSET : end], errors="ignore") or None

    def steps_from(self, index: int) -> tuple[list[tuple[int, float]], int]:
        """Numbers and times, and the index to go on from. A fast worker overwrites some."""
        cells = self.cells
        count, first = int(cells[slot.STEPS]), int(cells[slot.FIRST_INDEX])
        index = max(index, first)
        entries = [
            (int(cells[entry + 1]), cells[entry] + self._epoch)
            for position in range(max(index, count - slot.STEP_CAPACITY), count)
            for entry in [slot.STEP_RING + 2 * (position % slot.STEP_CAPACITY)]
        ]
        overwritten = int(cells[slot.STEPS]) + 1 - slot.STEP_CAPACITY - (count - len(entries))
        if overwritten > 0:
            del entries[:overwritten]
            if index == first:
                entries.insert(
                    0, (int(cells[slot.FIRST_NUMBER]), cells[slot.FIRST_AT] + self._epoch)
                )
        return entries, count

    def new_saves(self) -> list[tuple[float, float, bool]]:
        cells, count = self.cells, int(self.cells[slot.SAVES])
        unread = range(max(self._saves_read, count - slot.SAVE_CAPACITY + 1), count)
        self._saves_read = count
        return [
            (cells[entry] + self._epoch, cells[entry + 1] + self._epoch, bool(cells[entry + 2]))
            for position in unread
            for entry in [slot.SAVE_RING + 3 * (position % slot.SAVE_CAPACITY)]
        ]

    def parts(self, until: float) -> tuple[list[str], list[float]]:
        """The names of initialization's parts, and a start and an end for each."""
        parts = self._parts.values()
        times = [round(moment or until, 6) for _, start, end in parts for moment in (start, end)]
        return [name for name, _, _ in parts], times

    def read_notes(self) -> None:
        count = self.cells[slot.NOTE_COUNT]
        if count == self._notes_read:
            return
        with contextlib.suppress(OSError), open(self.stem + slot.NOTES, "rb") as notes:
            notes.seek(self._notes_offset)
            for line in notes:
                if line.endswith(b"\n"):
                    self._notes_offset += len(line)
                    with contextlib.suppress(SyntaxError, ValueError, KeyError):
                        self._take_note(ast.literal_eval(line.decode()))
            self._notes_read = count

    def _take_note(self, note: dict[str, Any]) -> None:
        if "raised" in note:
            at = round(note["raised"] + self._epoch, 6)
            self.raised = RaisedError(at, note["message"], note["traceback"])
        elif "interpreter" in note:
            self._parts[0] = ["interpreter", self._spawned_at, note["interpreter"] + self._epoch]
        elif "start" in note:
            self._parts[note["part"]] = [note["name"], note["start"] + self._epoch, None]
        else:
            self._parts[note["part"]][2] = note["end"] + self._epoch
