"""Turns what the workers' slots show into records of steps, what lay between, and what before."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence

from ft_profiling.analysis.thresholds import SKIPPED_STEPS
from ft_profiling.analysis.timeline.resume_keys import loaded_at_first
from ft_profiling.journal.records import CollectionRecord, SettingsRecord
from ft_profiling.monitor.event_logs import SaveLog, SideWorkLog, load_record
from ft_profiling.monitor.initialization import initialization_record
from ft_profiling.monitor.probed_process import Event, ProbedProcess
from ft_profiling.monitor.split_log import SplitLog
from ft_profiling.monitor.truncation import has_shrunk
from ft_profiling.recording.recording import Recording
from ft_profiling.recording.step_log import TokenBucket
from ft_profiling.worker import slot

_LONG_COLLECTION_S = 0.3
# Some ranks never step. This long after the others did, the cycle is taken to have ended.
_AWAIT_RANKS_S = 60.0


class ProgressSampler:
    """Lasts for the agent's lifetime, since the journal's allowances do."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._saves = {by_lead: SaveLog(by_lead) for by_lead in (True, False)}
        self._side_work = SideWorkLog()
        self._collections = TokenBucket(100, 600.0)
        self._splits = SplitLog(recording.write)
        self._stepped_before: set[int] = set()
        self._origin_is_told = False  # what joins this launch to an earlier one
        self.begin_attempt()

    def begin_attempt(self) -> None:
        self._lead: tuple[ProbedProcess, str] | None = None
        self._next_step, self._told_of_skips = 0, False
        self._slowest: tuple[float, bool] | None = None
        self._later: list[tuple[Event, ProbedProcess]] = []  # than the steps that were read
        self._loads: list[Event] = []
        self._occupied = False  # the present step holds a save or side work
        self._splits.begin_attempt()

    def sample(self, pythons: Sequence[ProbedProcess], ranks_at_work: int, now: float) -> None:
        """`pythons` holds at most one for each rank, the lowest rank first."""
        stepping = [python for python in pythons if python.source]
        if stepping:
            awaited = ranks_at_work > sum(python.leaving_at is None for python in stepping)
            self._record_slowest(stepping, awaited, now)
            self._record_progress(stepping[0], pythons, now)
            self._record_collections(stepping, now)
            self._splits.sample(stepping, self._recording.steps.long_after)

    def end_attempt(self, pythons: Sequence[ProbedProcess], now: float) -> None:
        self._end_training(pythons, now, float("inf"))
        # To keep a restart small, only one has the path: a rank that raised, if any did.
        with_path = max(
            pythons, key=lambda python: (not python.source, bool(python.raised)), default=None
        )
        for python in pythons:
            if python.source:
                self._stepped_before.add(python.rank)
            else:
                unfinished = initialization_record(
                    python, now, pythons if python is with_path else None
                )
                unfinished.expected_to_step = python.rank in self._stepped_before
                self._recording.write(unfinished)

    def check_the_last_saves(self, now: float) -> None:
        """After an attempt that was stopped."""
        lead = self._lead[0] if self._lead else None
        step = self._recording.steps.number_of(lead.last_step or 0) if lead else None
        for log in self._saves.values():
            save, log.last_whole = log.last_whole, None
            if save and save.path and has_shrunk(save, self._recording.executor):
                log.add(
                    Event(now, now, slot.SAVE_CUT, path=save.path), step, lead.rank if lead else 0
                )
        self._write_saves(everything=True)

    def end_in_process(self, pythons: Sequence[ProbedProcess], at: float, until: float) -> None:
        """What came after `until` is left for the next attempt."""
        self._end_training(pythons, at, until)
        later = self._later
        self.begin_attempt()
        self._later = later

    def _end_training(self, pythons: Sequence[ProbedProcess], now: float, until: float) -> None:
        self.sample(pythons, 0, now)
        events = self._new_events(pythons, until)
        events += [(event, python) for python in pythons for event in python.events_cut_short(now)]
        for event, python in events:
            self._take(event, python)
        self._side_work.end_step(self._recording.steps.is_long(now))
        self._recording.steps.flush()
        self._splits.flush()
        self._write_loads()
        self._write_saves(everything=True)
        self._write_side_work(now, everything=True)

    def _record_slowest(self, stepping: list[ProbedProcess], awaited: bool, now: float) -> None:
        slowest = max(stepping, key=lambda python: python.first_step_at or 0.0)
        first_step = slowest.first_step_at or now
        state = (first_step, awaited and now - first_step < _AWAIT_RANKS_S)
        if state != self._slowest:
            self._slowest = state
            slowest.refresh()
            record = initialization_record(slowest, first_step, None if state[1] else stepping)
            record.first_step, record.awaits_others = state
            self._recording.write(record)

    def _record_progress(
        self, lead: ProbedProcess, pythons: Sequence[ProbedProcess], now: float
    ) -> None:
        log, source = self._recording.steps, lead.source or "script"
        if self._lead != (lead, source):
            self._lead, self._next_step = (lead, source), 0
            log.restart(lead.rank, source, leads=lead.rank == 0)
        log.on_accelerator |= any(python.on_accelerator for python in pythons)
        steps, self._next_step = lead.steps_from(self._next_step)
        if not lead.notes.recoveries:  # or these are already the next attempt's
            log.resumed_at, log.skipped = lead.resumed_at, lead.skipped
        events = deque(self._new_events(pythons, max(now, steps[-1][1]) if steps else now))
        busy = _least_busy(event for event, _ in (*events, *self._later))
        for number, at in steps:
            if events and events[0][0].end <= at:
                while events and events[0][0].end <= at:
                    self._take(*events.popleft())
                self._write_saves(everything=False)
            both_ends = self._side_work.pending and self._end_step(at)
            log.add(number, at, both_ends, busy.get(number), self._occupied)
            self._occupied = False
        for event, python in events:
            self._take(event, python)
        self._write_loads()
        self._write_saves(everything=False)
        log.flush(everything=False)
        self._tell_an_unseen_resume(lead, now)
        if lead.skipped >= SKIPPED_STEPS and not self._told_of_skips:
            self._told_of_skips = True
            said = f"The gradient scaler has skipped the last {lead.skipped} steps."
            self._recording.say(f"{said} Their gradients are not finite.", logging.WARNING)
        self._tell_of_other_optimizers(lead)

    def _tell_of_other_optimizers(self, lead: ProbedProcess) -> None:
        if (each := lead.notes.steps_to_a_turn) and lead.source == "optimizer":
            self._recording.warn(
                f"Steps are those of the first optimizer, which makes {each} for each of "
                f"another's. If the script counts the other's, divide ours by {each}.",
                "turns",
            )
        if step := lead.recounted_after:
            self._recording.warn(
                f"After step {step}, another optimizer's steps were counted, because the first "
                "had stopped. If it trains something else, the counts of steps are off: call "
                "ft_profiling.step(n) to be exact.",
                "recounted",
            )

    def _tell_an_unseen_resume(self, lead: ProbedProcess, now: float) -> None:
        """Without a file that we saw loaded, only its steps can join this launch to its job."""
        node = self._recording.node
        if self._origin_is_told or self._stepped_before or node.attempts[-1].in_process:
            return
        if before := lead.steps_before_the_first:
            self._origin_is_told = True
            if not loaded_at_first(node):
                self._recording.write(SettingsRecord(now, resumed_unseen=before))

    def _new_events(
        self, pythons: Sequence[ProbedProcess], until: float
    ) -> list[tuple[Event, ProbedProcess]]:
        events = [*self._later, *((it, python) for python in pythons for it in python.new_events())]
        events.sort(key=lambda entry: entry[0].end)
        self._later = [entry for entry in events if entry[0].end > until]
        return events[: len(events) - len(self._later)]

    def _take(self, event: Event, python: ProbedProcess) -> None:
        self._occupied |= event.start < event.end and event.kind != slot.USUAL_SIDE_WORK
        if event.kind == slot.LOADED:
            self._loads.append(event)
        elif event.kind in (slot.SIDE_WORK, slot.USUAL_SIDE_WORK):
            self._side_work.add(event, python.rank)
        elif event.kind != slot.LONG_STEP:
            lead, source = self._lead or (None, None)
            counts_alike = source is not None and python.source == source
            before_any = event.end <= (python.first_step_at or event.end)
            known = counts_alike and not before_any
            step = self._recording.steps.number_of(event.number) if known else None
            log = self._saves[python is lead]
            if log.would_displace(event, step):
                self._write_saves(everything=False)
            log.add(event, step, python.rank)

    def _end_step(self, at: float) -> bool:
        """Whether its side work was written, which the analysis then holds against the step."""
        had_some = self._side_work.end_step(self._recording.steps.is_long(at))
        return self._write_side_work(at, everything=False) and had_some

    def _write_side_work(self, now: float, everything: bool) -> bool:
        records = list(self._side_work.take(now, everything))
        for record in records:
            self._recording.write(record)
        return bool(records)

    def _write_saves(self, everything: bool) -> None:
        for log in self._saves.values():
            if record := log.take(everything):
                self._recording.steps.keep_latest()  # the step that the checkpoint holds
                self._recording.write(record)

    def _write_loads(self) -> None:
        if self._loads:
            self._recording.write(load_record(self._loads))
            self._loads = []

    def _record_collections(self, pythons: Sequence[ProbedProcess], now: float) -> None:
        spent = {python.rank: python.newly_collected_s() for python in pythons}
        ranks = [rank for rank, seconds in spent.items() if seconds >= _LONG_COLLECTION_S]
        if ranks and self._collections.has_room(now):
            self._collections.spend(now)
            self._recording.write(CollectionRecord(now, round(max(spent.values()), 3), ranks))


def _least_busy(events: Iterable[Event]) -> dict[int, float]:
    """By the number of each long step, the least time for which a rank computed in it."""
    long = sorted(
        (event for event in events if event.kind == slot.LONG_STEP), key=lambda e: -e.size
    )
    return {event.number: event.size / 1e6 for event in long}
