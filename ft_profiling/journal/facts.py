"""Records about workers: their failures, steps, saves, initialization and stalls."""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from sys import intern
from typing import cast

from ft_profiling.history import (
    Failure,
    Initialization,
    NodeHistory,
    Observation,
    RankState,
    Save,
    Stall,
    Steps,
)
from ft_profiling.journal import Record
from ft_profiling.journal.fields import (
    flag,
    moment,
    moments,
    optional_moment,
    required_whole,
    text,
    whole,
)
from ft_profiling.journal.lifecycle import running_attempt, stepping_attempt
from ft_profiling.report import Resources
from ft_profiling.vocabulary import CauseType

_OOM_COUNT = {
    True: (Observation("the cgroup counted an OOM kill", "out_of_memory"),),
    False: (Observation("usually the OOM killer, but the cgroup counted no OOM kill"),),
    None: (),
}


def _failure(node: NodeHistory, at: float, record: Record) -> None:
    get = record.get
    began = get("at")
    failure = Failure(
        cast(CauseType, intern(record["type"])),
        at if began is None else min(at, moment(began)),
        began is not None,
        whole(get("rank")),
        whole(get("exit_code")),
        text(get("signal")),
        text(get("message")),
        text(get("traceback")),
        optional_moment(get("died_at")),
        _OOM_COUNT[flag(get("oom_killed"))],
        "only_left" in record,
        "died_slowly" in record,
    )
    running_attempt(node).failures += (failure,)


def _exited(node: NodeHistory, at: float, record: Record) -> None:
    """A worker that was recorded when it raised has now left."""
    rank, exit_code = whole(record["rank"]), whole(record.get("exit_code"))
    for failure in running_attempt(node).failures:
        if failure.rank == rank:
            failure.exit_code, failure.died_at = exit_code, at


def _force_killed(node: NodeHistory, at: float, record: Record) -> None:
    running_attempt(node).force_killed = tuple(map(required_whole, record["ranks"]))


def _finished(node: NodeHistory, at: float, record: Record) -> None:
    running_attempt(node).finished_at = at


def _one_more_step(steps: Steps, at: float, record: Record) -> bool:
    """Half of a large job's records are one later step, at the record's own, checked time."""
    numbers = record["numbers"]
    if (
        record["times"] == [at]
        and len(numbers) == 1
        and numbers[0] > steps.numbers[-1]
        and record.get("rank") == steps.rank
        and record["source"] == steps.source
        and record["numbered"] is steps.numbered
    ):
        steps.numbers.append(numbers[0])
        steps.times.append(at)
        return True
    return False


def _steps(node: NodeHistory, at: float, record: Record) -> None:
    last = node.attempts[-1] if node.attempts else None
    if last and last.steps and not last.stops and _one_more_step(last.steps, at, record):
        return
    numbers, times = array("q", record["numbers"]), moments(record["times"])
    if not numbers or len(numbers) != len(times):
        raise ValueError(record)
    rank, source = whole(record.get("rank")), intern(record["source"])
    attempt = stepping_attempt(node)
    steps = attempt.steps
    if steps is None or steps.rank != rank or steps.source != source:
        attempt.steps = Steps(rank, source, bool(record["numbered"]), numbers, times)
        return
    new = bisect_right(numbers, steps.numbers[-1])
    steps.numbered = bool(record["numbered"])
    steps.numbers += numbers[new:]
    steps.times += times[new:]


def _save(node: NodeHistory, at: float, record: Record) -> None:
    start = moment(record["start"])
    end = at if at > start else start
    save = Save(start, end, bool(record["by_lead"]), bool(record["completed"]))
    attempt = running_attempt(node)
    if isinstance(attempt.saves, list):
        attempt.saves.append(save)
    else:
        attempt.saves = [save]


def _initialization(node: NodeHistory, at: float, record: Record) -> None:
    names, times = tuple(map(intern, record["names"])), moments(record["times"])
    if len(times) != 2 * len(names):
        raise ValueError(record)
    first_step = optional_moment(record.get("first_step"))
    expected, settled = "expected_to_step" in record, "awaits_others" not in record
    way = Initialization(whole(record["rank"]), first_step, names, times, expected, settled)
    attempt = running_attempt(node)
    if first_step is None:
        attempt.unfinished += (way,)
    else:
        attempt.slowest = way


def _stall_from(record: Record) -> Stall:
    stacks = [text(stack) for stack in record["stacks"]]
    ranks = [
        RankState(
            required_whole(state["rank"]),
            optional_moment(state.get("last_step_at")),
            text(state.get("phase")),
            whole(state.get("collectives")),
            flag(state.get("waiting")),
            stacks[state["stack"]] if "stack" in state else None,
        )
        for state in record["ranks"]
    ]
    return Stall(moment(record["since"]), moment(record["t"]), bool(record["reported"]), ranks)


def _stall(node: NodeHistory, at: float, record: Record) -> None:
    stall, attempt = _stall_from(record), running_attempt(node)
    attempt.stalls = (*(seen for seen in attempt.stalls if seen.since != stall.since), stall)


def _resources(node: NodeHistory, at: float, record: Record) -> None:
    get = record.get
    node.resources[required_whole(record["cycle"])] = Resources(
        node.id,
        optional_moment(get("cpu_cores")),
        optional_moment(get("cpu_limit_cores")),
        optional_moment(get("throttled_s")),
        whole(get("memory_bytes")),
        whole(get("memory_limit_bytes")),
        whole(get("oom_kills")),
    )


FACTS: dict[str, Callable[[NodeHistory, float, Record], None]] = {
    "failure": _failure,
    "exited": _exited,
    "force_killed": _force_killed,
    "finished": _finished,
    "steps": _steps,
    "save": _save,
    "initialization": _initialization,
    "stall": _stall,
    "resources": _resources,
}
