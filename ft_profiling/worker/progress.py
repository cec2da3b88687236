"""A worker's account of itself: its steps, the phase it is in, and notes on rare events."""

from __future__ import annotations

import mmap
import os
from _thread import get_ident
from time import monotonic

from ft_profiling.worker import slot
from ft_profiling.worker.slot import STEP_CAPACITY, STEP_RING, STEPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

Message = dict[str, "Any"]

SAVE, LOAD = "checkpoint_save", "checkpoint_load"
_MOST_PARTS = 200
_ENDED_BY_EXEC = slot.EXEC_AT, slot.LEAVING_AT, slot.LISTENER, slot.PHASE_LENGTH, slot.SAVING_SINCE


def complain(what: str, error: BaseException) -> None:
    try:  # noqa: SIM105 (importing contextlib would slow every worker's start)
        os.write(2, f"[ft_profiling] warning: {what}: {error!r}\n".encode(errors="replace"))
    except OSError:
        pass


class Progress:
    """No method raises OSError, once the slot is made."""

    def __init__(self, folder: str, rank: str) -> None:
        self.stem = os.path.join(folder, f"{int(rank)}-{os.getpid()}")
        self._bytes = _open_slot(self.stem + slot.SLOT)
        cells = self.cells = memoryview(self._bytes).cast("d")
        for cell in _ENDED_BY_EXEC:
            cells[cell] = 0
        cells[slot.ATTACHED_AT] = monotonic()
        self.source, self.count = cells[slot.SOURCE], int(cells[STEPS])
        self.training_thread = get_ident()
        self.between_steps: Callable[[], None] | None = None  # set only while a capture runs
        self._phases: list[tuple[str, float, int | None]] = []

    def step(self, number: float) -> None:
        cells, count = self.cells, self.count
        entry = STEP_RING + 2 * (count % STEP_CAPACITY)
        cells[entry] = monotonic()
        cells[entry + 1] = number
        cells[STEPS] = self.count = count + 1
        if self.between_steps is not None:
            self.between_steps()

    def first_step(self, source: float, number: float) -> None:
        """The first step counted in this way. Those counted before it no longer count."""
        self.training_thread = get_ident()
        self.cells[slot.FIRST_AT] = monotonic()
        self.cells[slot.FIRST_NUMBER] = number
        self.cells[slot.FIRST_INDEX] = self.count
        self.cells[slot.SOURCE] = self.source = source
        self.step(number)

    def is_inside(self, *names: str) -> bool:
        return any(name in names for name, _, _ in self._phases)

    def enter(self, name: str) -> bool:
        """False if the phase does not count, and so must not be left."""
        if get_ident() != self.training_thread or (name in (SAVE, LOAD) and self.is_inside(name)):
            return False
        now, part = monotonic(), None
        if not self.source and self.cells[slot.PARTS] < _MOST_PARTS:
            self.cells[slot.PARTS] = part = int(self.cells[slot.PARTS]) + 1
            self.note({"part": part, "name": name, "start": now})
        if name == SAVE:
            self.cells[slot.SAVING_SINCE] = now
        self._phases.append((name, now, part))
        self._show(name)
        return True

    def leave(self, completed: bool) -> None:
        name, start, part = self._phases.pop()
        now = monotonic()
        self._show(self._phases[-1][0] if self._phases else "")
        if part is not None:
            self.note({"part": part, "end": now})
        if name == SAVE:
            cells, count = self.cells, int(self.cells[slot.SAVES])
            entry = slot.SAVE_RING + 3 * (count % slot.SAVE_CAPACITY)
            cells[entry], cells[entry + 1], cells[entry + 2] = start, now, completed
            cells[slot.SAVES], cells[slot.SAVING_SINCE] = count + 1, 0

    def _show(self, name: str) -> None:
        encoded = name.encode(errors="replace")[: slot.PHASE_BYTES]
        self._bytes[slot.PHASE_OFFSET : slot.PHASE_OFFSET + len(encoded)] = encoded
        self.cells[slot.PHASE_LENGTH] = len(encoded)

    def note(self, facts: dict[str, object]) -> None:
        """A Python literal on a line, which spares the worker an import of json."""
        try:
            with open(self.stem + slot.NOTES, "ab", buffering=0) as notes:
                notes.write(f"{facts!a}\n".encode())
        except OSError:
            return
        self.cells[slot.NOTE_COUNT] += 1

    def reply(self, question: int, answer: Message) -> None:
        """Answer one of the agent's questions, from any thread."""
        import contextlib
        import json

        path = f"{self.stem}{slot.REPLY}{int(question)}"
        with contextlib.suppress(OSError):
            with open(path + ".new", "w") as file:
                json.dump(answer, file)
            os.replace(path + ".new", path)


def _open_slot(path: str) -> mmap.mmap:
    """A worker that has called exec finds its own slot, and counts on."""
    if not os.path.exists(path):
        # Written in full: a page that a full disk cannot back would kill the worker by SIGBUS.
        content = bytearray(slot.SIZE)
        memoryview(content).cast("d")[slot.LAYOUT] = slot.LAYOUT_ID
        with open(path + ".new", "wb") as file:
            file.write(content)
        os.replace(path + ".new", path)
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), slot.SIZE)
