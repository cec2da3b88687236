"""The table of failed workers that torchrun prints when it gives up. It outweighs other lines."""

import math
import re
from dataclasses import dataclass, replace
from itertools import chain

from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.agents import NO_PID
from ft_profiling.sources.logs.dialects.torchrun import new_agent
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import MOST_RANKS, MOST_WORKERS, UNTIMED, Run, WorkerExit
from ft_profiling.sources.logs.tracebacks import HEADER
from ft_profiling.sources.logs.worker_errors import LoggedError, exception_in

MARKERS = (b"  time ", b"(local_rank: ")
_FIELD = re.compile(
    r"""(?:^\ *|\ \ )(?:
        time\ *:\ (?P<time>\d{4}-\d\d-\d\d_\d\d:\d\d:\d\d)
      | host\ +:\ (?P<host>\S{1,200})
      | rank\ *:\ (?P<rank>\d{1,6})\ \(local_rank:\ (?P<local_rank>\d{1,4})\)
      | exitcode\ *:\ (?P<code>-?\d{1,10})\ \(pid:\ (?P<pid>\d{1,9})\).*
      | traceback\ :\ (?P<traceback>.*)
      | error_file:\ .*
    )$""",
    re.VERBOSE | re.ASCII,
)
_RULING = re.compile(r"[=-]{20,}$|\[\d+\]:$|Failures:$|Root Cause|  <NO_OTHER|\S+ FAILED$")
_MOST_OPEN = 2_000


@dataclass
class _TableEntry:
    at: float = UNTIMED
    host: str | None = None
    ranks: tuple[int, int] | None = None  # global and local
    death: WorkerExit | None = None
    error: LoggedError | None = None


class FailureTables:
    """Reads the tables of one log, line by line."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._entries: dict[str, _TableEntry] = {}  # by label

    def add(self, line: Line) -> bool:
        """Say whether the line belongs to a table."""
        text = line.text
        found = _FIELD.search(text, 0, 400) if ": " in text else None
        if found is None:
            entry = self._entries.get(line.label)
            return entry is not None and (
                self._add_to_traceback(entry, text) or self._rules_off(text)
            )
        if len(self._entries) >= _MOST_OPEN:
            del self._entries[next(iter(self._entries))]
        entry = self._entries.setdefault(line.label, _TableEntry())
        entry.error = None
        if found["time"]:
            entry.at = self._log.calendar.of_line(found["time"]) or UNTIMED
        elif found["host"]:
            entry.host = found["host"]
        elif found["rank"]:
            entry.ranks = int(found["rank"]), int(found["local_rank"])
        elif found["pid"]:
            self._died(line, entry, int(found["pid"]), int(found["code"]))
        elif found["traceback"] == HEADER and entry.death:
            entry.error = LoggedError()
            entry.error.add(HEADER)
        return any(found.groups()) or entry.death is not None

    def _rules_off(self, text: str) -> bool:
        return self._log.run.over and bool(_RULING.match(text))

    def _died(self, line: Line, entry: _TableEntry, pid: int, exit_code: int) -> None:
        entry.death, ranks, entry.ranks = None, entry.ranks, None
        if ranks is None or not 0 <= ranks[0] - ranks[1] < MOST_RANKS:
            return
        agent = self._agent_of(line, entry, pid, ranks[0] - ranks[1])
        agent.node.outcome, agent.first_rank = "failed", ranks[0] - ranks[1]
        agent.node.host = agent.node.host or entry.host
        agent.run.saw(entry.at)
        death = WorkerExit(exit_code, ranks[1], pid=pid)
        if not (agent.teardown and agent.teardown.deaths):
            agent.named(agent.node.last_seen, pid, death, of_function=False)
        if agent.teardown and len(agent.teardown.deaths) < MOST_WORKERS:
            agent.budget.spend(agent.file)
            entry.death = agent.teardown.deaths.setdefault(pid, death)
        if agent.run is self._log.run:
            self._log.ended()

    def _agent_of(self, line: Line, entry: _TableEntry, pid: int, first_rank: int) -> LoggedAgent:
        log = self._log
        speakers = list(log.agents.last_speakers(line.label))
        fitting = [it for it in speakers if it.teardown and it.first_rank in (None, first_rank)]
        if agent := _likeliest(fitting, log.run, entry.host, pid):
            return agent
        silent = [it for it in speakers if it.run is log.run]
        if len(silent) == 1 and not silent[0].teardown:
            agent = silent[0]
        else:
            agent = new_agent(log, line, NO_PID, entry.at)
            log.agents.speaks(agent, NO_PID, entry.at, "")
        agent.node.last_seen = max(agent.node.last_seen, entry.at)
        return agent

    def _add_to_traceback(self, entry: _TableEntry, text: str) -> bool:
        error = entry.error
        if error is None or entry.death is None or not text.startswith("  "):
            entry.error = None
            return False
        error.add(text[2:])
        goes_on = (error.message or "").endswith("Error:") and text.startswith("   ")
        if message := exception_in(text[2:]) or (goes_on and f"{error.message} {text.strip()}"):
            error.say(message)
            # A worker that the agent's signal made raise did not fail by itself.
            entry.death.error = (
                None if error.echoes_a_signal else self._log.budget.keep(replace(error))
            )
        return True


def _likeliest(
    agents: list[LoggedAgent], run: Run, host: str | None, pid: int
) -> LoggedAgent | None:
    """Return the launcher that named the worker, or the one whose table this seems to be."""
    distances = {agent: _distance(agent, pid) for agent in agents}
    nearest = sorted(agents, key=distances.__getitem__)
    # A table lists the others before the worker that its launcher has named.
    recent = [it for it in nearest if it.run is run]
    knowing = (it for it in nearest if not distances[it])
    begun = (it for it in recent if host and it.node.host == host)
    waiting = (it for it in recent if it.first_rank is None or it.node.host is None)
    return next(chain(knowing, begun, waiting), None)


def _distance(agent: LoggedAgent, pid: int) -> float:
    """A node's workers are started one after another, so their pids lie close together."""
    assert agent.teardown
    known = agent.teardown.deaths.keys() | agent.teardown.signalled
    if agent.pid is None and agent.teardown.deaths:
        known = set(agent.teardown.deaths)  # those that it signalled may be another's
    return min((abs(pid - other) for other in known), default=math.inf)
