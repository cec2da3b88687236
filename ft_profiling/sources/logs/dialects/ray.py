"""Ray's driver, and Ray Train's controller. lines.py takes off the prefix that names an actor."""

import re

from ft_profiling.sources.logs.dialects.rule import ignore, rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import UNTIMED, WorkerExit


def _starts(log: Log, line: Line, found: re.Match[str]) -> None:
    if log.run.over:
        log.next_run()
    log.prefixes.rank_of_actor.clear()
    log.run.world_size = int(found[1]) or None


def _worker(log: Log, line: Line, found: re.Match[str]) -> None:
    host, pid, rank = found[1], found[2], int(found[3])
    log.budget.spend(log.name)
    log.prefixes.rank_of_actor[pid, host] = rank
    log.prefixes.rank_of_actor.setdefault((pid, ""), rank)  # the driver's node has no ip
    log.run.hosts[rank] = host


def _gives_up_on_them(log: Log, line: Line, found: re.Match[str]) -> None:
    log.exited(WorkerExit(None))
    log.run.restarted = found[1] == "RETRY"


def _task_failed(log: Log, line: Line, found: re.Match[str]) -> None:
    """The driver's traceback goes on with the task's, and ends with the task's exception."""
    log.tracebacks.reaches_the_top(line)


def _dead_actor(log: Log, line: Line, found: re.Match[str]) -> bool:
    """verl names a worker by its node and its number there, which on the first is its rank."""
    error = log.tracebacks.error_of(line)
    if error and (error.message or "").startswith(("ActorDiedError", "RayActorError")):
        name = re.search(r"\tname: \S*_(\d{1,5}):(\d{1,4})$", "\n".join(error.lines), re.MULTILINE)
        error.say(f"{error.message} It ran on {found[1]}.")
        if name and int(name[1]) == 0:
            error.rank = int(name[2])
            log.run.hosts[error.rank] = found[1]
    return False


def _got_a_signal(log: Log, line: Line, found: re.Match[str]) -> None:
    if not line.actor and (log.run.cancel or not log.run.over):
        log.cancelled(UNTIMED, "SIGTERM")


RULES = [
    *rules("x across cluster]", {r"\[repeated \d+x across cluster\]": ignore}),
    *rules(
        "worker group of size", {r"Attempting to start training .{0,30}size (\d{1,5})": _starts}
    ),
    *rules(
        " world_rank=",
        {r"- \((?:node_id=\w+, )?ip=([\w.:]{1,40}), pid=(\d{1,9})\) world_rank=(\d{1,5})": _worker},
    ),
    *rules(
        "[FailurePolicy]",
        {r"\[FailurePolicy\] (?:Decision: \w+\.)?(RETRY|RAISE)": _gives_up_on_them},
    ),
    *rules("RayTaskError", {r"^ray\.exceptions\.RayTaskError": _task_failed}),
    *rules("\tip: ", {r"^\tip: ([\w.:]{1,40})$": _dead_actor}),
    *rules("SIGTERM received at", {r"^\*\*\* SIGTERM received at time=": _got_a_signal}),
]
