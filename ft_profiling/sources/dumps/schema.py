"""The parts of a Flight Recorder dump that we use, and what they say of the rank that wrote it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from sys import intern

import msgspec
from msgspec import Struct, field

from ft_profiling.model.collectives import CommState, Operation, ProcessGroup
from ft_profiling.model.ranks import MOST_RANKS, as_runs

_P2P = re.compile(r"(send|recv) (\d{1,7})(?:->|<-)(\d{1,7})")
_SAME_SIZE = ("all_reduce", "broadcast", "reduce", "all_gather_base", "reduce_scatter_base")
_BATCH = "coalesced"
_MOST_SENDS_OVERTAKEN = 16
_COUNTED_AHEAD = 3


class Frame(Struct, gc=False):
    name: str = ""
    filename: str = ""
    line: int = 0


class Entry(Struct, gc=False):
    process_group: list[str] | str  # its name and description; before torch 2.4, its name
    profiling_name: str
    pg_id: int | None = None
    collective_seq_id: int | None = None
    seq_id: int = 0  # before collectives and sends were counted apart
    p2p_seq_id: int = 0
    is_p2p: bool = False
    state: str = ""
    retired: bool = False
    time_created_ns: int = 0
    timeout_ms: int | None = None
    input_sizes: list[list[int]] = field(default_factory=list)
    input_dtypes: list[str] = field(default_factory=list)
    frames: object = None  # checked only where they are used, since they are most of a dump
    name: str = ""  # of its group; this and the next are derived from the fields above
    sequence: int = 0

    def __post_init__(self) -> None:
        group, collective = self.process_group, self.collective_seq_id
        self.name = group if isinstance(group, str) else group[0] if group else ""
        if self.is_p2p:
            self.sequence = self.p2p_seq_id
        else:
            self.sequence = self.seq_id if collective is None else collective


class Counters(Struct, gc=False):
    """Of collectives or of sends, whichever came last."""

    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class GroupConfig(Struct, gc=False):
    desc: str = ""
    ranks: str | list[int] = ""


class Dump(Struct, dict=True):
    entries: list[Entry] = field(default_factory=list)
    pg_config: dict[str, GroupConfig] = field(default_factory=dict)
    pg_status: dict[str, Counters] = field(default_factory=dict)  # by an index local to the rank
    # From a running worker, which reads no entries: each index's name, and its collectives so far.
    nccl_groups: dict[str, tuple[str, int]] = field(default_factory=dict)
    lists_entries: bool = False  # so that having none means that none is unfinished

    @cached_property
    def unfinished(self) -> list[Entry]:
        """gloo's entries never change their state, and NCCL retires one that has failed, too."""
        if _backend(self) == "gloo":
            return [entry for entry in self.entries if not entry.retired]
        found = [entry for entry in self.entries if entry.state != "completed"]
        found = [entry for entry in found if not entry.retired or _is_overdue(entry, self)]
        return _unbatched(found, self) if any(entry.is_p2p for entry in found) else found


def as_dump(fields: object) -> Dump:
    """Raises msgspec.ValidationError. JSON dumps hold their counters as text."""
    dump = msgspec.convert(fields, Dump, strict=False)
    dump.lists_entries = isinstance(fields, dict) and "entries" in fields
    return dump


def comm_state(dumps: Sequence[Dump], from_file: bool = False) -> CommState:
    """Return one rank's state, from its dump of each back end."""
    pending: list[tuple[int, Operation]] = []
    entered: dict[str, int] = {}
    groups: dict[str, ProcessGroup] = {}
    for dump in dumps:
        backend = _backend(dump)
        own = {intern(f"{backend}:{name}"): _group(it) for name, it in dump.pg_config.items()}
        entered.update((intern(f"{backend}:{name}"), n) for name, n in _entered(dump).items())
        for entry in dump.unfinished:
            operation = _operation(entry, backend, own)
            pending.append((entry.time_created_ns if len(dumps) > 1 else 0, operation))
            if operation.group not in own and not isinstance(entry.process_group, str):
                own[operation.group] = ProcessGroup("".join(entry.process_group[1:2]))
        pending += ((0, operation) for operation in _by_counters(dump))
        groups.update(own)
    ordered = tuple(operation for _, operation in sorted(pending, key=lambda entry: entry[0]))
    return CommState(ordered, entered, groups, from_file)


def _backend(dump: Dump) -> str:
    if dump.entries:
        return dump.entries[0].profiling_name.partition(":")[0]
    return "gloo" if "" in dump.pg_config else "nccl"


def _group(config: GroupConfig) -> ProcessGroup:
    return _parsed_group(config.desc, str(config.ranks))


@lru_cache(maxsize=256)
def _parsed_group(description: str, listed: str) -> ProcessGroup:
    members = tuple(map(int, re.findall(r"\d{1,7}", listed)))
    return ProcessGroup(description, tuple(as_runs(members)) if len(members) <= MOST_RANKS else ())


def _entered(dump: Dump) -> dict[str, int]:
    counts = {
        name: max(0, dump.pg_status[index].last_enqueued_collective)
        for index, name in _names_by_index(dump).items()
    }
    # The counters of a group that sends may be those of its sends.
    sending = {entry.name: entry.collective_seq_id or 0 for entry in dump.entries if entry.is_p2p}
    counts.update(sending)
    for entry in dump.entries:
        if not entry.is_p2p:
            counts[entry.name] = max(entry.sequence, counts.get(entry.name, 0))
    return counts | dict(dump.nccl_groups.values())


def _names_by_index(dump: Dump) -> dict[str, str]:
    """Indexes and names both rise as groups are made, so equally many of each pair off."""
    named = {str(it.pg_id): it.name for it in dump.entries if str(it.pg_id) in dump.pg_status}
    names, indexes = list(dump.pg_config), list(dump.pg_status)
    if len(names) == len(indexes) and all(map(_is_number, (*names, *indexes))):
        paired = dict(zip(sorted(indexes, key=int), sorted(names, key=int), strict=True))
        return paired if named.items() <= paired.items() else named
    return named


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _is_overdue(entry: Entry, dump: Dump) -> bool:
    counters = dump.pg_status.get(str(entry.pg_id))
    if counters is None or entry.is_p2p:
        return False
    return counters.last_completed_collective < entry.sequence <= counters.last_enqueued_collective


def _unbatched(entries: list[Entry], dump: Dump) -> list[Entry]:
    """The sends of a batch stay "scheduled" for good. The batch's own entry has their state."""
    batches = {(it.name, it.sequence): it for it in entries if _is_batch(it)}
    batching = {it.name for it in dump.entries if _is_batch(it)} | _seem_to_batch(entries, dump)
    kept, told = [], set()
    for entry in entries:
        key = entry.name, entry.sequence
        if not entry.is_p2p or entry.name not in batching:
            kept.append(entry)
        elif key in batches and not (_is_batch(entry) and key in told):
            told.add(key)
            kept.append(msgspec.structs.replace(entry, state=batches[key].state))
    return kept


def _is_batch(entry: Entry) -> bool:
    return entry.is_p2p and entry.profiling_name.endswith(_BATCH)


def _seem_to_batch(entries: Iterable[Entry], dump: Dump) -> set[str]:
    """A dump of the active entries alone leaves out the batches that have finished."""
    numbers: dict[str, Counter[int]] = defaultdict(Counter)
    for entry in entries:
        counters = dump.pg_status.get(str(entry.pg_id))
        if entry.is_p2p and counters and entry.sequence <= counters.last_completed_collective:
            numbers[entry.name][entry.sequence] += 1
    return {
        name
        for name, uses in numbers.items()
        if len(uses) > _MOST_SENDS_OVERTAKEN or max(uses.values()) > 1
    }


def _operation(entry: Entry, backend: str, groups: dict[str, ProcessGroup]) -> Operation:
    group = intern(f"{backend}:{entry.name}")
    kind, index = _kind_and_peer(entry.profiling_name)
    peer = None if index is None else _global_rank(index, group, groups)
    size = _size(entry) if kind in _SAME_SIZE else None
    p2p, started = entry.is_p2p or index is not None, entry.state == "started"
    return Operation(group, entry.sequence, kind, p2p, peer, size, started)


@lru_cache(maxsize=256)
def _kind_and_peer(profiling_name: str) -> tuple[str, int | None]:
    kind = profiling_name.partition(":")[2].lstrip("_")[:60]
    found = _P2P.match(kind)
    return (intern(found[1]), int(found[3])) if found else (intern(kind), None)


def _global_rank(index: int, group: str, groups: dict[str, ProcessGroup]) -> int | None:
    members = groups[group].members if group in groups else None
    if members is None:
        return index if group.endswith(":0") else None
    return members[index] if index < len(members) else None


def _size(entry: Entry) -> str | None:
    if not entry.input_sizes:
        return None
    count = sum(math.prod(shape[:16]) for shape in entry.input_sizes[:16])
    return intern(f"{count} x {entry.input_dtypes[0]}" if entry.input_dtypes else str(count))


def _by_counters(dump: Dump) -> Iterator[Operation]:
    """Without entries, neither the kind of an operation nor its place among others is known."""
    counted = dump.nccl_groups
    if not counted and not dump.lists_entries and _backend(dump) == "nccl":
        counted = {index: (name, -1) for index, name in _names_by_index(dump).items()}
    for index, (name, collectives) in counted.items():
        counters = dump.pg_status.get(index, Counters())
        last, done = counters.last_enqueued_collective, max(0, counters.last_completed_collective)
        if last <= 0 or last == done:
            continue
        if collectives not in (-1, last):
            yield Operation(f"nccl:{name}", last, p2p=True)
            continue
        first = done + 1 if done < last else last
        for sequence in range(first, min(last, first + _COUNTED_AHEAD - 1) + 1):
            yield Operation(f"nccl:{name}", sequence)


def stack_of(entry: Entry) -> str | None:
    """Return where the script was when it asked for the operation, outermost call first."""
    try:
        frames = msgspec.convert(entry.frames, list[Frame])
    except msgspec.ValidationError:
        return None
    lines = (f'  File "{it.filename}", line {it.line}, in {it.name}' for it in frames[:200][::-1])
    return intern("\n".join(lines)) or None
