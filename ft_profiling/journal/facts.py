"""Records about workers: their failures, steps, saves, initialization and stalls."""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from sys import intern
from typing import Any, cast

from ft_profiling.journal import records
from ft_profiling.journal.lifecycle import running_attempt, stepping_attempt
from ft_profiling.journal.stalls import ranks_in
from ft_profiling.model import history
from ft_profiling.model.history import NodeHistory, Observation
from ft_profiling.model.machine import MachineEvent
from ft_profiling.model.places import Visit
from ft_profiling.model.report import LastToExit, Resources
from ft_profiling.model.splits import SplitWindow
from ft_profiling.model.vocabulary import Category, CauseType, EvidenceSource

_CARRIED_ON = "the script logged that error and went on, so it may not be why it went back."
_OOM_COUNT = {
    True: (Observation("the cgroup counted an OOM kill", "out_of_memory", "cgroup"),),
    False: (
        Observation(
            "the cgroup counted no kill for lack of memory, so something else probably sent it",
            None,
            "cgroup",
        ),
    ),
    None: (),
}


def _failure(node: NodeHistory, record: records.FailureRecord) -> None:
    failure = history.Failure(
        type=cast(CauseType, intern(record.type)),
        at=record.t if record.at is None else min(record.t, record.at),
        timed=record.at is not None,
        rank=record.rank,
        exit_code=record.exit_code,
        signal=record.signal,
        # Thousands of victims leave the same text.
        message=record.message and intern(record.message),
        traceback=record.traceback and intern(record.traceback),
        died_at=record.died_at,
        observations=_OOM_COUNT[record.oom_killed],
        only_left=record.only_left,
        died_slowly=record.died_slowly,
        doubt=_CARRIED_ON if record.carried_on else None,
        step=record.step,
        pid=record.pid,
    )
    if record.printed:
        failure.observations += (Observation(f"the last error in the log: {record.printed}"),)
    running_attempt(node).failures += (failure,)


def _exited(node: NodeHistory, record: records.ExitedRecord) -> None:
    """A worker that was recorded when it raised has now left."""
    for failure in running_attempt(node).failures:
        if failure.rank == record.rank:
            failure.exit_code, failure.died_at = record.exit_code, record.t


def _force_killed(node: NodeHistory, record: records.ForceKilledRecord) -> None:
    running_attempt(node).force_killed = tuple(record.ranks)


def _last_to_exit(node: NodeHistory, record: records.LastToExitRecord) -> None:
    running_attempt(node).last_to_exit = LastToExit(rank=record.rank, where=record.where)


def _finished(node: NodeHistory, record: records.FinishedRecord) -> None:
    attempt = running_attempt(node)
    attempt.finished_at, attempt.first_left_at = record.t, record.left_at
    attempt.first_to_leave = record.rank


def _recovery(node: NodeHistory, record: records.RecoveryRecord) -> None:
    before, attempt = running_attempt(node), node.begin_attempt()
    attempt.generation, attempt.same_state = before.generation + 1, record.same_state
    attempt.start_completed = record.t
    for name in ("round", "world_size", "node_count", "group_rank", "ranks"):
        setattr(attempt, name, getattr(before, name))
    attempt.world_size = record.world_size or before.world_size
    if record.noticed is not None and before.stops:
        before.stops[-1].detected = record.noticed


def _steps(node: NodeHistory, record: records.StepsRecord) -> None:
    numbers, times = record.numbers, record.times
    if not numbers or len(numbers) != len(times):
        raise ValueError(record)
    attempt = stepping_attempt(node)
    steps = attempt.steps
    if steps is None or steps.rank != record.rank or steps.source != record.source:
        source, packed = intern(record.source), (array("q", numbers), array("d", times))
        steps = attempt.steps = history.Steps(record.rank, source, record.numbered, *packed)
    else:
        new = bisect_right(numbers, steps.numbers[-1])
        steps.numbers.fromlist(numbers[new:])
        steps.times.fromlist(times[new:])
    steps.numbered, steps.on_accelerator = record.numbered, record.on_accelerator
    steps.resumed_at, steps.skipped = record.resumed_at, record.skipped
    for long in record.long:
        steps.long = {} if steps.long is None else steps.long
        steps.long[long.number] = history.LongSteps(long.busy_s, long.waits, long.waited_s)


def _save(node: NodeHistory, record: records.SaveRecord) -> None:
    end, keys = max(record.start, record.t), tuple(map(intern, record.keys))
    made = record.step, keys, record.size, record.for_torch, record.since, record.path
    save = history.Save(record.start, end, record.by_lead, record.completed, *made)
    save.with_optimizer, save.gone = record.with_optimizer, tuple(record.gone)
    save.guessed, save.spare, save.ranks = record.guessed, record.spare, tuple(record.ranks)
    save.diverged, save.vacated = record.diverged, tuple(record.vacated)
    save.parts, save.weights, save.networks = tuple(record.parts), record.weights, record.networks
    running_attempt(node).saves.append(save)


def _load(node: NodeHistory, record: records.LoadRecord) -> None:
    attempt = running_attempt(node)
    earlier = attempt.loaded or history.Load((), False)
    keys = (*earlier.keys, *map(intern, record.keys))
    named, more = record if record.path else earlier, earlier.and_more or record.and_more
    whole = earlier.with_optimizer or record.with_optimizer
    attempt.loaded = history.Load(keys, more, named.path, named.predecessor, whole)


def _side_work(node: NodeHistory, record: records.SideWorkRecord) -> None:
    end, ranks = max(record.start, record.t), tuple(record.ranks)
    work = history.RankActivity(intern(record.name), record.start, end, ranks, record.since)
    running_attempt(node).side_work.append(work)


def _collection(node: NodeHistory, record: records.CollectionRecord) -> None:
    spent = history.RankActivity("gc", record.t - record.seconds, record.t, tuple(record.ranks))
    running_attempt(node).collections += (spent,)


def _splits(node: NodeHistory, record: records.SplitsRecord) -> None:
    columns = record.busy, record.data, record.gc, record.peers, record.spread
    lengths = {len(it) for it in (*columns, record.starved, record.stages or record.ranks)}
    if not record.ranks or lengths != {len(record.ranks)} or set(map(len, record.samples)) - {5}:
        raise ValueError(record)
    figures = record.ranks, *columns, [n or 0 for n in record.starved], [*chain(*record.samples)]
    head = record.start, record.t, record.age, record.steps, record.step, record.first
    rest = record.stages or (), record.on_device, record.on_accelerator
    fields: Any = *head, *(array("i", own) for own in figures), *rest
    running_attempt(node).splits.append(SplitWindow(*fields))


@lru_cache(maxsize=256)
def _shared_names(*names: str) -> tuple[str, ...]:
    return names


def _is_sound(visit: Visit) -> bool:
    return -records.LATEST < visit.start < visit.end < records.LATEST > visit.seconds >= 0


def _initialization(node: NodeHistory, record: records.InitializationRecord) -> None:
    if len(record.times) != 2 * len(record.names):
        raise ValueError(record)
    initialization = history.Initialization(
        rank=record.rank,
        first_step=record.first_step,
        names=_shared_names(*record.names),
        times=array("d", record.times),
        expected_to_step=record.expected_to_step,
        settled=not record.awaits_others,
        path=[visit for visit in record.path if _is_sound(visit)],
        until=record.t,
    )
    if record.first_step is None:
        running_attempt(node).unfinished += (initialization,)
    else:
        running_attempt(node).slowest = initialization


def _stall(node: NodeHistory, record: records.StallRecord) -> None:
    stall = history.Stall(
        record.since, record.t, record.reported, ranks_in(record), record.worked_until
    )
    attempt = running_attempt(node)
    attempt.stalls = (*(it for it in attempt.stalls if it.since != record.since), stall)


def _machine(node: NodeHistory, record: records.MachineRecord) -> None:
    source, category = cast(EvidenceSource, record.source), cast(Category, record.category)
    node.machine_events += (MachineEvent(record.at, source, record.text, category, record.pid),)


def _resources(node: NodeHistory, record: records.ResourcesRecord) -> None:
    node.resources[record.cycle] = Resources(
        node=node.id,
        cpu_cores=record.cpu_cores,
        cpu_limit_cores=record.cpu_limit_cores,
        throttled_s=record.throttled_s,
        memory_bytes=record.memory_bytes,
        memory_limit_bytes=record.memory_limit_bytes,
        oom_kills=record.oom_kills,
    )


FACTS: dict[type, Callable[[NodeHistory, Any], None]] = {
    records.FailureRecord: _failure,
    records.ExitedRecord: _exited,
    records.ForceKilledRecord: _force_killed,
    records.LastToExitRecord: _last_to_exit,
    records.FinishedRecord: _finished,
    records.RecoveryRecord: _recovery,
    records.StepsRecord: _steps,
    records.SaveRecord: _save,
    records.LoadRecord: _load,
    records.SideWorkRecord: _side_work,
    records.CollectionRecord: _collection,
    records.SplitsRecord: _splits,
    records.InitializationRecord: _initialization,
    records.StallRecord: _stall,
    records.MachineRecord: _machine,
    records.ResourcesRecord: _resources,
}
