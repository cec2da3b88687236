"""One log, read into the lifetimes of the launchers that wrote it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from itertools import islice

from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory
from ft_profiling.sources.logs import messages, tracebacks
from ft_profiling.sources.logs.agent import LoggedAgent, MemoryBudget
from ft_profiling.sources.logs.dates import Calendar
from ft_profiling.sources.logs.failure_table import FailureTable
from ft_profiling.sources.logs.lines import Line, PrefixStripper, blocks

_TORCH = re.compile(
    r"([VIWEC])(\d\d)(\d\d) (\d\d):(\d\d):(\d\d\.\d{6}) +(\d{1,20}) "
    r"\S{0,300}?distributed/(?:elastic/|launcher/|run\.py)\S{0,100}\](?: |$)",
    re.ASCII,
)
_NVRX = re.compile(
    r"(\d{4})-(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d,\d{3}) \[\w{1,9}\] \[(\S{1,200})\] "
    r"\[workload:\S{1,30} infra:\S{1,30}\] \S{1,100}:\d{1,6}(?: |$)",
    re.ASCII,
)
_STORE = re.compile(r"\[[WE](\d\d?)(\d\d) (\d\d):(\d\d):(\d\d\.\d{1,9}) \S+ \[c10d\]", re.ASCII)
_NVRX_PID = re.compile(r"(?:The node '|Node: )\S{1,200}_(\d{1,9})_\d+['\s]", re.ASCII)
_NVRX_UTC = re.compile(r" Time: (\S{10}) (\S{12}) UTC")
_SLURM = re.compile(
    r"\*\*\* (?:JOB|STEP) .{0,200}CANCELLED AT .{0,80}|Detected \d+ oom.kill.{0,160}"
)
_BEFORE_2_4 = re.compile(r"(?:WARNING|ERROR):torch\.distributed\.|\] torch\.distributed\.\S+: \[")
_MARKERS = (
    b"distributed",
    b"[workload:",
    b"[c10d]",
    b"exitcode",
    b"slurmstepd",
    *tracebacks.MARKERS,
)
_TOGETHER_S = 10.0
_AGENT_COST = 5  # in attempts, by their memory
_SEARCHED = 64  # launchers of one label, the last to speak first


class LogParser:
    def __init__(
        self, name: str, calendar: Calendar, budget: MemoryBudget, warn: Callable[[str], None]
    ) -> None:
        self._name, self._calendar, self._budget, self._warn = name, calendar, budget, warn
        self._prefixes = PrefixStripper()
        self._tracebacks = tracebacks.Tracebacks()
        self._agents: list[LoggedAgent] = []
        # By label, then by pid or by NVRx's host. The one that spoke last is last.
        self._speakers: dict[str, dict[int | str, LoggedAgent]] = defaultdict(dict)
        self._tables: dict[str, FailureTable] = defaultdict(lambda: FailureTable(calendar))
        self._ranks_mislead = False
        self._slurm_said: str | None = None
        self._backwards = 0  # how many more lines went back in time than on
        self.why_none = "not a journal, and no line in it is from torchrun or ft_launcher"

    def read(self, file: BufferedIOBase) -> list[LoggedAgent]:
        attentive = False
        for block in blocks(file, self._name, self._warn):
            # Most of a large log is the job's own output, which need not be split into lines.
            marked = any(marker in block for marker in _MARKERS)
            if marked or attentive or self._tracebacks:
                for line in self._prefixes.lines(block):
                    self._read_line(line)
            attentive = marked
        if self._backwards > 0:
            raise InputError(f"{self._name}: the newest lines come first; reverse it with tac")
        for agent in self._agents:
            agent.close_teardown()
        if self._slurm_said:
            self._warn(f"Slurm wrote in the log: {self._slurm_said}")
        return self._agents

    def _read_line(self, line: Line) -> None:
        text = line.text
        if "distributed/" in text and (head := _TORCH.search(text)):
            self._torch_line(self._relabelled(line, head.start()), head, text[head.end() :])
        elif "[workload:" in text and (head := _NVRX.search(text)):
            self._nvrx_line(self._relabelled(line, head.start()), head, text[head.end() :])
        elif "[c10d]" in text and (head := _STORE.match(text)):
            self._store_line(line, head)
        else:
            self._other_line(line)

    def _relabelled(self, line: Line, column: int) -> Line:
        if column and line.text.lstrip().startswith(('{"', '"')):
            raise InputError(
                f"{self._name}: the log's lines are wrapped in JSON or CSV; "
                "extract their text first, for example with jq -r"
            )
        learnt = column and "" not in self._speakers and self._prefixes.learn_host(line, column)
        return learnt or line

    def _torch_line(self, line: Line, head: re.Match[str], message: str) -> None:
        at = self._reading(line, *head.group(2, 3, 4, 5, 6))
        if at is not None and (agent := self._hear(line, int(head[7]), at, message)):
            agent.pid = int(head[7])
            if head[1] == "E":
                messages.function_raised(agent, message)

    def _nvrx_line(self, line: Line, head: re.Match[str], message: str) -> None:
        at = self._reading(line, *head.group(2, 3, 4, 5), head[6].replace(",", "."))
        if at is None:
            return
        self._calendar.learn_year(at, int(head[1]))
        if utc := _NVRX_UTC.search(message):
            self._calendar.learn_zone(at, f"{utc[1]}T{utc[2]}Z")
        agent = self._hear(line, head[7], at, message)
        if agent and (found := _NVRX_PID.search(message)):
            pid, speakers = int(found[1]), self._speakers[line.label]
            other = speakers.get(pid, agent)
            if agent.pid not in (None, pid) or (other.nvrx and other.node.host != head[7]):
                raise self._mixed_up(pid)
            agent.pid, speakers[pid] = pid, agent

    def _store_line(self, line: Line, head: re.Match[str]) -> None:
        """Note a c10d line: the only sign of how long a launcher tried to reach the store."""
        agent = next(self._last_speakers(line.label), None)
        if agent and agent.node.settings and not agent.node.attempts:
            at = self._reading(line, *head.groups())
            agent.node.last_seen = max(agent.node.last_seen, at or 0.0)

    def _reading(self, line: Line, *fields: str) -> float | None:
        month, day, hour, minute = map(int, fields[:4])
        try:
            at = self._calendar.reading(month, day, hour, minute, float(fields[4]))
        except ValueError:
            self._warn(f"Lines with an impossible date in {self._name} were skipped.")
            return None
        if line.stamp:
            self._calendar.learn_zone(at, line.stamp)
        return at

    def _hear(self, line: Line, key: int | str, at: float, message: str) -> LoggedAgent | None:
        opening = messages.OPENING.match(message)
        handler = None if opening else messages.handler_for(message)
        agent = self._speakers.get(line.label, {}).get(key)
        if agent and agent.last_line == (at, hash(message)):
            return None  # a second handler printed it again
        if opening and agent and (opening[0] in agent.openings or agent.node.attempts):
            self._check_relaunch(agent, key, at)
            agent = None
        elif handler and agent and _is_long_over(agent, at):
            agent = None
        if agent is None and not opening and not (handler and "The node" not in message):
            return None  # under torch 2.4, each thread has an id of its own
        agent = self._speaks(agent or self._new_agent(line.label, key, at), key)
        if agent.last_line and at != agent.last_line[0]:
            self._backwards += 1 if at < agent.last_line[0] else -1
        agent.last_line = at, hash(message)
        agent.node.last_seen = max(agent.node.last_seen, at)
        self._tracebacks.interrupt(line.label)
        # No launcher has a rank, so whatever put one here put it before tracebacks too.
        self._ranks_mislead = self._ranks_mislead or (bool(opening) and line.rank is not None)
        if opening:
            agent.openings += (opening[0],)
        elif handler:
            if "Rendezvous complete" in message and _has_just_met(agent):
                raise self._mixed_up(key)
            handler[0](agent, at, handler[1])
        return agent

    def _check_relaunch(self, earlier: LoggedAgent, key: int | str, at: float) -> None:
        """Tell a relaunch from a second container, since containers give launchers the same pid."""
        node = earlier.node
        got_going = node.outcome or any(attempt.started for attempt in node.attempts)
        if earlier.openings and not got_going and abs(at - node.last_seen) < _TOGETHER_S:
            raise self._mixed_up(key)
        self._speakers[earlier.label].pop(earlier.pid or key, None)

    def _mixed_up(self, key: int | str) -> InputError:
        return InputError(
            f"{self._name}: the lines of several launchers ({key}) are mixed and cannot be told "
            "apart; give a file for each node, or use srun --label or kubectl logs --prefix"
        )

    def _new_agent(self, label: str, key: int | str, at: float) -> LoggedAgent:
        self._budget.spend(self._name, _AGENT_COST)
        host = key if isinstance(key, str) else None
        node = NodeHistory("", "", started_at=at, last_seen=at, host=host, source_kind="log")
        agent = LoggedAgent(self._name, label, node, self._budget, self._tracebacks, bool(host))
        self._agents.append(agent)
        return agent

    def _speaks(self, agent: LoggedAgent, key: int | str) -> LoggedAgent:
        speakers = self._speakers[agent.label]
        speakers.pop(key, None)
        last = next(reversed(speakers.values()), agent)
        # Only one that has spoken before proves that their lines are mixed, not one after another.
        if last is not agent and agent.last_line and agent.node.outcome is None:
            agent.shared = last.shared = True
        speakers[key] = agent
        return agent

    def _last_speakers(self, label: str) -> Iterator[LoggedAgent]:
        return islice(reversed(self._speakers.get(label, {}).values()), _SEARCHED)

    def _other_line(self, line: Line) -> None:
        text = line.text
        if self._ranks_mislead:
            line = line._replace(rank=None)
        if line.label in self._speakers and self._continues_a_launcher(line):
            return
        if text.endswith(tracebacks.HEADER):
            line = self._relabelled(line, len(text) - len(tracebacks.HEADER))
        if error := self._tracebacks.add(line):
            speakers = list(self._last_speakers(line.label))
            # Among several, the table that follows says whose workers failed.
            if speakers and not (speakers[0].shared and "ChildFailedError" in text):
                next((a for a in speakers if not a.node.outcome), speakers[0]).raised(error)
        elif "slurmstepd" in text and (found := _SLURM.search(text)):
            self._slurm_said = found[0].strip("* ")
        elif not self._agents and _BEFORE_2_4.search(text):
            self.why_none = "this log is from a torch before 2.4, whose lines are not read"

    def _continues_a_launcher(self, line: Line) -> bool:
        if self._tables[line.label].add(line.text, self._last_speakers(line.label)):
            return True
        if line.text.startswith("  ") and (found := messages.SETTING.match(line.text)):
            agent = next(self._last_speakers(line.label), None)
            if agent and agent.nvrx and not agent.node.attempts:
                messages.setting(agent, agent.node.last_seen, found)
                return True
        return False


def _is_long_over(agent: LoggedAgent, at: float) -> bool:
    """Say whether the launcher ended so long ago that this line is a later one's, with its pid."""
    return bool(agent.node.outcome) and not agent.logs_starts and at - agent.node.last_seen > 60


def _has_just_met(agent: LoggedAgent) -> bool:
    last = agent.node.attempts[-1] if agent.node.attempts else None
    return last is not None and last.rendezvous_completed is not None and not last.stops
