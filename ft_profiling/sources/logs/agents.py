"""Tells apart the torchelastic agents whose lines are in one log."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.held_errors import HeldErrors, MemoryBudget
from ft_profiling.sources.logs.run import UNTIMED, Run

NO_PID = 0  # torch printed none before 2.3

_TOGETHER_S = 10.0
_AGENT_COST = 5  # in attempts, by their memory
_SEARCHED = 64  # launchers of one label, the last to speak first


class LoggedAgents:
    def __init__(self, file: str, budget: MemoryBudget, held: HeldErrors) -> None:
        self.all: list[LoggedAgent] = []
        self.backwards = 0  # how many more lines went back in time than on
        self._file, self._budget, self._held = file, budget, held
        # By label, then by pid or by NVRx's host. The one that spoke last is last.
        self._speakers: dict[str, dict[int | str, LoggedAgent]] = defaultdict(dict)
        self._labels: dict[int | str, str | None] = {}  # by pid; None if several have it

    def get(self, label: str, key: int | str) -> LoggedAgent | None:
        return self._speakers.get(label, {}).get(key)

    def last_speakers(self, label: str) -> Iterator[LoggedAgent]:
        return islice(reversed(self._speakers.get(label, {}).values()), _SEARCHED)

    def new(self, run: Run, label: str, key: int | str, at: float) -> LoggedAgent:
        self._budget.spend(self._file, _AGENT_COST)
        self._set_aside(label, key)
        self._labels[key] = label if self._labels.get(key, label) == label else None
        host = key if isinstance(key, str) else None
        node = NodeHistory("", "", started_at=at, last_seen=at, host=host, source_kind="log")
        agent = LoggedAgent(run, label, node, self._budget, self._held, nvrx=bool(host))
        agent.leads, run.has_agents = not run.has_agents, True
        self.all.append(agent)
        return agent

    def takes_over(self, agent: LoggedAgent) -> None:
        """Give the lines without a pid to this launcher from now on."""
        if self.get(agent.label, NO_PID) is not agent:
            self._set_aside(agent.label, NO_PID)
            self._speakers[agent.label].pop(-id(agent), None)
            self._speakers[agent.label][NO_PID] = agent

    def label_of(self, pid: int) -> str | None:
        """Return that of the one launcher with this pid."""
        return self._labels.get(pid)

    def _set_aside(self, label: str, key: int | str) -> None:
        """Another takes the key. The earlier one's table may still follow."""
        if earlier := self._speakers[label].pop(key, None):
            self._speakers[label][-id(earlier)] = earlier

    def speaks(self, agent: LoggedAgent, key: int | str, at: float, message: str) -> None:
        speakers = self._speakers[agent.label]
        speakers.pop(key, None)
        last = next(reversed(speakers.values()), agent)
        # Only one that has spoken before proves that their lines are mixed, not one after another.
        if last is not agent and agent.last_line and agent.node.outcome is None:
            agent.shared = last.shared = True
        speakers[key] = agent
        if agent.last_line and UNTIMED != at != agent.last_line[0] != UNTIMED:
            self.backwards += 1 if at < agent.last_line[0] else -1
        agent.last_line = at, hash(message)
        agent.node.last_seen = max(agent.node.last_seen, at)

    def has_pid(self, agent: LoggedAgent, pid: int) -> None:
        """Note an NVRx launcher's pid, under which the lines of torch's own code come."""
        speakers = self._speakers[agent.label]
        other = speakers.get(pid, agent)
        if agent.pid not in (None, pid) or (other.nvrx and other.node.host != agent.node.host):
            raise self.mixed_up(pid)
        agent.pid, speakers[pid] = pid, agent

    def check_relaunch(self, earlier: LoggedAgent, key: int | str, at: float) -> None:
        """Tell a relaunch from a second container, since containers give launchers the same pid."""
        node = earlier.node
        got_going = node.outcome or any(attempt.started for attempt in node.attempts)
        together = earlier.openings and not got_going and abs(at - node.last_seen) < _TOGETHER_S
        if together:
            raise self.mixed_up(key)
        self._speakers[earlier.label].pop(earlier.pid or key, None)

    def mixed_up(self, key: int | str) -> InputError:
        return InputError(
            f"{self._file}: the lines of several launchers ({key}) are mixed and cannot be told "
            "apart; give a file for each node, or use srun --label or kubectl logs --prefix"
        )
