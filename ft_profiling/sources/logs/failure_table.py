"""The table of failed workers that torchrun prints when it gives up."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ft_profiling.model.events import MESSAGE_LIMIT, shorten
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.blame import WorkerExit
from ft_profiling.sources.logs.dates import Calendar
from ft_profiling.sources.logs.tracebacks import HEADER, LoggedError, names_an_exception

_FIELD = re.compile(
    r"""\ \ (?:
        time\ +:\ (?P<time>\d{4}-\d\d-\d\d_\d\d:\d\d:\d\d)
      | host\ +:\ (?P<host>\S{1,200})
      | rank\ +:\ (?P<rank>\d{1,9})\ \(local_rank:\ (?P<local_rank>\d{1,9})\)
      | exitcode\ +:\ (?P<code>-?\d{1,9})\ \(pid:\ (?P<pid>\d{1,9})\).*
      | traceback\ :\ (?P<traceback>.*)
    )$""",
    re.VERBOSE | re.ASCII,
)
_MOST_WORKERS = 1024


@dataclass
class FailureTable:
    """Reads the tables of one node's output, line by line."""

    calendar: Calendar
    _host: str | None = None
    _ranks: tuple[int, int] | None = None
    _death: WorkerExit | None = None
    _error: LoggedError | None = None

    def add(self, text: str, agents: Iterable[LoggedAgent]) -> bool:
        """Whether the line belongs to the table."""
        found = _FIELD.search(text) if " : " in text else None
        if found is None:
            return self._add_to_traceback(text)
        self._error = None
        if found["time"]:
            self._date(*map(int, re.split(r"[-_:]", found["time"])))
        elif found["host"]:
            self._host = found["host"]
        elif found["rank"]:
            self._ranks = int(found["rank"]), int(found["local_rank"])
        elif found["pid"]:
            self._died(int(found["pid"]), int(found["code"]), agents)
        elif found["traceback"] == HEADER and self._death:
            self._error = LoggedError(None, None)
            self._error.add(HEADER)
        return True

    def _date(self, year: int, month: int, day: int, hour: int, minute: int, second: int) -> None:
        with contextlib.suppress(ValueError):
            self.calendar.learn_year(self.calendar.reading(month, day, hour, minute, second), year)

    def _died(self, pid: int, exit_code: int, agents: Iterable[LoggedAgent]) -> None:
        """Give a worker to the launcher that named it, or else to the one that spoke last."""
        stopping = [(a, a.teardown) for a in agents if a.teardown and a.teardown.deaths]
        knowing = [(a, it) for a, it in stopping if pid in it.deaths or pid in it.signalled]
        knowing = (
            knowing or [(a, it) for a, it in stopping if a.node.host == self._host] or stopping
        )
        self._death, ranks, self._ranks = None, self._ranks, None
        if not knowing or ranks is None:
            return
        agent, teardown = knowing[0]
        agent.node.outcome, agent.first_rank = "failed", ranks[0] - ranks[1]
        agent.node.host = agent.node.host or self._host
        if len(teardown.deaths) < _MOST_WORKERS:
            agent.budget.spend(agent.file)
            self._death = teardown.deaths.setdefault(pid, WorkerExit(ranks[1], exit_code))

    def _add_to_traceback(self, text: str) -> bool:
        error = self._error
        if error is None or self._death is None or not text.startswith("  "):
            self._error = None
            return False
        error.add(text[2:])
        if names_an_exception(text[2:]):
            error.message = shorten(text[2:], MESSAGE_LIMIT)
            # A worker that the agent's signal made raise did not fail by itself.
            stopped = "SignalException" in text or "KeyboardInterrupt" in text
            self._death.error = None if stopped else error
        return True
