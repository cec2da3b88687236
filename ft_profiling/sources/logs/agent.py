"""One launcher's history, pieced together from its lines. dates.py explains its times."""

from dataclasses import dataclass, field

from ft_profiling.model.errors import InputError
from ft_profiling.model.events import signal_name
from ft_profiling.model.history import Attempt, Failure, NodeHistory, Stop
from ft_profiling.model.vocabulary import Outcome
from ft_profiling.sources.logs.blame import Teardown, WorkerExit, claim_errors, failures_of
from ft_profiling.sources.logs.tracebacks import LoggedError, Tracebacks

MOST_ATTEMPTS = 100_000
MOST_STARTS = 5_000
TEXT_KEPT = 8 << 20
_SAME_STOP_S = 1.0


@dataclass
class MemoryBudget:
    """What bounds the memory that all the logs of one report may take."""

    attempts: int = MOST_ATTEMPTS
    text: int = TEXT_KEPT
    _kept: dict[str, str] = field(default_factory=dict)

    def spend(self, file: str, attempts: int = 1) -> None:
        self.attempts -= attempts
        if self.attempts < 0:
            raise InputError(
                f"{file}: more than {MOST_ATTEMPTS:,} worker starts and failures, counted over "
                "all nodes, which is the limit; read the log in parts"
            )

    def keep(self, text: str | None, fallback: int = 0) -> str | None:
        if text is None or text in self._kept:
            return text and self._kept[text]
        self.text -= len(text.encode())
        return self._kept.setdefault(text, text) if self.text >= 0 else text[:fallback] or None


@dataclass(eq=False)
class LoggedAgent:
    """A launcher found in a log. messages.py calls a method for each line that it understands."""

    file: str
    label: str
    node: NodeHistory
    budget: MemoryBudget
    tracebacks: Tracebacks
    nvrx: bool
    pid: int | None = None  # torch 2.4 prints a thread's id
    shared: bool = False  # other launchers' lines lie between its own, unlabelled
    logs_starts: bool = False  # as at the INFO level
    openings: tuple[str, ...] = ()  # which of a launcher's first lines it has printed
    workers: int | None = None
    first_rank: int | None = None
    forced: int = 0
    teardown: Teardown | None = None
    hung: str | None = None
    last_line: tuple[float, int] | None = None  # its time and its hash
    _running: Attempt | None = None
    _closes_after_naming: bool = False

    def upcoming(self) -> Attempt:
        """The attempt whose workers have yet to start."""
        attempts = self.node.attempts
        if attempts and not (attempts[-1].started or attempts[-1].stops):
            return attempts[-1]
        self.budget.spend(self.file)
        if len(attempts) >= MOST_STARTS:
            raise InputError(
                f"{self.file}: a launcher starts its workers more than {MOST_STARTS:,} times, "
                "which is the limit; read the log in parts"
            )
        return self.node.begin_attempt()

    def rendezvous_started(self, at: float) -> None:
        self.logs_starts = True
        self.terminated(at)
        self.close_teardown()
        attempt = self.upcoming()
        if attempt.rendezvous_started is None:
            attempt.rendezvous_started = at

    def workers_started(self, at: float) -> None:
        self.logs_starts = True
        self.close_teardown()
        last = self.node.attempts[-1] if self.node.attempts else None
        starting = last and last.start_started is not None and last.start_completed is None
        self._running = last if last and starting else self.upcoming()
        self._running.start_completed = at
        for error in () if self.shared else self.tracebacks.recent(self.label):
            error.spent = True

    def noticed(self, at: float, nodes_waiting: bool = False) -> Teardown:
        """Return the teardown of the running workers, which begins now unless it is under way."""
        if self.teardown and not self._was_another_stop(self.teardown, at):
            return self.teardown
        attempt = self._attempt_that_ran()
        if not attempt.stops:
            attempt.stops = (Stop(at, None, nodes_waiting),)
        self.teardown = Teardown(at, self.tracebacks.recent(self.label), hung=self.hung)
        self.hung = None
        return self.teardown

    def signalled(self, at: float, pid: int) -> None:
        if self.node.outcome != "succeeded":
            _note(self.noticed(at).signalled, pid)

    def force_killed(self, at: float, pid: int) -> None:
        self.forced += 1
        if self.teardown:
            _note(self.teardown.forced, pid)
            if not self.nvrx and self._running:
                self._running.stops[-1].terminated = at

    def named(self, at: float, pid: int, death: WorkerExit, of_function: bool) -> None:
        """Note a failed worker. torchrun names it once the others are gone, NVRx before."""
        teardown = self.teardown
        if teardown is None or (teardown.deaths and not self.logs_starts):
            self.close_teardown()
            teardown = self.noticed(at)
        self._closes_after_naming = self.nvrx or of_function
        if not teardown.deaths:
            teardown.deaths[pid] = death
            claim_errors(teardown, self.tracebacks.recent(self.label), self._ranks(), self.shared)
        if not self._closes_after_naming and self._running:
            self._running.stops[-1].terminated = at

    def terminated(self, at: float) -> None:
        if self._running and self._running.stops and self._running.stops[-1].terminated is None:
            self._running.stops[-1].terminated = at

    def interrupted(self, at: float, signal: int | str | None) -> None:
        if self.node.outcome is None:
            name = signal_name(signal) if isinstance(signal, int) else signal
            self._end("interrupted", Failure("interrupted", at, signal=name))

    def raised(self, error: LoggedError) -> None:
        """Note the launcher's own traceback. It has no time, so it takes the last line's."""
        kind, at = (error.message or "").partition(":")[0], self.node.last_seen
        if kind == "ChildFailedError":
            self.node.outcome = "failed"
        elif kind in ("SignalException", "KeyboardInterrupt"):
            self.interrupted(at, "SIGINT" if kind == "KeyboardInterrupt" else None)
        elif self.node.outcome is None:
            failure = Failure("agent_error", at, timed=False, message=error.message)
            failure.traceback = self.budget.keep(error.traceback)
            self._end("failed", failure)
        elif self._running and self._running.failures:
            last = self._running.failures[-1]
            if last.type == "agent_error":  # a chain of exceptions has gone on
                last.message, last.traceback = error.message, self.budget.keep(error.traceback)

    def finished(self, at: float) -> None:
        self._attempt_that_ran().finished_at = at
        self.node.outcome = "succeeded"

    def close_teardown(self) -> None:
        teardown, self.teardown = self.teardown, None
        if teardown is None or self._running is None:
            return
        failures = failures_of(teardown, self.first_rank, self.workers)
        self.budget.spend(self.file, max(0, len(failures) - 1))
        for failure in failures:
            failure.message = self.budget.keep(failure.message, fallback=200)
            failure.traceback = self.budget.keep(failure.traceback)
        self._running.failures += tuple(failures)
        if self.first_rank is not None:
            forced = (death for pid, death in teardown.deaths.items() if pid in teardown.forced)
            self._running.force_killed = tuple(self.first_rank + d.local_rank for d in forced)

    def _end(self, outcome: Outcome, failure: Failure) -> None:
        stopping = self.teardown is not None and not self.teardown.deaths and outcome == "failed"
        if stopping and self.teardown:
            failure.at = self.teardown.at  # the workers were stopped because of this error
        elif self._running is None and outcome == "failed" and not self.logs_starts:
            self._running = self.upcoming()
        elif outcome == "interrupted" and not self._in_rendezvous():
            self.noticed(failure.at)
        self._running = self._running or self.upcoming()
        self._running.failures += (failure,)
        self.node.outcome = outcome

    def _in_rendezvous(self) -> bool:
        return self.logs_starts and not (self.node.attempts and self.node.attempts[-1].started)

    def _was_another_stop(self, teardown: Teardown, at: float) -> bool:
        if self.logs_starts or self.node.outcome:
            return False
        over = bool(teardown.deaths) and not self._closes_after_naming
        return over or at - teardown.at > _SAME_STOP_S

    def _attempt_that_ran(self) -> Attempt:
        """Return the attempt whose workers have just ended, even if no line showed their start."""
        self.close_teardown()
        if self._running is None or (self._running.stops and not self.logs_starts):
            self._running = self.upcoming()
            self._running.start_unseen = True
        return self._running

    def _ranks(self) -> range | None:
        if self.first_rank is None or self.workers is None:
            return None
        return range(self.first_rank, self.first_rank + self.workers)


def _note(pids: set[int], pid: int) -> None:
    if len(pids) < 1024:
        pids.add(pid)
