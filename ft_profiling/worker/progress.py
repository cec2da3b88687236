"""A worker's account of itself, in its slot: steps, events, and notes on rare things."""

from __future__ import annotations

import mmap
import os
from _thread import RLock, get_ident
from time import monotonic

from ft_profiling.worker import slot
from ft_profiling.worker.slot import LOT, STEP_CAPACITY, STEP_RING, STEPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

Message = dict[str, "Any"]

# Up to so many steps may be a throw-away optimizer's, with initialization still to come.
TRIAL_STEPS = 5
_ENDED_BY_EXEC = (
    *(slot.EXEC_AT, slot.LEAVING_AT, slot.LISTENER),
    *(slot.PHASE_LENGTH, slot.PHASE_SINCE, slot.SAVING_SINCE, slot.EVALUATING_SINCE),
)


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
        self.training_thread = self.main_thread = get_ident()
        self.before_step: Callable[[], None] | None = None  # set only during an evaluation
        self.between_steps: Callable[[], None] | None = None  # set only while a capture runs
        self.split: Callable[[float], None] | None = None  # called after the steps that are drawn
        self.split_below = 0.0
        self.pauses = 0  # saves and side work so far
        self._events = RLock()  # a signal handler may save a checkpoint

    @property
    def number(self) -> float:
        """Of the last step, or 0."""
        return self.cells[STEP_RING + 2 * ((self.count - 1) % STEP_CAPACITY) + 1]

    @property
    def trains_here(self) -> bool:
        """Whether the time of the calling thread is the training's."""
        return get_ident() in (self.training_thread, self.main_thread)

    def step(self, number: float, at: float = 0.0) -> None:
        if self.before_step is not None:
            self.before_step()
        cells, count = self.cells, self.count
        entry = STEP_RING + 2 * (count % STEP_CAPACITY)
        cells[entry] = at or monotonic()
        cells[entry + 1] = number
        cells[STEPS] = self.count = count + 1
        if number * LOT % 1.0 < self.split_below and self.split is not None:
            self.split(number)
        if self.between_steps is not None:
            self.between_steps()

    def first_step(self, source: float, number: float, at: float = 0.0) -> None:
        """The first step counted in this way. Those counted before it no longer count."""
        self.training_thread = get_ident()
        self.cells[slot.FIRST_AT] = at or monotonic()
        self.cells[slot.FIRST_NUMBER] = number
        self.cells[slot.FIRST_INDEX] = self.count
        self.cells[slot.SOURCE] = self.source = source
        self.step(number, at)

    def event(
        self, kind: int, start: float, end: float, number: float, size: int = 0, text: str = ""
    ) -> None:
        """From any thread."""
        with self._events:
            count = int(self.cells[slot.EVENTS])
            entry = slot.EVENT_RING + slot.EVENT_CELLS * (count % slot.EVENT_CAPACITY)
            length = self._put_text(8 * (entry + slot.EVENT_FIELDS), text)
            for cell, value in enumerate((kind, start, end, number, size, length), entry):
                self.cells[cell] = value
            self.cells[slot.EVENTS] = count + 1
            self.pauses += kind != slot.USUAL_SIDE_WORK and start < end

    def add_split(self, *values: float) -> None:
        count = int(self.cells[slot.SPLITS])
        entry = slot.SPLIT_RING + slot.SPLIT_CELLS * (count % slot.SPLIT_CAPACITY)
        for cell, value in enumerate(values, entry):
            self.cells[cell] = value
        self.cells[slot.SPLITS] = count + 1

    def show_phase(self, name: str, since: float) -> None:
        self.cells[slot.PHASE_LENGTH] = self._put_text(slot.PHASE_OFFSET, name)
        self.cells[slot.PHASE_SINCE] = since

    def _put_text(self, offset: int, text: str) -> int:
        encoded = text.encode(errors="replace")[: slot.TEXT_BYTES]
        self._bytes[offset : offset + len(encoded)] = encoded
        return len(encoded)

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
