"""One log as it is read: what the dialects tell their findings to."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ft_profiling.model.errors import InputError
from ft_profiling.sources.logs.agents import LoggedAgents
from ft_profiling.sources.logs.dates import Calendar
from ft_profiling.sources.logs.held_errors import JUST_BEFORE, HeldErrors, MemoryBudget
from ft_profiling.sources.logs.lines import Line, PrefixStripper
from ft_profiling.sources.logs.run import UNTIMED, Cancel, Run, WorkerExit
from ft_profiling.sources.logs.tracebacks import Tracebacks
from ft_profiling.sources.logs.worker_errors import LoggedError

_RUN_COST = 5  # in attempts, by their memory
_AT_ONCE_S = 3.0
_NODES_START_WITHIN_S = 30.0
GRACE_S = 120.0  # for which a job that was cancelled may go on writing
_LONGEST_SILENT_WORK_S = 86_400.0
_A_FEW_LINES = 10
_EARLIEST_DATE = 1e9  # archives and containers date their files to 1970


class Silence(NamedTuple):
    """The longest since the last step or error, between two lines that have a time."""

    since: float | None = None
    until: float | None = None

    @property
    def length_s(self) -> float:
        if self.until is None:
            return -math.inf
        return math.inf if self.since is None else self.until - self.since


class Log:
    def __init__(
        self, name: str, calendar: Calendar, budget: MemoryBudget, warn: Callable[[str], None]
    ) -> None:
        self.name, self.calendar, self.budget, self.warn = name, calendar, budget, warn
        self.held = HeldErrors(name, budget)
        self.prefixes = PrefixStripper(self.held.labels)
        self.tracebacks = Tracebacks(self.held)
        self.agents = LoggedAgents(name, budget, self.held)
        self.runs = [Run(name)]
        self.next_is_of: dict[str, int] = {}  # by label: whose traceback a launcher is repeating
        self.stops = 0  # how often a launcher has said that its workers failed or started
        self.stopped_at = -math.inf
        self._last_time: float | None = None
        self._overwritten = 0
        self._silence, self._errors_then = Silence(), 0

    @property
    def run(self) -> Run:
        return self.runs[-1]

    @property
    def last_time(self) -> float | None:
        return max((at for at in (self._last_time, self.run.last) if at is not None), default=None)

    @property
    def output(self) -> int:
        """How many lines of other output there have been, with each state of a bar."""
        return self.held.others + self._overwritten

    @property
    def silence(self) -> Silence:
        return self._silence if self._errors_then == self.held.count else Silence(self.last_time)

    def time_of(self, line: Line) -> float:
        at = self.calendar.of_line(line.text)
        return UNTIMED if at is None else at

    def reading(self, line: Line, *fields: str) -> float | None:
        """Return the time of a launcher's line, from its month, day, hour, minute and second."""
        month, day, hour, minute = map(int, fields[:4])
        try:
            at = self.calendar.reading(month, day, hour, minute, float(fields[4]))
        except ValueError:
            self.warn(f"Lines with an impossible date in {self.name} were skipped.")
            return None
        if line.stamp:
            self.calendar.learn_zone(at, line.stamp)
        return at

    def relabelled(self, line: Line, column: int) -> Line:
        """Take what stands before a line that we know as its node's label, if it can be one."""
        if column and line.text.lstrip().startswith(('{"', '"')):
            raise InputError(
                f"{self.name}: the log's lines are wrapped in JSON or CSV; "
                "extract their text first, for example with jq -r"
            )
        unlabelled = next(self.agents.last_speakers(""), None)
        return (column and not unlabelled and self.prefixes.learn_host(line, column)) or line

    def other_output(self, line: Line, of_a_step: bool) -> None:
        self.held.others += not line.overwritten
        self._overwritten += line.overwritten
        if (at := self.calendar.of_line(line.text)) is None:
            return
        quiet = Silence() if of_a_step else Silence(self.last_time, at)
        self._silence = max(self.silence, quiet, key=lambda it: it.length_s)
        self._last_time, self._errors_then = at, self.held.count
        requeued = self.run.restarted and self.run.cancel and at > self.run.cancel.at + GRACE_S
        if requeued or self._was_left(at):
            self.next_run()
        if not self.run.over:
            self.run.saw(at)

    def stepped(self, at: float | None) -> None:
        if at is not None and not self.run.over:
            self.run.saw(at)
        self._silence, self._errors_then = Silence(self.last_time), self.held.count
        self.run.broken_link = None

    def workers_change(self, at: float) -> None:
        self.stops, self.stopped_at = self.stops + 1, -math.inf if at == UNTIMED else at

    def relaunched(self, silence: Silence) -> None:
        """Begin a run that only its training shows. The one before ended where the log is quiet."""
        earlier, last = self.run, self.last_time
        if not earlier.over:
            earlier.last = silence.since
            earlier.first = None if silence.since is None else earlier.first
            for training in earlier.trainings[-1:]:
                training.latest = math.inf  # what followed it may be the next launch's
        self.next_run().at_work = True
        if silence.until is not None and last is not None:
            self.run.saw(silence.until)
            self.run.saw(last)

    def goes_on_from(self, earlier: Run) -> None:
        if earlier is not self.run:
            self.run.trainings[:0], earlier.trainings = earlier.trainings, []

    def launcher_starts(self, line: Line, at: float) -> None:
        """Note a launcher's first line. That of another node begins no new run."""
        run = self.run
        labels = {line.label, ""}  # a script's own errors have no node's label
        failed = any(error.uncaught for label in labels for error in self.held.recent(label))
        if run.over or failed or self._is_another_launch(line, at):
            run = self.next_run()
        run.opened_at, run.opened_under, run.others_then = at, line.label, self.held.others
        run.saw(at)

    def workers_start(self, at: float) -> None:
        """Note a line that workers print as they start, and that dying ones may print too."""
        run = self.run
        if run.over and (run.last is None or at > run.last + _AT_ONCE_S):
            run = self.next_run()
        if not run.over:
            run.saw(at)

    def raised(self, error: LoggedError) -> None:
        """Note a worker's error. Long after the end of a run, it shows that there was another."""
        if error.message == "KeyboardInterrupt" and error.uncaught and not self.run.has_agents:
            if not self.run.over:
                self.cancelled(UNTIMED, "SIGINT")
            return
        fatal = error.uncaught and not error.blames_a_peer and not error.echoes_a_signal
        if fatal and not error.spent and self.moved_on:
            self.next_run(with_errors=False)
        error.after_steps = fatal and self.run.has_stepped and not self.run.has_agents

    def exited(self, death: WorkerExit, at: float = UNTIMED) -> None:
        """Note a dead worker, of which a launcher other than torchelastic has told."""
        if self.moved_on and not self.run.has_agents:
            self.next_run(with_errors=False)
        if not self.run.cancel:
            self.budget.spend(self.name)
            death.errors_before = self.held.count
            self.run.exits.append(death)
        self.ended(at)

    def cancelled(self, at: float, signal: str | None = None) -> Cancel:
        if self.run.cancel and self.moved_on and UNTIMED != at > (self.run.last or 0) + GRACE_S:
            self.next_run(with_errors=False)
        cancel = self.run.cancel = self.run.cancel or Cancel(at, self.held.count)
        cancel.signal = cancel.signal or signal
        self.ended(at)
        return cancel

    def ended(self, at: float = UNTIMED) -> None:
        run = self.run
        errors = [] if run.has_agents else self.held.claim_all()
        for error in errors if run.exits[1:] and at != UNTIMED else ():
            error.at = error.at or at  # it came after another node's end
        run.errors += errors
        run.saw(at)
        run.over, run.others_then = True, self.held.others
        run.end_seen = run.end_seen or at != UNTIMED

    def next_run(self, with_errors: bool = True) -> Run:
        """Begin one. `with_errors` gives the errors that are held to the run that ends."""
        self.run.errors += self.held.claim_all() if with_errors else []
        self.budget.spend(self.name, _RUN_COST)
        self.runs.append(Run(self.name))
        return self.run

    def close(self) -> None:
        if not self.run.over and not self.run.errors:
            self.tracebacks.log_ends()
        if self.run.restarted and self.held.others - self.run.others_then > JUST_BEFORE:
            self.next_run()
        self.run.errors += self.held.claim_all()

    def date_runs(self, written: float) -> None:
        """`written` is the file's date, which stands in for the times that its lines lack."""
        for number, run in enumerate(self.runs):
            run.number, run.alone = number, len(self.runs) == 1
            run.written_at = min(max(written, _EARLIEST_DATE), time.time())

    @property
    def moved_on(self) -> bool:
        """Whether the run has ended and more than its last words have followed."""
        lines = (self.held.others - self.run.others_then) // (len(self.held.labels) or 1)
        return self.run.all_ended and lines > _A_FEW_LINES

    def _was_left(self, at: float) -> bool:
        """Say whether the time is so long after a finished training that it is another launch's."""
        run = self.run
        if run.last is None or at < run.last + _LONGEST_SILENT_WORK_S or run.has_agents:
            return False
        return any(training.finished for training in run.sure_trainings[-1:])

    def _is_another_launch(self, line: Line, at: float) -> bool:
        """No worker runs before all nodes have started, so their output parts two launches."""
        run, output = self.run, self.held.others - self.run.others_then
        if run.has_stepped and at >= (run.last or at):
            return True
        if run.opened_at is None or run.opened_under != line.label:
            return False
        if UNTIMED in (at, run.opened_at):
            return output > _A_FEW_LINES
        return at - run.opened_at > (_AT_ONCE_S if output else _NODES_START_WITHIN_S)
