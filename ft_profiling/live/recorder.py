"""The one thread that owns a profiler's state. All other threads only put work on its queue."""

import atexit
import contextlib
import functools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ft_profiling import notices
from ft_profiling.analysis.account import Account, account_for
from ft_profiling.analysis.jobs import JobHistory, Launch
from ft_profiling.background import Background, wait_for
from ft_profiling.journal import Record
from ft_profiling.journal.fold import Fold
from ft_profiling.live.announcer import Announcer
from ft_profiling.live.election import Election
from ft_profiling.live.feed import Feed
from ft_profiling.live.identity import NodeName, new_header
from ft_profiling.live.job_so_far import JobSoFar
from ft_profiling.live.peers import group_rank
from ft_profiling.live.sink import LINGER_S, JournalSink
from ft_profiling.live.steplog import StepLog
from ft_profiling.live.summary import job_summary, own_summary
from ft_profiling.report import Report
from ft_profiling.reports import text
from ft_profiling.settings import Settings
from ft_profiling.system import descriptors
from ft_profiling.system.sidecar import Executor, Threads, disconnect_all, start_sidecar

Answer = TypeVar("Answer")

TICK_S = 0.5
QUEUE_LIMIT = 100_000
EXIT_S = 2.7  # for the summary and all destinations together
_SUMMARY_S = 2.0
_ALIVE_S = 60.0
_BATCH = 512
_OUTCOMES = ("succeeded", "failed", "interrupted", "unknown")

_open: set["Recorder"] = set()


class Recorder:
    """`submit`, `report`, `log_summary` and `close` are for any thread; the rest for its own."""

    def __init__(self, settings: Settings, clock: Callable[[], float] | None = None) -> None:
        self.settings = settings
        self.enabled, self.hooked, self.closed = True, False, False
        self.replay = clock is not None
        # One reading of the wall clock places the monotonic one, which a time step cannot move.
        self.clock = clock or time.monotonic
        self.epoch = 0.0 if clock else time.time() - time.monotonic()
        # A replay runs as fast as it can and harms no job, so it loses nothing.
        self.limit = sys.maxsize if clock else QUEUE_LIMIT
        self.inbox: SimpleQueue[tuple[Any, ...]] = SimpleQueue()  # work, time, arguments...
        self.dropped = self._dropped_said = 0
        self._name = NodeName(settings)
        self.header = new_header(settings, self._name.value, self.now(), self.replay)
        self.fold = Fold(self.header)
        self.steps = StepLog()
        self.tickers: list[Callable[[float], None]] = []  # called every TICK_S with the time
        self.finishers: list[Callable[[float], None]] = []  # called before the end record
        self.measurers: list[Callable[[], None]] = []  # called before cycles are announced
        self._unstored: list[Record] = []
        self._warned: set[str] = set()
        self._errors_told: set[tuple[type, str]] = set()
        self._log = Background("log", lambda error: None, self.limit)
        self.executor = Threads() if clock else _folder_sidecar()
        self._sink = JournalSink(settings.directory, self.header, self.executor, self.say)
        self._election = Election(self._sink.path, self.executor, self.replay)
        so_far = JobSoFar(settings.directory, self.executor)
        feed = Feed(settings, self.header, so_far, self._election, self.say)
        self._announcer = Announcer(feed, self.say)
        self._running, self._summarised = True, False
        self._paused_until: SimpleQueue[None] | None = None
        for complaint in settings.complaints:
            self.say(complaint, logging.WARNING)
        threading.Thread(target=self._run, name="ft_profiling", daemon=True).start()
        _open.add(self)

    def now(self) -> float:
        return round(self.clock() + self.epoch, 6)

    def submit(self, work: Callable[..., None], *arguments: Any) -> None:
        """Have `work(recorder, now, *arguments)` called on the recorder's thread."""
        if self.inbox.qsize() < self.limit:
            self.inbox.put((work, self.clock(), *arguments))
        else:
            self.dropped += 1

    def report(self) -> Report:
        report = self._ask(self._report_so_far, wait_s=3600)
        return report or self.account().report

    def log_summary(self) -> None:
        self._ask(self._log_summary, EXIT_S)

    def close(self, outcome: object, summary: bool = True) -> None:
        if not self.closed:
            self.closed = True
            deadline = time.monotonic() + EXIT_S
            wait_s = 3600 if self.replay else EXIT_S + 0.1
            self._ask(lambda at: self._finish(at, outcome, summary, deadline), wait_s)

    @contextlib.contextmanager
    def giving_way(self) -> Iterator[None]:
        """Around a call in which the job opens many files. Near its limit, we then open none."""
        resumed: SimpleQueue[None] = SimpleQueue()
        try:
            if not descriptors.are_free():
                self._ask(lambda at: self._pause_until(resumed), wait_s=EXIT_S)
            yield
        finally:
            resumed.put(None)

    def _pause_until(self, resumed: "SimpleQueue[None]") -> None:
        disconnect_all()
        self._paused_until = resumed

    def _ask(self, question: Callable[[float], Answer], wait_s: float) -> Answer | None:
        """None if the question failed, took too long, or came after the end."""
        if not self._running:
            return None
        answers: SimpleQueue[list[Answer]] = SimpleQueue()

        def answer(_: Recorder, at: float) -> None:
            found = []
            try:
                found.append(question(at))
            finally:
                answers.put(found)

        self.inbox.put((answer, self.clock()))
        deadline = time.monotonic() + wait_s
        while self._running and time.monotonic() < deadline:
            found = wait_for(answers, min(deadline, time.monotonic() + 0.1))
            if found is not None:
                return found[0] if found else None
        return None

    def write(self, record: Record) -> None:
        if self.hooked and not self.enabled:
            return
        self._summarised = False
        self.fold.add((record,))
        self._unstored.append(record)

    def write_steps(self, everything: bool) -> None:
        for record in self.steps.take(everything):
            self.write(record)

    def say(self, message: str, level: int = logging.INFO) -> None:
        self._log.post(lambda: notices.say(message, level))

    def warn(self, message: str) -> None:
        """Once in the log, and in the report."""
        if message not in self._warned and len(self._warned) < 100:
            self._warned.add(message)
            self.say(message, logging.WARNING)
            self.write({"t": self.fold.primary.last_seen, "k": "warning", "text": message})

    def account(self, now: float | None = None) -> Account:
        """This profiler's participants, up to `now` unless they have ended."""
        primary = self.fold.primary
        if now is not None and primary.ended_at is None:
            self.fold.add([*self.steps.pending(), {"t": now, "k": "alive"}])
        nodes = self.fold.histories()
        for node in nodes:
            node.alive = primary.ended_at is None
        account = account_for(JobHistory(primary.job_id or primary.launch, [Launch(nodes)]))
        return account.with_warnings(self._sink.warnings)

    def _run(self) -> None:
        next_tick = time.monotonic() + TICK_S
        while self._running:
            with contextlib.suppress(Empty):
                self._work_off(self.inbox.get(timeout=max(0, next_tick - time.monotonic())))
            due = time.monotonic() >= next_tick
            next_tick = time.monotonic() + TICK_S if due else next_tick
            self.guarded(self._pass_on, due)
        self.limit = 0

    def _work_off(self, item: tuple[Any, ...]) -> None:
        """This item and those behind it, up to a batch; raises Empty if they run out."""
        for taken in range(1, _BATCH + 1):
            self.guarded(item[0], self, round(item[1] + self.epoch, 6), *item[2:])
            if resumed := self._paused_until:
                self._paused_until = resumed.get()
            if taken == _BATCH or not self._running:
                return
            item = self.inbox.get_nowait()

    def guarded(self, work: Callable[..., None], *arguments: Any) -> None:
        """An error costs this one call, and a warning the first time."""
        try:
            work(*arguments)
        except Exception as error:
            if (kind := (type(error), getattr(work, "__qualname__", ""))) not in self._errors_told:
                self._errors_told.add(kind)
                self.warn(f"Part of the profile is missing: {notices.describe_error(error)}")

    def _pass_on(self, tick: bool) -> None:
        if not self._running:
            return
        if tick and not self.replay:
            self._tick(self.now())
        if tick or self._unstored:
            self._measure()
            self._store()
            self._announcer.announce(self.fold.histories(), self.account)

    def _tick(self, now: float) -> None:
        if not descriptors.are_free():
            disconnect_all()
        for ticker in list(self.tickers):
            self.guarded(ticker, now)
        node = self.fold.primary
        if node.attempts and node.ended_at is None and now - node.last_seen > _ALIVE_S:
            self.write({"t": now, "k": "alive"})

    def _measure(self) -> None:
        for measure in self.measurers:
            self.guarded(measure)

    def _store(self) -> None:
        primary, pending = self.fold.primary, self.steps.pending()
        if self._sink.has_room and primary.ended_at is None:
            self._write_dropped()
        latest = max([primary.last_seen, *(record["t"] for record in pending)])
        records, self._unstored = self._unstored, []
        at = latest if self.replay else self.now()
        self._sink.store(records, at, pending if primary.ended_at is None else None)

    def _write_dropped(self) -> None:
        dropped = self.dropped + self._sink.dropped
        if dropped > self._dropped_said:
            if not self._dropped_said:
                self.say(
                    "Records come faster than they are stored; some are dropped.", logging.WARNING
                )
            self._dropped_said = dropped
            self.write({"t": self.fold.primary.last_seen, "k": "dropped", "count": dropped})

    def _flush(self, now: float) -> bool:
        self._store()
        return self._sink.flush(time.monotonic() + 1.0)

    def _report_so_far(self, now: float) -> Report:
        self._flush(now)
        return self.account(now).report

    def _log_summary(self, now: float) -> bool:
        self.say(text.render(self._report_so_far(now)))
        self._summarised = True
        return self._log.drain(time.monotonic() + 1.0)

    def _finish(self, at: float, outcome: object, summary: bool, deadline: float) -> bool:
        if self.replay:
            deadline = time.monotonic() + EXIT_S
        summary_by = deadline - (EXIT_S - _SUMMARY_S)
        try:
            self.end(at, outcome)
            if self.fold.primary.attempts or summary:
                self._announcer.announce(self.fold.histories(), self.account)
            stored = self._sink.flush(summary_by)
            leads = self._leads(summary_by if stored else 0.0)
            if summary:
                job = self.fold.primary, self.settings.directory, self.executor
                whole = job_summary(*job, summary_by) if leads and stored else None
                self.say(whole or own_summary(self.account(), leads))
        finally:
            self._sink.finish(summary_by + 3600 * self.replay)
            self.executor.drain(deadline - 0.4)
            self._announcer.finish(deadline - 0.1)
            self._log.finish(deadline)
            self._name.release()
            self._running = False
            _open.discard(self)
        return True

    def _leads(self, deadline: float) -> bool:
        """Whether this node speaks for the whole job as it ends."""
        ranks = {group_rank(node) for node in self.fold.histories()}
        if ranks != {None}:
            return 0 in ranks
        self._election.conclude(self.fold.primary, deadline)
        return self._election.leads_after is not None

    def end(self, at: float, outcome: object) -> None:
        """Write the last record, if it is not written yet."""
        if self.fold.primary.ended_at is not None:
            return
        self.tickers.clear()
        for finisher in self.finishers:
            self.guarded(finisher, at)
        if outcome not in _OUTCOMES:
            self.warn(f"The outcome {outcome!r} is not succeeded, failed or interrupted.")
        for loss in self._announcer.losses():
            self.write({"t": at, "k": "warning", "text": loss})
        self.write_steps(everything=True)
        self._write_dropped()
        record = {"t": at, "k": "end", "outcome": outcome if outcome in _OUTCOMES else "unknown"}
        self.fold.add([record])
        self._measure()  # the last cycles are known only now, but the end stays the last line
        self._unstored.append(record)
        self._store()

    def _leave(self) -> None:
        """The process exits and nobody closed us."""
        if self.closed:
            return
        self._ask(self._flush, 1.0)
        if self.fold.primary.attempts and not self.replay:
            self.close("unknown", summary=not self._summarised)
        self._name.release()


@functools.cache
def _folder_sidecar() -> Executor:
    """One for all of this process's profilers."""
    return start_sidecar(LINGER_S)


@atexit.register
def _leave_all() -> None:
    for recorder in list(_open):
        recorder._leave()


def _disown_all() -> None:
    for recorder in _open:
        recorder.closed, recorder._running, recorder.limit = True, False, 0
    _open.clear()
    _folder_sidecar.cache_clear()


os.register_at_fork(after_in_child=_disown_all)
