"""Figures and causes in words, for every format that a person reads."""

import re

from ft_profiling.model.events import signal_name
from ft_profiling.model.quantities import duration
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import Cause, Cycle

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WORKER_SIGNALS = {
    "SIGKILL": "usually the out-of-memory killer",
    "SIGSEGV": "a crash in native code",
    "SIGABRT": "an abort in native code",
    "SIGBUS": "usually a full /dev/shm",
    "SIGILL": "a library built for another processor",
    "SIGFPE": "an arithmetic fault in native code",
    "SIGXFSZ": "a file grew past its size limit",
    "SIGXCPU": "it used up its CPU time limit",
    "SIGTERM": "something else asked it to stop",
}
_AGENT_SIGNALS = {
    "SIGHUP": "usually a terminal or SSH connection that closed; use tmux or a batch job",
    "SIGINT": "usually Ctrl-C",
    "SIGTERM": "usually the scheduler: preemption, a time limit or a cancel",
    "SIGUSR1": "usually the scheduler's notice of a time limit",
    "SIGQUIT": "usually Ctrl-\\",
}
_KINDS = {
    "exception": "error",
    "signal": "killed by a signal",
    "exit": "early exit",
    "stall": "stall that passed",
    "unknown": "cause not seen",
    "hardware": "hardware fault",
    "network": "network fault",
    "storage": "storage error",
    "numerical": "numerical error",
    "user_code": "error in code or data",
    "relaunch": "launched again",
    "membership_change": "nodes changed",
}
_REASONS = {
    "time_limit": "reached its time limit",
    "preempted": "was preempted",
    "evicted": "was evicted",
    "cancelled": "was cancelled",
    "requeued": "was requeued",
    "node_failure": "was stopped because a node failed",
}


def plain(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    text = re.sub(r"[ \t]*[\n\r\t]+\s*", " ", text)
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def kind_in_words(kind: str) -> str:
    return _KINDS.get(kind) or kind.replace("_", " ")


def cause_in_words(
    cause: Cause, hung_for: str | None = None, with_place: bool = False, with_category: bool = True
) -> str:
    """Who did what, without the message."""
    words = _what_happened(cause, f"hung for {hung_for}" if hung_for else "hung")
    if with_place and cause.where and cause.where not in (cause.message or ""):
        words += f" at {cause.where.removesuffix(' in <module>')}"
    if with_category and cause.category and cause.type != "hang":
        words += f" [{cause.category.replace('_', ' ')}]"
    if cause.type != "hang" and (others := [rank for rank in cause.ranks if rank != cause.rank]):
        words += f", like {ranks_in_words(others)}"
    doubtful = not cause.certain and (
        cause.ranks or cause.rank is not None or cause.type == "node_lost"
    )
    return plain(words + (" (not certain)" if doubtful else ""))


def _what_happened(cause: Cause, hung: str) -> str:
    where = f" on {cause.node}" if cause.node else ""
    who = ("a worker" if cause.rank is None else f"rank {cause.rank}") + where
    match cause.type:
        case "exception":
            return f"{who} raised an exception"
        case "signal" if cause.rank is None and cause.signal == "SIGKILL" and cause.message:
            return f"a process{where} was killed by SIGKILL"  # its message says which
        case "signal":
            return f"{who} was killed by {cause.signal}{_meaning(cause, cause.signal)}"
        case "exit" if cause.exit_code is None:
            return f"{who} exited"
        case "exit":
            return f"{who} exited with code {cause.exit_code}{_exit_meaning(cause)}"
        case "hang":
            if cause.rank is None and cause.ranks:
                return f"{ranks_in_words(cause.ranks)}{where} {hung}"
            named = cause.node or cause.rank is not None
            disagree = cause.category == "user_code"
            if named or disagree or cause.where:  # the lines below it then say more
                return f"{who if named else 'the job'} {hung}"
            return f"the job {hung}; no rank can be named"
        case "node_lost" if cause.reason and not cause.node:
            return f"the job {_REASONS[cause.reason]}"
        case "node_lost":
            return f"node {cause.node} was lost" if cause.node else "all nodes were lost"
        case "membership_change":
            return "the set of nodes changed"
        case "interrupted" if cause.reason:
            return f"the job {_REASONS[cause.reason]}"
        case "interrupted" if cause.signal:
            usually = _AGENT_SIGNALS.get(cause.signal)
            who = f"the launcher{where}" if where and not cause.message else "the job"
            return f"{who} got {cause.signal}" + (f" ({usually})" if usually else "")
        case "interrupted":
            return "the job was interrupted"
        case "rollback":
            return "the script went back to an earlier step"
        case "relaunch":
            return "the job was launched again"
        case "agent_error":
            return f"the launcher{where} failed"
    return f"{who} failed" if cause.rank is not None else "cause not seen in these records"


def _meaning(cause: Cause, signal: str | None) -> str:
    usually = _WORKER_SIGNALS.get(signal or "")
    return f" ({usually})" if usually and not cause.message else ""


def _exit_meaning(cause: Cause) -> str:
    """A shell reports its child's death by signal n as 128 + n."""
    signal = signal_name((cause.exit_code or 0) - 128)
    return f", which means {signal}{_meaning(cause, signal)}" if signal in _WORKER_SIGNALS else ""


def remarks(cycle: Cycle, world_size_before: int | None) -> list[str]:
    """What else is worth knowing about a cycle."""
    found = []
    if cycle.recovery == "replica":
        cost = f", so the job lost {duration(cycle.lost_s)}" if cycle.lost_s else ""
        found.append(f"the other replicas went on without it{cost}")
    if cycle.victims and len(cycle.victims) != (world_size_before or cycle.world_size):
        found.append(f"{ranks_in_words(cycle.victims)} failed as a result")
    if cycle.force_killed:
        found.append(
            f"the launcher sent SIGKILL to {ranks_in_words(cycle.force_killed)} "
            "after its grace period (not out of memory)"
        )
    if last := cycle.last_to_exit:
        found.append(f"rank {last.rank} was the last to exit, and stood at {plain(last.where)}")
    if world_size_before and cycle.world_size and cycle.world_size != world_size_before:
        found.append(f"world size {world_size_before} -> {cycle.world_size}")
    if cycle.waited_for and cycle.waited_for.seconds >= 1:
        wait, node = duration(cycle.waited_for.seconds), plain(cycle.waited_for.node)
        found.append(f"at the rendezvous the others waited {wait} for {node}")
    return found
