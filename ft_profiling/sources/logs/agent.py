"""One launcher's history, pieced together from its lines. dates.py explains its times."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ft_profiling.model.errors import InputError
from ft_profiling.model.events import signal_name
from ft_profiling.model.history import Attempt, Failure, NodeHistory, Stop
from ft_profiling.model.vocabulary import Outcome
from ft_profiling.sources.logs.blame import AFTER_ALL_ERRORS, Teardown, failures_of, own_errors
from ft_profiling.sources.logs.held_errors import HeldErrors, MemoryBudget
from ft_profiling.sources.logs.run import UNTIMED, Run, WorkerExit
from ft_profiling.sources.logs.training import LoggedTraining
from ft_profiling.sources.logs.worker_errors import LoggedError

MOST_STARTS = 5_000
_SAME_STOP_S = 1.0
_LAST = 2 * AFTER_ALL_ERRORS


@dataclass(eq=False)
class LoggedAgent:
    """A launcher found in a log. agent_messages.py calls a method for each line it understands."""

    run: Run
    label: str
    node: NodeHistory
    budget: MemoryBudget
    held: HeldErrors
    nvrx: bool
    pid: int | None = None  # torch 2.4 prints a thread's id
    leads: bool = False  # it is the first of its run
    shared: bool = False  # other launchers' lines lie between its own, unlabelled
    logs_starts: bool = False  # as at the INFO level
    openings: tuple[str, ...] = ()  # which of a launcher's first lines it has printed
    workers: int | None = None
    first_rank: int | None = None
    forced: int = 0
    teardown: Teardown | None = None
    hung: list[str] = field(default_factory=list)
    last_line: tuple[float, int] | None = None  # its time and its hash
    others_at_stop: int = 0  # the log's count of other lines when it last named a worker
    stops_then: int = 0  # the log's count of them, when its workers last failed or started
    output_followed: bool = False
    own_error: LoggedError | None = None
    _running: Attempt | None = None
    _closes_after_naming: bool = False

    @property
    def file(self) -> str:
        return self.run.file

    @property
    def ranks(self) -> range | None:
        """Those that it is known to have run."""
        if self.first_rank is None:
            return None
        workers = self.workers or (self.teardown.fewest_workers if self.teardown else 0)
        return range(self.first_rank, self.first_rank + workers)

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
        for error in () if self.shared else self.held.recent(self.label):
            error.spent = True

    def noticed(self, at: float, nodes_waiting: bool = False) -> Teardown:
        """Return the teardown of the running workers, which begins now unless it is under way."""
        if self.teardown and not self._was_another_stop(self.teardown, at):
            return self.teardown
        attempt = self._attempt_that_ran()
        if not attempt.stops:
            attempt.stops = (Stop(at, None, nodes_waiting),)
        self.teardown = Teardown(at, self.held.count, hung=self.hung)
        self.hung = []
        return self.teardown

    def gave_up_on_a_rank(self, why: str) -> None:
        reasons = self.teardown.hung if self.teardown else self.hung
        reasons += [why] * (len(reasons) < 2)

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
            self._claim_errors(teardown)
        self.others_at_stop = self.held.others
        if not self._closes_after_naming and self._running:
            self._running.stops[-1].terminated = at

    def terminated(self, at: float) -> None:
        if self._running and self._running.stops and self._running.stops[-1].terminated is None:
            self._running.stops[-1].terminated = at

    def interrupted(self, at: float, signal: int | str | None) -> None:
        if self.node.outcome is None:
            name = signal_name(signal) if isinstance(signal, int) else signal
            self._end("interrupted", Failure("interrupted", at, signal=name, order=_LAST))

    def interrupted_unseen(self, signal: int | str | None) -> None:
        """Note a signal that only the launcher's traceback tells of, which has no time."""
        spoke_of_it = self.teardown is not None or self.logs_starts
        self.interrupted(self.node.last_seen if spoke_of_it else UNTIMED, signal)
        self.node.last_seen = self.node.last_seen if spoke_of_it else UNTIMED

    def raised(self, error: LoggedError) -> None:
        """Note the launcher's own traceback. It has no time, so it takes the last line's."""
        self.own_error = error
        kind, at = (error.message or "").partition(":")[0], self.node.last_seen
        if kind == "ChildFailedError":
            self.node.outcome = "failed"
        elif kind in ("SignalException", "KeyboardInterrupt"):
            self.interrupted_unseen("SIGINT" if kind == "KeyboardInterrupt" else None)
        elif self.node.outcome is None:
            failure = Failure("agent_error", at, timed=False, message=error.message, order=_LAST)
            failure.traceback = self.budget.keep(replace(error)).traceback
            self._end("failed", failure)
        elif self._running and self._running.failures:
            last = self._running.failures[-1]
            if last.type == "agent_error":  # a chain of exceptions has gone on
                kept = self.budget.keep(replace(error))
                last.message, last.traceback = kept.message, kept.traceback

    def finished(self, at: float) -> None:
        self._attempt_that_ran().finished_at = at
        self.node.outcome = "succeeded"

    def trained_again(self, trainings: Sequence[LoggedTraining]) -> bool:
        """Say whether its launch's last training began after its last stop."""
        stops = self._running.noticed if self._running else []
        if not (stops and trainings and trainings[-1].steps):
            return False
        if trainings[-1] in self.run.trainings[-3:]:
            return trainings[-1].stops_before >= self.stops_then > 0
        return (span := trainings[-1].span) is not None and span[0] > stops[-1]

    def trains(self) -> None:
        """Note that its workers ran at the log's end, even if no line of its own shows that."""
        self._attempt_that_ran()

    def last_teardown(self, at: float) -> Teardown:
        """Return the one for errors at the log's end, which the launcher may not have noticed."""
        restarted = self.teardown and self.teardown.deaths and not self.node.outcome
        if self.teardown is None or restarted:
            if not self.node.outcome or self._running is None:
                self._attempt_that_ran()
            elif not self.logs_starts:
                self._running.start_unseen = True
            self.teardown = Teardown(at, self.held.count)
            self.node.last_seen = max(self.node.last_seen, at)
        return self.teardown

    def close_teardown(self) -> None:
        teardown, ranks, self.teardown = self.teardown, self.ranks, None
        if teardown is None or self._running is None:
            return
        failures = failures_of(teardown, self.first_rank, ranks or range(0))
        self.budget.spend(self.file, max(0, len(failures) - 1))
        self._running.failures += tuple(failures)
        if ranks is not None:
            forced = (death for pid, death in teardown.deaths.items() if pid in teardown.forced)
            self._running.force_killed = tuple(ranks.start + (d.local_rank or 0) for d in forced)
            self._running.ranks = ranks

    def _claim_errors(self, teardown: Teardown) -> None:
        recent = self.held.recent(self.label)
        ranks = self.ranks if self.workers else None
        teardown.errors = self.held.claim(own_errors(teardown, recent, ranks, self.shared))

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


def join_restarts(agents: list[LoggedAgent]) -> list[LoggedAgent]:
    """Without pids, each stop was taken as another node's. One with no table was a restart."""
    joined: list[LoggedAgent] = []
    waiting: dict[tuple[Run, str], LoggedAgent] = {}
    gone = set()
    for agent in agents:
        place, node = (agent.run, agent.label), agent.node
        if agent.pid is None and (earlier := waiting.pop(place, None)):
            earlier.close_teardown()
            node.started_at, agent.openings = earlier.node.started_at, earlier.openings
            own, node.attempts, agent.leads = node.attempts, earlier.node.attempts, earlier.leads
            for attempt in own:
                attempt.ordinal = len(node.attempts)
                node.attempts.append(attempt)
            gone.add(earlier)
        if agent.pid is None and not node.outcome and agent.teardown and agent.teardown.deaths:
            waiting[place] = agent
        joined.append(agent)
    joined = [agent for agent in joined if agent not in gone]
    for agent in joined:
        for attempt in agent.node.attempts:
            attempt.node = agent.node
    return joined


def _note(pids: set[int], pid: int) -> None:
    if len(pids) < 1024:
        pids.add(pid)
