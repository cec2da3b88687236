"""One profiler's state: its records so far, and where they go."""

import functools
import logging
import re
import sys
import time
from collections.abc import Callable
from typing import Any

from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.node_cycles import NodeCycle, node_cycles
from ft_profiling.analysis.timeline.jobs import JobHistory, Launch
from ft_profiling.journal import records
from ft_profiling.journal.builder import HistoryBuilder
from ft_profiling.journal.redacting import redact_record
from ft_profiling.model.events import MESSAGE_LIMIT, TRACEBACK_LIMIT, shorten, signal_name
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.report import Report
from ft_profiling.model.vocabulary import ENDINGS, CauseType
from ft_profiling.recording.continuation import ContinuationSearch
from ft_profiling.recording.election import Election
from ft_profiling.recording.export_feed import ExportFeed
from ft_profiling.recording.identity import NodeName, new_header
from ft_profiling.recording.live_job import LiveJob
from ft_profiling.recording.sink import LINGER_S, JournalSink
from ft_profiling.recording.step_log import StepLog
from ft_profiling.render import log_lines, text
from ft_profiling.settings import Settings
from ft_profiling.system import notices, termination_log
from ft_profiling.system.sidecar import Executor, result_of, start_sidecar
from ft_profiling.system.state import state
from ft_profiling.system.threads import TaskThread

EXIT_S = 2.7  # for the summary and all destinations together
_SUMMARY_S = 2.0
_ALIVE_S = 60.0
_EXCEPTION = re.compile(r"[\w.]+(Error|Exception|Interrupt)\b")


class Clock:
    """One reading of the wall clock places the monotonic one, which a time step cannot move."""

    def __init__(self, replayed: Callable[[], float] | None) -> None:
        self.replayed = replayed is not None
        self.read = replayed or time.monotonic
        self.epoch = 0.0 if replayed else time.time() - time.monotonic()

    def place(self, reading: float) -> float:
        return round(reading + self.epoch, 6)

    def now(self) -> float:
        return self.place(self.read())


class Observer:
    """Work that goes on beside the records. An error in one call costs only that call."""

    def tick(self, now: float) -> None:
        """Called twice a second, until the journal ends."""

    def measure(self) -> None:
        """Called after new records, before the cycles that they end are announced."""

    def finish(self, at: float) -> None:
        """Called before the journal's last record."""


class Recording:
    """Used on the recorder's thread only; `say` may be called from any."""

    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        muted: Callable[[], bool],
        dropped: Callable[[], int],
    ) -> None:
        self.settings, self.clock, self._muted = settings, clock, muted
        self.name = NodeName(settings)
        header = new_header(settings, self.name.value, clock.now(), clock.replayed)
        self._builder = HistoryBuilder.of(header)
        self.node = self._builder.primary
        self.steps = StepLog(self.write)
        self.executor = Executor() if clock.replayed else _folder_sidecar()
        self._dropped, self._dropped_said = dropped, 0
        self.summarised = False
        self.verdict: str | None = None
        self.in_pulse: dict[str, Any] = {}  # the pulse's fields that monitors keep up to date
        self._observers: list[Observer] = []
        self._unstored: list[records.Record] = []
        self._announced: dict[NodeHistory, int] = {}
        self._warned: set[object] = set()
        self._log = TaskThread(
            "log", lambda error: None, sys.maxsize if clock.replayed else 100_000
        )
        self._sink = JournalSink(settings.directory, header, self.executor, self.say)
        self._election = Election(self._sink.path, self.executor, clock.replayed)
        complain = functools.partial(self.say, level=logging.WARNING)
        self.job = LiveJob(self.node, self._sink, self.executor, self.analysis, self._leads)
        search = ContinuationSearch(self.job, settings.directory, self.executor, clock.replayed)
        self._feed = ExportFeed(settings, header, self.job, search, self._election, complain)
        for complaint in settings.complaints:
            complain(complaint)

    def observe(self, observer: Observer) -> None:
        self._observers.append(observer)

    def write(self, record: records.Record) -> None:
        if not abs(record.t) < records.LATEST:
            raise ValueError(f"the clock gave {record.t}")
        if not self._muted():
            self.summarised = False
            if isinstance(record, records.FailureRecord):
                _complete(record)
            redact_record(record)
            self._builder.add((record,))
            self._unstored.append(record)

    def say(self, message: str, level: int = logging.INFO) -> None:
        self._log.post(lambda: notices.say(message, level))

    def warn(self, message: str, kind: object = None) -> None:
        """In the log and in the report, once for each message or `kind`."""
        if (kind or message) not in self._warned and len(self._warned) < 100:
            self._warned.add(kind or message)
            self.say(message, logging.WARNING)
            self.write(records.WarningRecord(self.node.last_seen, message))

    def guarded(self, work: Callable[..., object], *arguments: Any) -> None:
        """An error costs this one call, and a warning the first time."""
        try:
            work(*arguments)
        except Exception as error:
            notices.debug(error)
            kind = type(error), getattr(work, "__qualname__", "")
            self.warn(f"Part of the profile is missing: {notices.describe_error(error)}", kind)

    def is_primary(self, participant: str | None) -> bool:
        return (participant or self._builder.header.node) == self.node.id

    def analysis(self, now: float | None = None) -> JobAnalysis:
        """This profiler's participants, up to `now` unless they have ended."""
        builder, running = self._builder.copy(), self.node.ended_at is None
        if running:
            builder.add([*self.steps.pending(), records.AliveRecord(now or self.node.last_seen)])
        builder.primary.alive = running
        nodes = builder.histories()
        job = JobHistory(self.node.job_id or self.node.launch, [Launch(nodes)])
        return analyse_job(job, self._sink.warnings)

    def pass_on(self, tick: bool) -> None:
        """Store and announce what is new."""
        if tick and not self.clock.replayed and self.node.ended_at is None:
            now = self.clock.now()
            for observer in list(self._observers):
                self.guarded(observer.tick, now)
            if self.node.attempts and now - self.node.last_seen > _ALIVE_S:
                self.write(records.AliveRecord(now))
        if tick or self._unstored:
            self._measure()
            self._store()
            self._announce()
        if tick and not self.clock.replayed and self.node.ended_at is None:
            self.job.keep_up()

    def flush(self, now: float) -> None:
        self._store()
        self._sink.flush(time.monotonic() + 1.0)

    def report(self, now: float) -> Report:
        self.flush(now)
        return self.analysis(now).report

    def log_summary(self, now: float) -> None:
        self.say(text.render(self.report(now)))
        self.summarised = True
        self._log.drain(time.monotonic() + 1.0)

    def end(self, at: float, outcome: object) -> None:
        """Write the last record, if it is not written yet."""
        if self.node.ended_at is not None:
            return
        for observer in self._observers:
            self.guarded(observer.finish, at)
        if outcome not in ENDINGS:
            self.warn(f"The outcome {outcome!r} is not succeeded, failed or interrupted.")
        for loss in self._feed.losses():
            self.write(records.WarningRecord(at, loss))
        self.steps.flush()
        self._write_dropped()
        record = records.EndRecord(at, outcome if outcome in ENDINGS else "unknown")
        self._builder.add([record])
        self._measure()  # the last cycles are known only now, but the end stays the last line
        self._unstored.append(record)
        self._store()

    def finish(self, at: float, outcome: object, summary: bool, deadline: float) -> None:
        """End, log the summary, and give every destination what time there is."""
        if self.clock.replayed:
            deadline = time.monotonic() + EXIT_S
        summary_by = deadline - (EXIT_S - _SUMMARY_S)
        try:
            self.end(at, outcome)
            if self.node.attempts or summary:
                self._announce()
            stored = self._sink.flush(summary_by)
            if all(node.group_rank is None for node in self._builder.histories()):
                self._election.conclude(self.node, summary_by if stored else 0.0)
            if summary:
                self._log_at_exit(summary_by if stored else 0.0)
            if summary and self.settings.in_a_pod and outcome != "succeeded":
                self._tell_kubernetes(deadline - 0.4)
        finally:
            self._sink.finish(summary_by + 3600 * self.clock.replayed)
            self.job.let_go()
            self.executor.drain(deadline - 0.4)
            self._feed.finish(self._builder.histories(), deadline - 0.1)
            self._log.finish(deadline)
            self.name.release()

    def withdraw(self, deadline: float) -> None:
        """End, and leave no journal: what was recorded has turned out to be no job."""
        self._sink.withdraw(deadline)
        self._feed.close(deadline)
        self._log.finish(deadline)
        self.name.release()

    def _leads(self) -> bool:
        """Whether this node speaks for the whole job."""
        ranks = {node.group_rank for node in self._builder.histories()}
        return self._election.leads_after is not None if ranks == {None} else 0 in ranks

    def _log_at_exit(self, deadline: float) -> None:
        """Without agents all hosts share one log, where each has told of its own."""
        if self._leads():
            status = self.job.final(deadline)
            self.verdict = status.verdict
            self.say(status.summary)
        elif self.node.launcher.has_agents:
            report = self.analysis().overview
            sure = any(c.cause and c.cause.is_failure and c.cause.certain for c in report.cycles)
            several = len(report.nodes) > 1
            self.verdict = log_lines.verdict(report) if sure or several else None
            part = text.part_of_a_node(report, self.node.id, with_cause=sure)
            self.say(text.render(report) if several else part)

    def _tell_kubernetes(self, deadline: float) -> None:
        leads = self._leads()
        job = (self.job.final(0.0).report if leads else self.analysis().overview).job
        if job.end_cause:
            words = log_lines.last_words(job, with_verdict=leads)
            result_of(self.executor.submit(termination_log.leave_message, words), deadline)

    def _measure(self) -> None:
        for observer in self._observers:
            self.guarded(observer.measure)

    def _announce(self) -> None:
        """Tell of each cycle once, as soon as its end is known."""
        nodes, ended = self._builder.histories(), list[NodeCycle]()
        if self._start_is_awaited():
            return
        for node in nodes:
            told, known = self._announced.get(node, 0), node.cycles_ended
            if known > told:
                self._announced[node] = known
                ended += node_cycles(node, told)[: known - told]
        for view in ended:
            self.say(log_lines.cycle_line(view.cycle, view.node_id))
        self._feed.update(nodes, ended, self._stalled_for())

    def _stalled_for(self) -> float:
        stall = self.in_pulse.get("stall")
        lasts = stall is not None and stall.reported and self.node.ended_at is None
        return self.clock.now() - stall.since if stall and lasts else 0.0

    def _start_is_awaited(self) -> bool:
        """Without an agent, the workers' start may be recorded only after their first step."""
        node = self.node
        awaited = bool(node.attempts) and node.attempts[-1].start_completed is None
        return awaited and node.ended_at is None and not node.launcher.has_agents

    def _store(self) -> None:
        running, pending = self.node.ended_at is None, self.steps.pending()
        if running and self._sink.has_room:
            self._write_dropped()
        latest = max([self.node.last_seen, *(record.t for record in pending)])
        at = latest if self.clock.replayed else self.clock.now()
        unstored, self._unstored = self._unstored, []
        pulse = records.PulseRecord(self.node.source, at, pending, **self.in_pulse)
        self._sink.store(unstored, pulse if running else None)

    def _write_dropped(self) -> None:
        dropped = self._dropped() + self._sink.dropped
        if dropped > self._dropped_said:
            if not self._dropped_said:
                self.say(
                    "Records come faster than they are stored; some are dropped.", logging.WARNING
                )
            self._dropped_said = dropped
            self.write(records.DroppedRecord(self.node.last_seen, dropped))


def _folder_sidecar() -> Executor:
    with state.lock:
        executor: Executor = state.folder_sidecar or start_sidecar(LINGER_S)
        state.folder_sidecar = executor
        return executor


def _complete(failure: records.FailureRecord) -> None:
    """Turn a negative exit code into its signal, cut long texts, and work out an unknown type."""
    if (code := failure.exit_code) is not None and code < 0:
        failure.exit_code, failure.signal = None, failure.signal or signal_name(-code)
    failure.message = shorten(failure.message or "", MESSAGE_LIMIT) or None
    failure.traceback = shorten(failure.traceback or "", TRACEBACK_LIMIT) or None
    if failure.type == "unknown":
        failure.type = _type_of(failure)


def _type_of(failure: records.FailureRecord) -> CauseType:
    if failure.signal:
        return "signal"
    if failure.traceback or _EXCEPTION.match(failure.message or ""):
        return "exception"
    if failure.exit_code is not None:
        return "exit"
    return "exception" if failure.message else "unknown"
