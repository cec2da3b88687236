"""Holds what we say of a simulated hang against its truth."""

from ft_profiling.analysis.blame.stall_suspects import suspects_among
from ft_profiling.model.history import RankState
from ft_profiling.sources.dumps.schema import as_dump, comm_state


def named_in(hang):
    states = [
        RankState(rank, comms=comm_state([as_dump(dump)], from_file=True))
        for rank, dump in hang.dumps.items()
    ]
    return suspects_among(states, hang.layout.ranks)


def named_live(hang):
    """The same hang as the agents see it while it lasts: by the groups' counters alone."""
    states = []
    for rank, dump in hang.dumps.items():
        counted = {
            index: (
                name,
                0 if group["desc"] == "pipeline" else counters["last_enqueued_collective"],
            )
            for (index, counters), (name, group) in zip(
                dump["pg_status"].items(), dump["pg_config"].items(), strict=True
            )
        }
        live = as_dump(dump | {"entries": [], "nccl_groups": counted})
        states.append(RankState(rank, comms=comm_state([live])))
    return suspects_among(states, hang.layout.ranks)


def judge(hang, named):
    """Right means all the culprits, and no rank that is not broken."""
    ranks, broken = set(named.ranks), set(hang.broken)
    if ranks and set(hang.culprits) <= ranks <= broken:
        return "right"
    if ranks <= broken:
        return "one of two" if ranks else "none named"
    return "certain and wrong" if named.certain else "wrong, not certain"
