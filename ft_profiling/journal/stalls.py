"""A stall's record, to and from the states of its ranks. Ranks share their stacks and groups."""

from collections.abc import Sequence
from sys import intern
from typing import cast

from msgspec import UNSET

from ft_profiling.journal.records import StalledGroup, StalledRank, StallRecord
from ft_profiling.model.collectives import CommState, ProcessGroup
from ft_profiling.model.history import RankState, Stall
from ft_profiling.model.ranks import from_runs
from ft_profiling.model.vocabulary import Absence

_STACKS_LIMIT = 9_000
_AS_THEY_ARE = (
    *("rank", "last_step_at", "phase", "collectives", "waiting", "where", "call", "waits_for"),
    *("error", "since", "moving", "working", "step", "dead_thread"),
)


def record_of(stall: Stall) -> StallRecord:
    stacks = list(dict.fromkeys(state.stack for state in stall.ranks))
    ranks = [
        StalledRank(
            **{name: getattr(state, name) for name in _AS_THEY_ARE},
            stack=stacks.index(state.stack),
            absence=state.absence,
            pending=list(state.comms.pending) if state.comms else None,
            entered=dict(state.comms.entered) if state.comms else None,
        )
        for state in stall.ranks
    ]
    each = _STACKS_LIMIT // max(1, len(stacks))
    cut = [stack and stack[-each:] for stack in stacks]
    head = stall.seen_at, stall.since, stall.reported
    return StallRecord(*head, ranks, cut, _groups(stall.ranks), stall.worked_until)


def _groups(states: Sequence[RankState]) -> dict[str, StalledGroup] | None:
    known = (state.comms.groups for state in states if state.comms)
    listed = (item for groups in known for item in groups.items() if item[1].runs)
    return {key: StalledGroup(group.description, [*group.runs]) for key, group in listed} or None


def ranks_in(record: StallRecord) -> list[RankState]:
    stacks = [stack and intern(stack) for stack in record.stacks]
    groups = {
        key: ProcessGroup(group.description, tuple(group.members))
        for key, group in (record.groups or {}).items()
        if from_runs(tuple(group.members))  # which refuses more ranks than a job can have
    }
    return [
        RankState(
            **{name: getattr(it, name) for name in _AS_THEY_ARE},
            stack=None if it.stack is UNSET else stacks[it.stack],
            absence=cast(Absence, it.absence),
            comms=None
            if it.pending is None
            else CommState((*it.pending,), it.entered or {}, groups),
        )
        for it in record.ranks
    ]
