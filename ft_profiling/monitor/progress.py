"""Turns what the workers' slots show into records of steps, saves and initialization."""

from collections import deque
from collections.abc import Sequence

from ft_profiling.journal.records import InitializationRecord
from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.recording.recording import Recording
from ft_profiling.recording.step_log import SaveLog

# Some ranks never step. This long after the others did, the cycle is taken to have ended.
_AWAIT_RANKS_S = 60.0


class ProgressSampler:
    """Lasts for the agent's lifetime, since the journal's allowances do."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._saves = {by_lead: SaveLog(by_lead) for by_lead in (True, False)}
        self._stepped_before: set[int] = set()
        self.begin_attempt()

    def begin_attempt(self) -> None:
        self._lead: tuple[ProbedProcess, str] | None = None
        self._next_step = 0
        self._slowest: tuple[float, bool] | None = None

    def sample(self, pythons: Sequence[ProbedProcess], ranks_at_work: int, now: float) -> None:
        """`pythons` holds at most one for each rank, the lowest rank first."""
        stepping = [python for python in pythons if python.source]
        if stepping:
            awaited = ranks_at_work > sum(python.leaving_at is None for python in stepping)
            self._record_slowest(stepping, awaited, now)
            self._record_progress(stepping[0], pythons)

    def end_attempt(self, pythons: Sequence[ProbedProcess], now: float) -> None:
        self.sample(pythons, 0, now)
        self._recording.steps.flush()
        for python in pythons:
            if self._lead and (since := python.saving_since) and since < now:
                self._saves[python is self._lead[0]].add(since, now, completed=False)
        for log in self._saves.values():
            if record := log.take(everything=True):
                self._recording.write(record)
        for python in pythons:
            if python.source:
                self._stepped_before.add(python.rank)
            else:
                unfinished = InitializationRecord(now, python.rank, *python.parts(now))
                unfinished.expected_to_step = python.rank in self._stepped_before
                self._recording.write(unfinished)

    def _record_slowest(self, stepping: list[ProbedProcess], awaited: bool, now: float) -> None:
        slowest = max(stepping, key=lambda python: python.first_step_at or 0.0)
        first_step = slowest.first_step_at or now
        state = (first_step, awaited and now - first_step < _AWAIT_RANKS_S)
        if state != self._slowest:
            self._slowest = state
            slowest.read_notes()
            record = InitializationRecord(first_step, slowest.rank, *slowest.parts(first_step))
            record.first_step, record.awaits_others = state
            self._recording.write(record)

    def _record_progress(self, lead: ProbedProcess, pythons: Sequence[ProbedProcess]) -> None:
        log, source = self._recording.steps, lead.source or "script"
        if self._lead != (lead, source):
            self._lead, self._next_step = (lead, source), 0
            log.restart(lead.rank, source, leads=lead.rank == 0)
        saves = sorted((*save, python is lead) for python in pythons for save in python.new_saves())
        entries, self._next_step = lead.steps_from(self._next_step)
        steps = deque(entries)
        for start, end, completed, by_lead in saves:
            while steps and steps[0][1] <= end:
                log.add(*steps.popleft())
            self._saves[by_lead].add(start, end, completed)
            if record := self._saves[by_lead].take(everything=False):
                log.keep_latest()  # the step that the checkpoint holds
                self._recording.write(record)
        for number, at in steps:
            log.add(number, at)
        self._recording.steps.flush(everything=False)
