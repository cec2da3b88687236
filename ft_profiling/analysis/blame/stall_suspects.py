"""Who held the job up in a stall, passed or not. The log, `status` and the report all ask here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.blame.blocking_ranks import Finding, find_blocking_ranks
from ft_profiling.analysis.blame.stacks import is_waiting, place_of
from ft_profiling.analysis.blame.wait_graph import WaitGraph
from ft_profiling.model.history import Attempt, RankState, Stall
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import EvidenceItem

THREAD_DIED = "had died of"
_MOST_FINDINGS = 5


@dataclass(frozen=True)
class Suspects:
    """`ranks` is empty where all or none are at fault. `where` and `phase` are then everyone's."""

    ranks: list[int] = field(default_factory=list)
    node: str | None = None  # if they are all on one
    certain: bool = False
    where: str | None = None
    phase: str | None = None
    states: list[RankState] = field(default_factory=list)  # those of `ranks` that were seen
    evidence: list[EvidenceItem] = field(default_factory=list)
    disagreement: bool = False  # the ranks called different collectives

    @property
    def step(self) -> int | None:
        return self.states[0].step if self.states else None


def suspects_of(stalls: Sequence[tuple[Attempt, Stall]], gave_up: Collection[int] = ()) -> Suspects:
    """Judge one stall by every node's record of it. `gave_up` holds ranks that timed out."""
    nodes = {rank: attempt.node.name for attempt, _ in stalls for rank in attempt.ranks}
    for attempt, stall in stalls:
        name = attempt.node.name
        nodes.update((it.rank, name) for it in stall.ranks if it.placed and it.rank not in nodes)
    size = next((attempt.world_size for attempt, _ in stalls if attempt.world_size), None)
    states = [state for _, stall in stalls for state in stall.ranks]
    return suspects_among(states, size, gave_up, nodes)


def suspects_among(
    states: Sequence[RankState],
    world_size: int | None,
    gave_up: Collection[int] = (),
    nodes: Mapping[int, str | None] | None = None,
) -> Suspects:
    graph = WaitGraph(states, world_size, gave_up)
    findings = behind_by_counts(graph) or find_blocking_ranks(graph) or _not_stepping(graph)
    ranks = sorted({rank for finding in findings for rank in finding.ranks})
    seen = [graph.states[rank] for rank in ranks if rank in graph.states]
    on = {(nodes or {}).get(rank) for rank in ranks}
    whole = not graph.unheard and not any(state.moving for state in states)
    evidence = [EvidenceItem(source=it.source, text=it.text) for it in findings[:_MOST_FINDINGS]]
    disagreement, waiting = any(it.disagreement for it in findings), graph.waiting - set(ranks)
    if ranks and waiting and waiting != set(findings[0].waiters) and not disagreement:
        text = f"those that waited were {ranks_in_words(waiting)}"
        evidence.append(EvidenceItem(source=findings[0].source, text=text))
    if ranks and (unheard := graph.unheard - set(ranks)):
        text = f"there is no record of {ranks_in_words(unheard)}"
        evidence.append(EvidenceItem(source=findings[0].source, text=text))
    if bereft := next((it for it in seen or states if it.dead_thread), None):
        text = f"earlier, a thread of rank {bereft.rank} {THREAD_DIED} {bereft.dead_thread}"
        evidence.insert(1, EvidenceItem(source="stacks", text=text))
    return Suspects(
        ranks=ranks,
        node=on.pop() if len(on) == 1 else None,
        certain=bool(ranks) and whole and all(finding.sure for finding in findings),
        where=_shared_place(seen) if ranks else _shared_place(states, by_all=True),
        phase=_shared_phase(seen if ranks else states),
        states=seen,
        evidence=evidence,
        disagreement=disagreement,
    )


def _shared_place(states: Sequence[RankState], by_all: bool = False) -> str | None:
    places = [place_of(state) for state in states]
    return None if by_all and len(set(places)) > 1 else next(filter(None, places), None)


def _shared_phase(states: Sequence[RankState]) -> str | None:
    phases = {state.phase for state in states if state.phase}
    return phases.pop() if len(phases) == 1 else None


def behind_by_counts(graph: WaitGraph) -> list[Finding]:
    """Logs, and journals of the first release, hold only how many collectives a rank entered."""
    counts = {s.rank: s.collectives for s in graph.states.values() if s.collectives is not None}
    furthest = 0 if graph.comms else max(counts.values(), default=0)
    behind = sorted(rank for rank in counts.keys() - graph.waiting if counts[rank] < furthest)
    fewest = min((counts[rank] for rank in behind), default=furthest)
    ahead = [rank for rank, count in counts.items() if count > fewest and rank not in behind]
    text = f"{ranks_in_words(ahead)} waited in the default group for {ranks_in_words(behind)}"
    return [Finding(behind, True, text, waiters=ahead)] if behind else []


def _not_stepping(graph: WaitGraph) -> list[Finding]:
    """Where ranks do not need one another, the others step on."""
    steps = {it.rank: it.last_step_at for it in graph.states.values() if it.last_step_at}
    latest = max(steps.values(), default=0.0)
    late = [
        rank
        for rank, at in steps.items()
        if latest - at > thresholds.STEPPED_ON_S
        and not is_waiting(state := graph.states[rank])
        and state.absence != "left"
    ]
    text = f"{ranks_in_words(late)} stopped stepping before the others did"
    return [Finding(late, False, text, "stacks")] if late else []
