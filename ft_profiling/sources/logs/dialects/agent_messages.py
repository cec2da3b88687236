"""What each message of a torchelastic agent means, under torchrun or ft_launcher."""

import math
import re
from collections.abc import Callable

from ft_profiling.model.events import MESSAGE_LIMIT, shorten
from ft_profiling.model.history import LauncherSpan
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.run import MOST_WORKERS, WorkerExit
from ft_profiling.sources.logs.worker_errors import LoggedError, exception_in

Handler = Callable[[LoggedAgent, float, re.Match[str]], object]

OPENING = re.compile(
    r"Rendezvous info:|Using nproc_per_node=|Setting OMP_NUM_THREADS|Starting elastic_operator"
    r"|\[\S*\] starting workers for entrypoint"
)
SETTING = re.compile(r"  (\w{1,40}) *: (.{1,2000})")
_TEXT_SETTINGS = ("entrypoint", "run_id", "rdzv_backend", "rdzv_endpoint")
_NUMBER_SETTINGS = ("min_nodes", "max_nodes", "max_restarts", "monitor_interval")
_DEFAULT_LAST_CALL_S = 30.0
_N = r"(\d{1,9})"


def handler_for(message: str) -> tuple[Handler, re.Match[str]] | None:
    for pattern, handler in _HANDLERS:
        if found := pattern.match(message):
            return handler, found
    return None


def setting(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    name, value, settings = found[1], found[2], agent.node.settings
    if name in _TEXT_SETTINGS:
        settings[name.removeprefix("rdzv_")] = value.rpartition("@")[2][:200]
    elif name == "rdzv_configs" and settings.get("backend") != "static":
        given = re.search(r"'last_call_timeout': '?(\d{1,6})", value)
        settings["last_call_timeout"] = float(given[1]) if given else _DEFAULT_LAST_CALL_S
    elif re.fullmatch(r"\d{1,9}(\.\d{1,9})?", value, re.ASCII):
        if name in _NUMBER_SETTINGS:
            settings[name] = float(value)
        elif name == "nproc_per_node":
            agent.workers = min(math.floor(float(value)), MOST_WORKERS)


def function_raised(agent: LoggedAgent, message: str) -> None:
    """Note the error of an entry point that is a function, which the launcher logs itself."""
    deaths = list(agent.teardown.deaths.values()) if agent.teardown else []
    exited = deaths and (deaths[0].exit_code or 0) > 0
    if exited and not agent.nvrx and (said := exception_in(message)):
        deaths[0].error = agent.budget.keep(LoggedError(message=shorten(said, MESSAGE_LIMIT)))


def _rendezvous_completed(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    agent.upcoming().rendezvous_completed = at


def _result(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    name, number = found[1], int(found[2])
    if name == "global_ranks":
        agent.workers = found[0].count(",") + 1
        agent.first_rank = None if agent.pid is None and agent.shared else number
    elif agent.node.attempts:
        field = {"group_world_size": "node_count", "global_world_sizes": "world_size"}
        setattr(agent.node.attempts[-1], field.get(name, name), number)


def _named(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    exit_code, local_rank, pid = map(int, found.group(1, 2, 3))
    agent.named(at, pid, WorkerExit(exit_code, local_rank, pid=pid), found[4] == "fn")


def _interrupted(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    agent.interrupted(at, int(found[1]) if found[1] else found[2])


def _host(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    agent.node.host = agent.node.host or found[1]


def _nvrx_round(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    agent.upcoming().round = int(found[1])


def _nvrx_joined(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    if not agent.nvrx:
        return
    attempt = agent.upcoming()
    attempt.group_rank, attempt.node_count = int(found[1]), int(found[2])
    if agent.workers:
        agent.first_rank = attempt.group_rank * agent.workers
        attempt.world_size = attempt.node_count * agent.workers


def _nvrx_event(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    spans = agent.node.spans
    match found[1]:
        case "rendezvous_started":
            agent.rendezvous_started(at)
        case "rendezvous_completed":
            agent.upcoming().rendezvous_completed = at
        case "worker_start_started":
            agent.upcoming().start_started = at
        case "worker_start_completed":
            agent.workers_started(at)
        case "failure_detected" if agent.node.outcome is None:
            agent.noticed(at)
        case "worker_terminated":
            agent.terminated(at)
        case "await_round_started" if len(spans) <= len(agent.node.attempts):
            spans.append(LauncherSpan("await_round", at))
        case "await_round_completed" if spans:
            spans[-1].end = at


def _nvrx_hang(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    agent.gave_up_on_a_rank(found[1])


def _nvrx_failed(agent: LoggedAgent, at: float, found: re.Match[str]) -> None:
    agent.node.outcome = agent.node.outcome or "failed"


_ROLE = r"\[\S{0,200}\] "
_TABLE: dict[str, Handler] = {
    rf"  (group_rank|group_world_size|global_ranks|global_world_sizes)=\[?{_N}.*": _result,
    SETTING.pattern: setting,
    rf"(?:Sending|Closing) process {_N} ": lambda a, at, m: a.signalled(at, int(m[1])),
    rf"failed \(exitcode: (-?\d{{1,10}})\) local_rank: (\d{{1,4}}) \(pid: {_N}\) of (\w+)": _named,
    rf"Unable to shutdown process {_N} ": lambda a, at, m: a.force_killed(at, int(m[1])),
    rf"{_ROLE}Rendezvous'ing": lambda a, at, m: a.rendezvous_started(at),
    rf"{_ROLE}Rendezvous complete": _rendezvous_completed,
    rf"{_ROLE}Starting worker group": lambda a, at, m: a.workers_started(at),
    rf"{_ROLE}Detected \d+ new nodes": lambda a, at, m: a.noticed(at, nodes_waiting=True),
    rf"{_ROLE}worker group successfully finished": lambda a, at, m: a.finished(at),
    rf"Received (?:{_N}|Signals\.(SIG\w{{1,9}})) death signal": _interrupted,
    rf"The node '\S*' has joined .* as rank {_N} in a world of size {_N}": _nvrx_joined,
    r"The node '(\S{1,200})_\d+_\d+' ": _host,
    r" *- Cycle: \d+ Event: (\w+) ": _nvrx_event,
    rf"Assigned active rank \d+ \(round={_N}\)": _nvrx_round,
    r"\[Cycle \d+\] ((?:Did not get \w+ heartbeat|Section '|Was out of section).{0,200})": (
        _nvrx_hang
    ),
    r".*Agent's exit code = [1-9]": _nvrx_failed,
}
_HANDLERS = [(re.compile(pattern, re.ASCII), handler) for pattern, handler in _TABLE.items()]
