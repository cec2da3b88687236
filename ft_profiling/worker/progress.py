"""A worker's account of itself, in its slot: steps, events, and notes on rare things."""

from __future__ import annotations

import os
import sys
from _thread import RLock, get_ident
from time import monotonic

from ft_profiling.system.guard import catching
from ft_profiling.worker import accelerators, slot, tracebacks
from ft_profiling.worker.busy_clock import READ_EVERY_S, BusyClock
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.slot import STEP_CAPACITY, STEP_RING, STEPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ft_profiling.worker.saved_files import SavedFiles

Message = dict[str, "Any"]

# Up to so many steps may be a throw-away optimizer's, with initialization still to come.
TRIAL_STEPS = 5
NEVER = 2**62
_LONGEST_PATH = 1024
_LAST_ENTRY = STEP_RING + 2 * (STEP_CAPACITY - 1)
_ENDED_BY_EXEC = (
    *(slot.LISTENS, slot.PHASE_LENGTH, slot.PHASE_SINCE),
    *(slot.SAVING_SINCE, slot.EVALUATING_SINCE),
)


class Progress:
    """The slot is in the worker's own memory until it is shared. Notes reach the agent anyway."""

    def __init__(self, folder: str, rank: str) -> None:
        """Raises OSError if it cannot leave a note."""
        self.stem = os.path.join(folder, f"{int(rank)}-{os.getpid()}")
        self._use(memoryview(self._first_contents()))
        self._shared = self.is_leaving = False
        cells = self.cells
        cells[slot.LAYOUT] = slot.LAYOUT_ID
        for cell in _ENDED_BY_EXEC:
            cells[cell] = 0
        self.source, self.count = cells[slot.SOURCE], int(cells[STEPS])
        self._entry = STEP_RING + 2 * (self.count % STEP_CAPACITY)  # of the next step
        cells[slot.TRAINING_THREAD] = self.training_thread = self.main_thread = get_ident()
        self.before_step: Callable[[], None] | None = None  # set only during an evaluation
        self.on_return: Callable[[float], None] | None = None  # set only where one may be due
        self.end_sampling: Callable[[], None] | None = None  # set while its way to a step is
        self.between_steps: Callable[[], None] | None = None  # set only while a capture runs
        self.look_at_saves: Callable[[], None] | None = None  # set from a save to the next step
        self.look_back: Callable[[], None] | None = None  # set once a sound save has outlasted that
        self.split: Callable[[float], None] = lambda number: None
        self.split_at = NEVER  # the count of steps at which it is called next
        self._clock, self._clock_due = BusyClock(), 0.0
        self.stepped_under: tuple[int, type] | None = None  # the error in whose handler it trains
        self.pauses = 0  # saves and side work so far
        self._events = RLock()  # a signal handler may save a checkpoint
        self._append({"attached": monotonic()})
        if os.access(self.stem + slot.SLOT, os.F_OK):
            self.share()

    def _first_contents(self) -> bytearray:
        """A worker that has called exec finds its own slot, and counts on."""
        with catching(FileNotFoundError), open(self.stem + slot.SLOT, "rb") as file:
            return bytearray(file.read())
        return bytearray(slot.SIZE)

    def _use(self, memory: memoryview) -> None:
        self._bytes, self.cells = memory, memory.cast("d")

    def share(self) -> None:
        """Move the slot into a file that the agent reads. If that fails, the agent is told."""
        with self._events:
            if not self._shared:
                with catching(Exception, then=self._stay_unseen):
                    self._use(_mapped_copy(self._bytes, self.stem + slot.SLOT))
                self._shared = True

    def _stay_unseen(self, error: Exception) -> None:
        debug(error)
        self.note({"unseen": getattr(error, "strerror", None) or tracebacks.message_of(error)})

    @property
    def number(self) -> float:
        """Of the last step, or 0."""
        return self.cells[STEP_RING + 2 * ((self.count - 1) % STEP_CAPACITY) + 1]

    @property
    def last_step_at(self) -> float:
        return self.cells[STEP_RING + 2 * ((self.count - 1) % STEP_CAPACITY)]

    @property
    def recent_step_s(self) -> float:
        """The shorter of the last two, or 0 before there were so many."""
        entries = (STEP_RING + 2 * ((self.count - back) % STEP_CAPACITY) for back in (3, 2, 1))
        first, second, third = (self.cells[entry] for entry in entries)
        return min(second - first, third - second) if first else 0.0

    @property
    def trains_here(self) -> bool:
        """Whether the time of the calling thread is the training's."""
        return get_ident() in (self.training_thread, self.main_thread)

    def step(self, number: float, at: float = 0.0) -> None:
        if self.before_step is not None:
            self.before_step()
        if self.on_return is not None:
            self.on_return(number)
            self._end_sampling()
        cells, entry = self.cells, self._entry
        cells[entry] = at = at or monotonic()
        cells[entry + 1] = number
        if at > self._clock_due:
            self._read_the_clock(number, at)
        self._entry = entry + 2 if entry < _LAST_ENTRY else STEP_RING
        cells[STEPS] = self.count = count = self.count + 1
        if count >= self.split_at:
            self.split(number)
        if self.between_steps is not None:
            self.between_steps()

    def _read_the_clock(self, number: float, at: float) -> None:
        self._clock_due = at + READ_EVERY_S
        self.stepped_under = tracebacks.identity(sys.exc_info()[1])
        began = self.last_step_at
        if (busy_s := self._clock.read(began, at)) is not None:
            self.event(slot.LONG_STEP, at, at, number, round(min(busy_s, at - began) * 1e6))
        if look := self.look_at_saves:
            look()

    def first_step(self, source: float, number: float, at: float = 0.0) -> None:
        """The first step counted in this way. Those counted before it no longer count."""
        self.cells[slot.TRAINING_THREAD] = self.training_thread = get_ident()
        self.on_return, at = None, at or monotonic()
        self._end_sampling()
        self.uses_an_accelerator()
        self.cells[slot.FIRST_AT] = at
        self.cells[slot.FIRST_NUMBER] = number
        self.cells[slot.FIRST_INDEX] = self.count
        self.cells[slot.SOURCE] = self.source = source
        self.step(number, at)

    def _end_sampling(self) -> None:
        if end := self.end_sampling:
            self.end_sampling = None
            end()

    def uses_an_accelerator(self) -> bool:
        """Looks again, and shows the agent, until it does."""
        found = bool(self.cells[slot.ON_ACCELERATOR]) or accelerators.in_use()
        self.cells[slot.ON_ACCELERATOR] = found
        return found

    def leave(self) -> None:
        self.is_leaving = True
        self.note({"leaving": monotonic()})
        self.check_saves()

    def check_saves(self) -> None:
        """Whether the latest are still there, and the latest without NaN."""
        if look := self.look_at_saves:
            look()
        if look := self.look_back:
            look()

    def event(
        self,
        kind: int,
        start: float,
        end: float,
        number: float,
        size: int = 0,
        text: str = "",
        holds: int = 0,
    ) -> None:
        """From any thread."""
        with self._events:
            count = int(self.cells[slot.EVENTS])
            entry = slot.EVENT_RING + slot.EVENT_CELLS * (count % slot.EVENT_CAPACITY)
            length = self._put_text(8 * (entry + slot.EVENT_FIELDS), text)
            for cell, value in enumerate((kind, start, end, number, size, holds, length), entry):
                self.cells[cell] = value
            self.cells[slot.EVENTS] = count + 1
            self.pauses += kind != slot.USUAL_SIDE_WORK and start < end

    def name_checkpoint(self, path: str) -> None:
        """For the saves that are told next. A character takes up to four bytes."""
        most, path = slot.TEXT_BYTES // 4, tracebacks.to_pass_on(path)
        for start in range(0, min(len(path), _LONGEST_PATH) or 1, most):
            self.event(slot.PATH, 0.0, 0.0, 0, start, path[start : start + most])

    def saved(self, kind: int, start: float, number: float, files: SavedFiles) -> None:
        """A `start` of 0 is for one that held up no step."""
        with self._events:
            if spare := files.spare or files.copy:
                self.tell_of_path(slot.SPARE, spare)
            for part in files.parts:
                self.tell_of_path(slot.PART, part)
            self.name_checkpoint(files.path)
            now, holds = monotonic(), files.holds | slot.GUESSED * files.guessed
            holds |= slot.DIVERGED * files.diverged | slot.NETWORK * len(files.networks)
            self.event(kind, start or now, now, number, files.size, files.keys, holds)

    def tell_of_path(self, kind: int, path: str) -> None:
        with self._events:
            self.name_checkpoint(path)
            self.event(kind, now := monotonic(), now, 0)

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
        with catching(OSError, then=debug):
            self._append(facts)

    def _append(self, facts: dict[str, object]) -> None:
        """A Python literal on a line, which spares the worker an import of json."""
        with open(self.stem + slot.NOTES, "ab", buffering=0) as notes:
            notes.write(f"{facts!a}\n".encode())
        self.cells[slot.NOTE_COUNT] += 1

    def reply(self, question: int, answer: Message) -> None:
        """Answer one of the agent's questions, from any thread."""
        import json

        self.write_whole(f"{slot.REPLY}{int(question)}", json.dumps(answer))

    def write_whole(self, suffix: str, text: str) -> None:
        """The agent sees all of the file or nothing."""
        with catching(OSError, then=debug):
            with open(f"{self.stem}{suffix}.new", "wb") as file:
                file.write(text.encode())
            os.replace(file.name, self.stem + suffix)


def _mapped_copy(contents: memoryview, path: str) -> memoryview:
    from ft_profiling.system.mapping import map_file

    # Written in full: a page that a full disk cannot back would kill the worker by SIGBUS.
    # After an exec it is written in place, since the agent has it mapped.
    draft = path if os.access(path, os.F_OK) else path + ".new"
    try:
        with open(draft, "r+b" if draft == path else "wb") as file:
            file.write(contents)
        mapped = map_file(draft, slot.SIZE, writable=True)
    except OSError:
        with catching(OSError):
            os.unlink(draft)  # the job needs what little room there is
        raise
    os.replace(draft, path)
    return mapped
