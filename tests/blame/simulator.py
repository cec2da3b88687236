"""Seeded hangs of jobs with data, tensor, pipeline and expert parallelism, as NCCL would dump them.

A rank's host queues operations until it must read a result, or its queue is full. Its device
reaches them in order, and goes past one that is asynchronous. An operation finishes once all its
ranks have begun it, but the root of a broadcast does not wait. A dump shows what is unfinished.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

# What Flight Recorder can tell from any other story, and what it cannot always.
DECIDABLE = ("host", "device_error", "timed_device_hang", "other_collective", "other_size")
UNDECIDABLE = ("device_hang", "no_dump", "lost_files")
_STEPS = 3
_SIZES = {"all_reduce": 16, "broadcast": 8, "_all_gather_base": 512, "_reduce_scatter_base": 1024}


@dataclass(frozen=True)
class Op:
    axis: str
    kind: str
    peer: int = 0  # the next stage or the one before
    blocking: bool = True
    awaits: tuple[int, ...] = ()  # earlier asynchronous operations that the device now needs
    sync: bool = False  # before it, the host reads a result
    logs: bool = False  # before it, rank 0 alone does
    size: int = 0


@dataclass(frozen=True)
class Layout:
    tensor: int
    pipeline: int
    data: int
    expert: int  # divides `data`
    prefetches: bool
    queue: int

    @property
    def ranks(self):
        return self.tensor * self.pipeline * self.data

    def stage(self, rank):
        return rank // (self.tensor * self.data)

    def members(self, axis, rank):
        tensor, stage_size = self.tensor, self.tensor * self.data
        count, stride = {
            "tensor": (tensor, 1),
            "expert": (self.expert, tensor),
            "data": (self.data, tensor),
            "pipeline": (self.pipeline, stage_size),
            "world": (self.ranks, 1),
        }[axis]
        first = rank - rank // stride % count * stride
        return range(first, first + count * stride, stride)


def layout_of(ranks, chance):
    while True:
        tensor, pipeline = chance.choice([1, 2, 4, 8]), chance.choice([1, 2, 4, 8])
        if (data := ranks // (tensor * pipeline)) and (tensor > 1 or data > 1):
            expert = chance.choice([size for size in (1, 1, 2, 4, 8) if size <= data])
            depth = chance.choice([24, 60])
            return Layout(tensor, pipeline, data, expert, chance.random() < 0.5, depth)


def program(layout, stage):
    """One forward pass for each backward pass, after a warm-up; then the gradients and the norm."""
    ops, batches = [], layout.pipeline + 1
    warm_up = min(batches, layout.pipeline - 1 - stage)
    passes = [1] * warm_up + [1, -1] * (batches - warm_up) + [-1] * warm_up
    for _ in range(_STEPS):
        first = len(ops)
        _add_passes(ops, layout, stage, passes)
        if layout.data > 1:
            ops += [Op("data", "_reduce_scatter_base", blocking=False)] * 2
        unawaited = tuple(index for index in range(first, len(ops)) if not ops[index].blocking)
        ops.append(Op("world", "all_reduce", awaits=unawaited))
        ops.append(Op("data" if layout.data > 1 else "tensor", "_all_gather_base", logs=True))
    return ops


def _add_passes(ops, layout, stage, passes):
    def receives(direction):
        return 0 <= stage - direction < layout.pipeline

    posted = None
    for direction, following in zip(passes, [*passes[1:], 0], strict=True):
        awaits = () if posted is None else (posted,)
        if posted is None and receives(direction):
            ops.append(Op("pipeline", "recv", -direction))
        posted = None
        if layout.prefetches and following and receives(following):
            posted = len(ops)
            ops.append(Op("pipeline", "recv", -following, blocking=False))
        work = _layer(layout, loads=direction == 1 and stage == 0)
        if 0 <= stage + direction < layout.pipeline:
            work.append(Op("pipeline", "send", direction, blocking=False))
        ops += [replace(op, awaits=awaits) for op in work]


def _layer(layout, loads):
    experts = [Op("expert", "_all_gather_base"), Op("expert", "all_to_all", sync=True)]
    inner = [*experts, Op("expert", "all_to_all")] if layout.expert > 1 else []
    if layout.tensor == 1:
        return [Op("data", "_all_gather_base"), *inner]
    batch = [Op("tensor", "broadcast")] * 2 if loads else []
    return [*batch, Op("tensor", "_all_gather_base"), *inner, Op("tensor", "_reduce_scatter_base")]


@dataclass
class Rank:
    number: int
    ops: list
    keys: list = field(default_factory=list)  # of each queued operation: its stream, and its turn
    counts: Counter = field(default_factory=Counter)
    queued: int = 0
    reached: int = 0
    begun: set = field(default_factory=set)
    done: set = field(default_factory=set)
    streams: dict = field(default_factory=lambda: defaultdict(list))  # reached, and unfinished
    host_stops: int | None = None
    device_stops: int | None = None
    record_stops: int | None = None
    recorded: set | None = None  # what was done when its record stopped


class Job:
    def __init__(self, layout):
        self.layout = layout
        programs = [program(layout, stage) for stage in range(layout.pipeline)]
        self.ranks = [Rank(it, programs[layout.stage(it)]) for it in range(layout.ranks)]
        self._arrived = defaultdict(list)
        self._due = list(self.ranks)

    def run(self):
        while self._due:
            rank = self._due.pop()
            while self._queue(rank) | self._reach(rank):
                pass

    def _is_at(self, rank, index):
        return rank.reached == index and rank.done.issuperset(rank.ops[index].awaits)

    def _queue(self, rank):
        before = rank.queued
        while (index := rank.queued) < len(rank.ops) and index != rank.host_stops:
            op = rank.ops[index]
            reads = op.sync or (op.logs and rank.number == 0)
            passed = self._is_at(rank, index) and self._has_passed(rank)
            if (reads and not passed) or index - rank.reached >= self.layout.queue:
                break
            members = self.layout.members(op.axis, rank.number)
            stream = op.axis, members
            if op.peer:
                pair = rank.number, rank.number + op.peer * members.step
                stream = op.axis, pair if op.kind == "send" else pair[::-1]
            rank.counts[stream] += 1
            rank.keys.append((stream, rank.counts[stream]))
            rank.queued += 1
        return rank.queued > before

    def _has_passed(self, rank):
        last = rank.reached - 1
        return last < 0 or not rank.ops[last].blocking or last in rank.done

    def _reach(self, rank):
        before = rank.reached
        while (index := rank.reached) < rank.queued and self._has_passed(rank):
            if not self._is_at(rank, index):
                break
            if index == rank.record_stops and rank.recorded is None:
                rank.recorded = set(rank.done)
            if index == rank.device_stops:
                break
            rank.reached += 1
            stream = rank.streams[rank.keys[index][0]]
            stream.append(index)
            if len(stream) == 1:
                self._begin(rank, index)
        return rank.reached > before

    def _begin(self, rank, index):
        key, op = rank.keys[index], rank.ops[index]
        members, arrived = key[0][1], self._arrived[key]
        rank.begun.add(index)
        arrived.append((rank, index))
        if len(arrived) == len(members):
            if op.peer or len({(it.ops[i].kind, it.ops[i].size) for it, i in arrived}) == 1:
                for entry in arrived:
                    self._finish(*entry)
        elif op.kind == "broadcast" and rank.number == members[0]:
            self._finish(rank, index)

    def _finish(self, rank, index):
        if index not in rank.done:
            rank.done.add(index)
            self._due.append(rank)
            stream = rank.streams[rank.keys[index][0]]
            stream.remove(index)
            if stream:
                self._begin(rank, stream[0])

    def dump(self, rank, timed, listed):
        """Return what torch writes of the active operations. `listed` caches members' texts."""
        done = rank.done if rank.recorded is None else rank.recorded
        axes = [it for it in _NAME_FROM if any(op.axis == it for op in rank.ops[: rank.queued])]
        groups = {axis: self.layout.members(axis, rank.number) for axis in axes}
        names = {axis: str(_NAME_FROM[axis] + groups[axis][0]) for axis in axes}
        entries, queued, finished = [], Counter(), Counter()
        for index, op in enumerate(rank.ops[: rank.queued]):
            queued[op.axis] += 1
            if index in done:
                finished[op.axis] = queued[op.axis]
                continue
            entry = _entry(op, queued[op.axis], groups[op.axis].index(rank.number))
            entry |= {"pg_id": axes.index(op.axis), "process_group": (names[op.axis], op.axis)}
            entries.append(
                entry | {"state": "started" if timed and index in rank.begun else "scheduled"}
            )
        for members in groups.values():
            listed[members] = listed.get(members) or str(list(members))
        return {
            "version": "2.10",
            "pg_config": {names[it]: {"desc": it, "ranks": listed[groups[it]]} for it in axes},
            "pg_status": {
                str(index): {
                    "last_enqueued_collective": queued[axis],
                    "last_completed_collective": finished[axis] or -1,
                }
                for index, axis in enumerate(axes)
            },
            "entries": entries,
        }


_NAME_FROM = {
    "world": 0,
    "tensor": 10**4,
    "expert": 2 * 10**4,
    "data": 3 * 10**4,
    "pipeline": 4 * 10**4,
}


def _entry(op, sequence, own):
    arrow = {"send": f" {own}->{own + op.peer}", "recv": f" {own}<-{own + op.peer}"}
    return {
        "profiling_name": f"nccl:{op.kind}{arrow.get(op.kind, '')}",
        "collective_seq_id": 0 if op.peer else sequence,
        "p2p_seq_id": sequence if op.peer else 0,
        "is_p2p": bool(op.peer),
        "input_sizes": [[op.size or _SIZES.get(op.kind, 100 + own)]],
        "input_dtypes": ["BFloat16"],
        "retired": False,
        "time_created_ns": 1_800_000_000 * 10**9,
        "timeout_ms": 600_000,
    }


@dataclass
class Hang:
    fault: str
    layout: Layout
    broken: list  # those whose fault struck before the job stood still
    culprits: list  # those of them that are not themselves waiting for another
    dumps: dict


def simulate(seed, ranks, fault=None, culprits=None):
    chance = random.Random(seed)
    fault = fault or chance.choice(DECIDABLE)
    while True:
        job = Job(layout_of(ranks, chance))
        count = 1 if fault.startswith("other") else culprits or chance.choice([1, 2])
        chosen = chance.sample(job.ranks, count)
        if all(_break(job, rank, fault, chance) for rank in chosen):
            break
    job.run()
    struck = sorted(rank.number for rank in chosen if _has_struck(rank))
    missing = set(struck) if fault == "no_dump" else set()
    if fault == "lost_files":
        missing = set(chance.sample(range(ranks), max(1, ranks // 10)))
    listed = {}
    dumps = {
        rank.number: job.dump(rank, fault == "timed_device_hang", listed)
        for rank in job.ranks
        if rank.number not in missing
    }
    return Hang(
        fault, job.layout, struck, [it for it in struck if not _waits(job.ranks[it])], dumps
    )


def _break(job, rank, fault, chance):
    """Place a fault in the second step. A disagreement needs a majority to disagree with."""
    step = len(rank.ops) // _STEPS
    at = chance.randrange(step, 2 * step)
    if fault == "device_error":  # as in real dumps, the record stops before the device does
        rank.record_stops, rank.device_stops = at, min(at + chance.randint(12, 25), 3 * step - 2)
    elif fault.endswith("device_hang"):
        rank.device_stops = at
    elif fault.startswith("other"):
        op, rank.ops = rank.ops[at], list(rank.ops)
        odd = {"kind": "all_reduce_barrier"} if fault == "other_collective" else {"size": 7}
        rank.ops[at] = replace(op, **odd)
        agreed = op.kind in _SIZES and op.kind != "broadcast"
        return agreed and len(job.layout.members(op.axis, rank.number)) > 2
    else:
        rank.host_stops = at
    return True


def _waits(rank):
    """A rank may break while its device waits for the other culprit, and then looks like any."""
    if rank.device_stops is not None and rank.record_stops is None:
        return not rank.done >= rank.begun
    needed = {index for op in rank.ops[: rank.queued] for index in op.awaits}
    needed.update(index for index, op in enumerate(rank.ops[: rank.queued]) if op.blocking)
    return rank.host_stops is not None and not rank.done >= needed


def _has_struck(rank):
    if rank.record_stops is not None:
        return rank.recorded is not None and rank.recorded != rank.done
    if rank.host_stops is not None:
        return rank.queued == rank.host_stops
    if rank.device_stops is not None:
        return (
            rank.reached == rank.device_stops
            and rank.queued > rank.reached
            and all(
                index in rank.done
                for index, op in enumerate(rank.ops[: rank.reached])
                if op.blocking or index in rank.ops[rank.reached].awaits
            )
        )
    return True
