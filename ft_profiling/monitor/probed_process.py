"""What a probed Python shows its agent, in its slot and notes. Times come out as Unix time."""

import ast
import contextlib
import time
from pathlib import Path
from typing import NamedTuple

from ft_profiling.model.places import Visit
from ft_profiling.model.redaction import redact
from ft_profiling.monitor.notes import Notes, RaisedError, Recovery
from ft_profiling.system import processes, py_spy
from ft_profiling.system.mapping import map_file
from ft_profiling.worker import slot

_SOURCES = {
    slot.BY_SCRIPT: "script",
    slot.BY_NEXT_OPTIMIZER: "next_optimizer",
    slot.BY_TRAINER: "trainer",
    slot.BY_TRAINERS_COUNT: "trainers_count",
}
_NO_SLOT = memoryview(bytes(slot.SIZE))


def _entry(position: int) -> int:
    return slot.STEP_RING + 2 * (position % slot.STEP_CAPACITY)


class Event(NamedTuple):
    """A save, a load, side work or a long step; `slot` lists the kinds."""

    end: float
    start: float
    kind: int
    number: int = 0
    size: int = 0
    text: str = ""
    path: str = ""
    holds: int = 0  # as `Contents` found
    guessed: bool = False  # to be a checkpoint
    diverged: bool = False
    networks: int = 0
    spare: str = ""  # the path of another whole copy
    parts: tuple[str, ...] = ()  # the paths of a few of its files

    @property
    def keys(self) -> list[str]:
        starts = range(0, len(self.text), slot.KEY_LENGTH)
        return [self.text[start : start + slot.KEY_LENGTH] for start in starts]


class StepSplit(NamedTuple):
    """The seconds of the step after `number`, which ended `at`, and three parts of them."""

    number: float
    at: float
    seconds: float
    data: float
    gc: float
    peers: float


class HandledError(NamedTuple):
    error: RaisedError
    seen_at: float
    serious: bool
    leaving: bool


class ProbedProcess:
    """It is as of the last `refresh`, but for what is in its slot, once it has one."""

    def __init__(self, stem: Path, epoch: float, spawned_at: float) -> None:
        """`stem` is the path of its files, without their suffixes."""
        self.stem = str(stem)
        self.rank, self.pid = map(int, stem.name.split("-"))
        self._bytes, self.cells = _NO_SLOT, _NO_SLOT.cast("d")
        self._epoch = epoch
        self.notes, self._notes_read = Notes(self.stem + slot.NOTES, epoch, spawned_at), 0.0
        self.unreadable: py_spy.Forbidden | None = None  # each try would go into the kernel's log
        self._events_read, self._collected_s = 0, float("inf")
        self._splits_read, self._path, self._spare = 0, "", ""
        self._parts: tuple[str, ...] = ()
        self._steps_before, self._first_at = 0, 0.0  # of an attempt that began in this process
        self.refresh()

    def refresh(self) -> None:
        if not self.has_slot:
            with contextlib.suppress(OSError, ValueError):
                self._map_slot()
        self._read_new_notes()

    def _read_new_notes(self) -> None:
        count = self.cells[slot.NOTE_COUNT]
        if count != self._notes_read or not self.has_slot:
            with contextlib.suppress(OSError):
                self.notes.read()
                self._notes_read = count

    def _map_slot(self) -> None:
        memory = map_file(self.stem + slot.SLOT, slot.SIZE)
        if memory.cast("d")[slot.LAYOUT] == slot.LAYOUT_ID:
            self._bytes, self.cells = memory, memory.cast("d")
        else:
            self.notes.unseen = "it has another release of ft_profiling than its agent"

    @property
    def has_slot(self) -> bool:
        return self._bytes is not _NO_SLOT

    @property
    def raised(self) -> RaisedError | None:
        return self.notes.raised

    @property
    def exit_words(self) -> str | None:
        """What it gave to sys.exit(), unless it has stepped since."""
        steps, words = self.notes.exit_words or (None, None)
        return words if steps == self.cells[slot.STEPS] else None

    @property
    def listens(self) -> bool:
        return bool(self.cells[slot.LISTENS])

    @property
    def training_thread(self) -> int:
        return int(self.cells[slot.TRAINING_THREAD])

    @property
    def attached_at(self) -> float:
        return self.notes.moments.get("attached") or 0.0

    def _time(self, cell: int) -> float | None:
        return round(self.cells[cell] + self._epoch, 6) if self.cells[cell] else None

    @property
    def source(self) -> str | None:
        if self._steps <= max(self._steps_before, self.cells[slot.FIRST_INDEX]):
            return None
        return _SOURCES.get(self.cells[slot.SOURCE], "optimizer")

    @property
    def _steps(self) -> int:
        """Up to its next recovery, which may have been noted since the last `refresh`."""
        count = int(self.cells[slot.STEPS])
        if self.has_slot:
            self._read_new_notes()
        return self.notes.recoveries[0].steps_before if self.notes.recoveries else count

    @property
    def first_step_at(self) -> float | None:
        if not self.source:
            return None
        if self._steps_before <= self.cells[slot.FIRST_INDEX]:
            return self._time(slot.FIRST_AT)
        self._first_at = self._first_at or self._time(_entry(self._steps_before)) or 0.0
        return self._first_at

    @property
    def last_step_at(self) -> float | None:
        count = self._steps
        return self._time(_entry(count - 1)) if count > self._steps_before else None

    @property
    def last_step(self) -> int | None:
        return int(self.cells[_entry(self._steps - 1) + 1]) if self.source else None

    def return_after(self, death_at: float, joined_at: float | None) -> Recovery | None:
        """After a peer's death, a step in a new process group is one even with no error."""
        if told := next((it for it in self.notes.recoveries if it.stepped_at > death_at), None):
            return told
        count = int(self.cells[slot.STEPS])
        if joined_at is None or joined_at < death_at:
            return None
        recent = range(max(0, count - slot.STEP_CAPACITY), count)
        times = ((index, self._time(_entry(index)) or 0.0) for index in recent)
        first = next(((at, index) for index, at in times if at > joined_at), None)
        self.refresh()  # it may have told of this very step
        if first is None or any(it.stepped_at > death_at for it in self.notes.recoveries):
            return None
        return Recovery(*first, joined_at, None, None, [], None, False)

    def begin_attempt(self, recovery: Recovery | None) -> None:
        """Its node has returned to training. Without a `recovery`, it has not said so itself."""
        self._steps_before = recovery.steps_before if recovery else self._steps
        self._first_at = recovery.stepped_at if recovery else 0.0
        self.notes.parts = {
            -1 - n: part for n, part in enumerate(recovery.parts if recovery else ())
        }
        self.notes.recoveries = [later for later in self.notes.recoveries if later is not recovery]

    @property
    def leaving_at(self) -> float | None:
        """None also if only its main thread is done, and another trains on."""
        return self._since_the_last_step("leaving")

    @property
    def left_group_at(self) -> float | None:
        """When it began to destroy its process group, unless it has joined another or trains on."""
        return self._since_the_last_step("left_group")

    def _since_the_last_step(self, moment: str) -> float | None:
        at = self.notes.moments.get(moment)
        return at if at and at >= (self.last_step_at or at) else None

    @property
    def exec_at(self) -> float | None:
        """When it replaced itself with a program in which the probe has not started."""
        return self.notes.moments.get("exec")

    @property
    def recounted_after(self) -> int:
        """The step after which another optimizer's steps were counted, or 0."""
        return int(self.cells[slot.RECOUNTED_AFTER])

    @property
    def resumed_at(self) -> int | None:
        """By its optimizer's own count."""
        counted = self.cells[slot.SOURCE] in (slot.BY_OPTIMIZER, slot.BY_NEXT_OPTIMIZER)
        return (int(self.cells[slot.RESUMED_AT]) or None) if counted else None

    @property
    def steps_before_the_first(self) -> int | None:
        """By its own numbers, or else by its optimizer's count."""
        if self.cells[slot.SOURCE] in (slot.BY_SCRIPT, slot.BY_TRAINER):
            return max(0, int(self.cells[slot.FIRST_NUMBER]) - 1)
        return self.resumed_at

    @property
    def skipped(self) -> int:
        return int(self.cells[slot.SKIPPED])

    @property
    def evaluating(self) -> bool:
        return bool(self.cells[slot.EVALUATING_SINCE])

    @property
    def _evaluation(self) -> str:
        return slot.EVALUATION if self.cells[slot.EVALUATION_IS_TOLD] else slot.EVAL_MODE

    @property
    def phase(self) -> str | None:
        return self._named_phase or (self._evaluation if self.evaluating else None)

    @property
    def _named_phase(self) -> str:
        if not self.has_slot:
            return next(
                (name for name, _, end in reversed(self.notes.parts.values()) if not end), ""
            )
        return self._text(slot.PHASE_OFFSET, self.cells[slot.PHASE_LENGTH])

    def _text(self, offset: int, length: float) -> str:
        return str(self._bytes[offset : offset + int(length)], errors="ignore")

    def steps_from(self, index: int) -> tuple[list[tuple[int, float]], int]:
        """Numbers and times, and the index to go on from. A fast worker overwrites some."""
        cells = self.cells
        count, first = self._steps, int(cells[slot.FIRST_INDEX])
        index = max(index, first, self._steps_before)
        entries = [
            (int(cells[entry + 1]), cells[entry] + self._epoch)
            for position in range(max(index, count - slot.STEP_CAPACITY), count)
            for entry in [_entry(position)]
        ]
        overwritten = int(cells[slot.STEPS]) + 1 - slot.STEP_CAPACITY - (count - len(entries))
        if overwritten > 0:
            del entries[:overwritten]
            if index == first:
                entries.insert(
                    0, (int(cells[slot.FIRST_NUMBER]), cells[slot.FIRST_AT] + self._epoch)
                )
        return entries, count

    def new_events(self) -> list[Event]:
        count = int(self.cells[slot.EVENTS])
        unread = range(max(self._events_read, count - slot.EVENT_CAPACITY + 1), count)
        self._events_read = count
        found = []
        for event in (self._event(position % slot.EVENT_CAPACITY) for position in unread):
            if event.kind == slot.PATH:
                self._path = self._path[: event.size] + event.text
            elif event.kind == slot.SPARE:
                self._spare = self._path
            elif event.kind == slot.PART:
                self._parts += (self._path,)
            else:
                found.append(event._replace(path=self._path, spare=self._spare, parts=self._parts))
                self._spare, self._parts = "", ()
        return found

    def _event(self, index: int) -> Event:
        entry = slot.EVENT_RING + slot.EVENT_CELLS * index
        kind, start, end, number, size, holds, length = self.cells[
            entry : entry + slot.EVENT_FIELDS
        ]
        text = self._text(8 * (entry + slot.EVENT_FIELDS), length)
        times = end + self._epoch, start + self._epoch
        networks, flags = divmod(int(holds), slot.NETWORK)
        guessed, diverged = bool(flags & slot.GUESSED), bool(flags & slot.DIVERGED)
        event = Event(*times, int(kind), int(number), int(size), text, "", flags % slot.GUESSED)
        return event._replace(guessed=guessed, diverged=diverged, networks=networks)

    def new_splits(self) -> list[StepSplit]:
        cells, found = self.cells, []
        count = int(cells[slot.SPLITS])
        for position in range(max(self._splits_read, count - slot.SPLIT_CAPACITY + 1), count):
            entry = slot.SPLIT_RING + slot.SPLIT_CELLS * (position % slot.SPLIT_CAPACITY)
            number, at, seconds, data, gc, peers = cells[entry : entry + slot.SPLIT_CELLS]
            found.append(StepSplit(number, at + self._epoch, seconds, data, gc, peers))
        self._splits_read = count
        return found

    @property
    def stage(self) -> int | None:
        """Its pipeline stage, or -1 if it sends and receives but its stage is not known."""
        stage = int(self.cells[slot.STAGE])
        return stage - 1 if stage > 0 else stage or None

    @property
    def on_accelerator(self) -> bool:
        return bool(self.cells[slot.ON_ACCELERATOR])

    @property
    def on_device(self) -> bool:
        return bool(self.cells[slot.ON_DEVICE])

    @property
    def waited_for_cpu(self) -> tuple[float, float] | None:
        """The present moment, and how long its main thread has been ready to run without a CPU."""
        try:
            with open(f"/proc/{self.pid}/schedstat", "rb", buffering=0) as file:
                return time.monotonic(), int(file.read().split()[1]) / 1e9
        except (OSError, IndexError, ValueError):
            return None

    @property
    def busy_s(self) -> float | None:
        """How long it has used a CPU, or waited for one."""
        used, waited = processes.cpu_seconds(self.pid), self.waited_for_cpu
        return None if used is None else used + (waited[1] if waited else 0.0)

    def events_cut_short(self, at: float) -> list[Event]:
        """What it has begun since its last step, and not finished."""
        number, last_step = self.last_step or 0, self.last_step_at or at
        saving, end = self._time(slot.SAVING_SINCE), min(at, self.leaving_at or at)
        begun = (
            (saving, slot.SAVE_CUT, ""),
            (self._time(slot.EVALUATING_SINCE), slot.SIDE_WORK, self._evaluation),
            (None if saving else self._time(slot.PHASE_SINCE), slot.SIDE_WORK, self._named_phase),
        )
        return [
            Event(at if kind == slot.SAVE_CUT else end, since, kind, number, 0, text, self._path)
            for since, kind, text in begun
            if since and last_step <= since < at
        ]

    def newly_collected_s(self) -> float:
        """How long the garbage collector has run since the last call, or 0 in the first."""
        before, self._collected_s = self._collected_s, self.cells[slot.COLLECTED_S]
        return max(0.0, self._collected_s - before)

    def parts(self, until: float) -> tuple[list[str], list[float]]:
        """The names of initialization's parts, and a start and an end for each."""
        parts = [part for part in self.notes.parts.values() if part[1] <= until]
        times = [round(moment or until, 6) for _, start, end in parts for moment in (start, end)]
        return [name for name, _, _ in parts], times

    def sampled(self, until: float) -> list[Visit]:
        """Where it stood on its way to this attempt's first step, counted from `until`."""
        for suffix in (slot.PLACES, slot.PLACES_SO_FAR):
            with (
                contextlib.suppress(OSError, ValueError, SyntaxError),
                open(self.stem + suffix) as file,
            ):
                steps, visits = ast.literal_eval(file.read())
                shift = self._epoch - until
                if steps == self._steps_before:
                    return [
                        Visit(part, where and redact(where), start + shift, end + shift, *rest)
                        for part, where, start, end, *rest in visits
                    ]
        return []

    @property
    def has_reported_an_error(self) -> bool:
        return Path(self.stem + slot.HANDLED).exists()

    def handled_error(self) -> HandledError | None:
        """Return the last error that the script was seen to handle, unless it has stepped since."""
        try:
            with open(self.stem + slot.HANDLED) as file:
                at, seen, steps, *weight, message, traceback = ast.literal_eval(file.read())
        except (OSError, ValueError, SyntaxError):
            return None
        if steps != self.cells[slot.STEPS]:
            return None
        error = RaisedError(round(at + self._epoch, 6), message, traceback)
        return HandledError(error, seen + self._epoch, *weight)
