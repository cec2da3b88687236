"""Who waits for whom: each unfinished operation, with where the other members of its group are."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ft_profiling.analysis.blame.stacks import is_waiting
from ft_profiling.model.collectives import Operation, ProcessGroup
from ft_profiling.model.history import RankState

_DEFAULT_GROUP = ":0"
_NAMELESS = (None, "", "undefined")


@dataclass(eq=False)
class Wait:
    """A collective, or one rank's send or receive."""

    operation: Operation
    waiting: dict[int, Operation] = field(default_factory=dict)  # each rank's own view of it
    absent: list[int] = field(default_factory=list)  # have not entered it
    held: list[int] = field(default_factory=list)  # have entered it, behind something unfinished
    finished: list[int] = field(default_factory=list)
    unseen: list[int] = field(default_factory=list)  # no record shows their operations
    open_ended: bool = False  # whom it needs is not known

    @property
    def is_clear(self) -> bool:
        """Whether no rank that we can see keeps it from finishing."""
        return not (self.absent or self.held or self.finished or self.open_ended)


class WaitGraph:
    def __init__(
        self, states: Sequence[RankState], world_size: int | None, gave_up: Collection[int]
    ) -> None:
        """`gave_up` holds ranks that are known to have waited, whatever their states say."""
        self.states = {state.rank: state for state in states}
        self.comms = {state.rank: state.comms for state in states if state.comms}
        self.pending = {rank: it.pending for rank, it in self.comms.items() if it.pending}
        self.waiting = {state.rank for state in states if is_waiting(state)} | set(gave_up)
        self._groups = self._merged_groups()
        self._world_size = world_size or len(self.states)
        self.unheard = set(range(self._world_size)) - self.states.keys() - self.waiting
        self._firsts = {rank: _first_collectives(ops) for rank, ops in self.pending.items()}
        self.waits = [*self._collectives(), *self._sends()]

    def _merged_groups(self) -> dict[str, ProcessGroup]:
        groups: dict[str, ProcessGroup] = {}
        for comms in self.comms.values():
            for key, group in comms.groups.items():
                if key not in groups or not groups[key].runs:
                    groups[key] = group
        return groups

    def members(self, group: str) -> Sequence[int] | None:
        known = self._groups.get(group)
        if known and known.members:
            return known.members
        return range(self._world_size) if group.endswith(_DEFAULT_GROUP) else None

    def describe(self, operation: Operation) -> str:
        """Such as "all_reduce #41 of the default group"."""
        group, known = operation.group, self._groups.get(operation.group)
        name = f"group {group.partition(':')[2]}"
        if group.endswith(_DEFAULT_GROUP):
            name = "the default group"
        elif known and known.description not in _NAMELESS:
            name += f" ({known.description})"
        if operation.p2p:
            return f"{operation.kind or 'a send or a receive'} of {name}"
        return f"{operation.kind or 'collective'} #{operation.sequence} of {name}"

    def is_first(self, rank: int, operation: Operation) -> bool:
        """Say whether nothing that the rank asked for earlier can be unfinished."""
        pending = self.pending[rank]
        in_order = operation.kind is not None or pending[-1].group == pending[0].group
        return in_order and pending[0] is operation

    def last_finished(self, rank: int, group: str) -> int:
        first = self._firsts.get(rank, {}).get(group)
        return first.sequence - 1 if first else self.comms[rank].entered.get(group, 0)

    def _collectives(self) -> Iterator[Wait]:
        waits: dict[tuple[str, int], Wait] = {}
        for rank, firsts in self._firsts.items():
            for operation in firsts.values():
                key = operation.group, operation.sequence
                wait = waits.get(key) or waits.setdefault(key, Wait(operation))
                wait.waiting[rank] = operation
        users = self._users_of({group for group, _ in waits if self.members(group) is None})
        for (group, _), wait in waits.items():
            members = self.members(group)
            wait.open_ended = members is None
            for member in users[group] if members is None else members:
                self._place(member, wait)
            yield wait

    def _users_of(self, groups: set[str]) -> dict[str, list[int]]:
        """gloo's dumps do not list a group's members."""
        users = defaultdict(list)
        for rank, comms in self.comms.items() if groups else ():
            for group in groups.intersection(comms.entered):
                users[group].append(rank)
        return users

    def _place(self, member: int, wait: Wait) -> None:
        group, sequence = wait.operation.group, wait.operation.sequence
        if member in wait.waiting:
            if not self.is_first(member, wait.waiting[member]):
                wait.held.append(member)
        elif member not in self.comms:
            wait.unseen.append(member)
        elif self.last_finished(member, group) >= sequence:
            wait.finished.append(member)
        elif self.comms[member].entered.get(group, 0) >= sequence:
            wait.held.append(member)
        else:
            wait.absent.append(member)

    def _sends(self) -> Iterator[Wait]:
        for rank, operations in self.pending.items():
            firsts = {(it.group, it.kind, it.peer): it for it in reversed(operations) if it.p2p}
            for operation in firsts.values():
                wait = Wait(operation, {rank: operation}, open_ended=operation.peer is None)
                if not self.is_first(rank, operation):
                    wait.held.append(rank)
                if operation.peer is not None:
                    self._place_peer(rank, operation.peer, wait)
                yield wait

    def _place_peer(self, rank: int, peer: int, wait: Wait) -> None:
        own = wait.operation
        answers = (
            it
            for it in self.pending.get(peer, ())
            if (it.group, it.peer) == (own.group, rank) and it.kind != own.kind
        )
        if peer not in self.comms:
            wait.unseen.append(peer)
        elif (answer := next(answers, None)) is None:
            wait.absent.append(peer)
        elif not self.is_first(peer, answer):
            wait.held.append(peer)


def _first_collectives(operations: Sequence[Operation]) -> dict[str, Operation]:
    return {operation.group: operation for operation in reversed(operations) if not operation.p2p}
