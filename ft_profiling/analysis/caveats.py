"""The report's warnings: what its reader should know before trusting a number."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ft_profiling.analysis import hangs
from ft_profiling.analysis.cycles import Course, Gap
from ft_profiling.analysis.goodput import Ledger
from ft_profiling.history import Attempt, NodeHistory, Stall

_MOST_STALLS = 5


def caveats(nodes: Sequence[NodeHistory], course: Course, ledger: Ledger) -> list[str]:
    return [
        *_from_nodes(nodes, course.unrecorded),
        *_missing_events(course),
        *_missing_journals(course),
        *_slow_nodes(course),
        *_stalls(course),
        *_about_steps(course, ledger),
    ]


def _from_nodes(nodes: Sequence[NodeHistory], unrecorded: set[NodeHistory]) -> Iterator[str]:
    yield from dict.fromkeys(text for node in nodes for text in node.warnings)
    silent = {node for node in nodes if node.ended_at is None and not node.alive} - unrecorded
    if silent:
        yield f"No end record from {_names(silent)}: killed, or the journal is incomplete."
    if unrecorded:
        yield (
            f"The records of {_names(unrecorded)} stop early, but the job restarted with all its "
            "nodes. What happened there afterwards is not known."
        )


def _names(nodes: Iterable[NodeHistory]) -> str:
    return some_of(sorted({node.id for node in nodes}))


def some_of(names: Sequence[object]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(str, names[:5])) + more


def _missing_events(course: Course) -> Iterator[str]:
    cycles = defaultdict(list)
    for index, gap in enumerate(course.gaps):
        for event in gap.missing:
            cycles[event].append(index)
    for event, indexes in sorted(cycles.items()):
        yield f"{event} is missing in cycle {some_of(indexes)}; its phase may be null."
    last = course.gaps[-1]
    if course.outcome == "succeeded" and not last.turn.restarted:
        yield "The job succeeded after a failure, but no worker start was recorded after it."


def _missing_journals(course: Course) -> Iterator[str]:
    for gap in course.gaps:
        seen = len(gap.turn.running)
        expected = (gap.turn.running[0].node_count or 0) if seen else 0
        if seen < expected:
            yield (
                f"This covers {seen} of {expected} nodes, so a cause may lie on another. "
                "Run `ft-profile report` on all nodes' journals together."
            )
            return


def _slow_nodes(course: Course) -> Iterator[str]:
    slow: set[str] = set()
    for gap in course.gaps:
        turn = gap.turn
        if turn.restarted and turn.round is not None:
            members = {attempt.node for attempt in turn.begun}
            slow.update(
                attempt.node.id
                for attempt in turn.ended
                if attempt.node not in members and attempt.node.until > turn.begun[0].begun_at
            )
    if slow:
        yield f"Slow, not lost: {some_of(sorted(slow))} missed a rendezvous while still alive."


def _stalls(course: Course) -> Iterator[str]:
    texts = []
    for gap, following in zip(course.gaps, [*course.gaps[1:], None], strict=True):
        stalls = [
            (stall, attempt)
            for attempt in gap.turn.begun
            for stall in attempt.stalls
            if stall.reported and not _became_the_cause(stall, attempt, following)
        ]
        for together in _simultaneous(stalls):
            texts.append(_stall_text(together, course))
    yield from texts[-_MOST_STALLS:]
    if len(texts) > _MOST_STALLS:
        yield f"There were {len(texts) - _MOST_STALLS} earlier stalls."


def _became_the_cause(stall: Stall, attempt: Attempt, following: Gap | None) -> bool:
    cause = following.cause if following else None
    return cause is not None and cause.type == "hang" and stall is hangs.open_stall(attempt)


def _simultaneous(stalls: list[tuple[Stall, Attempt]]) -> list[list[Stall]]:
    groups: list[list[Stall]] = []
    for stall, _ in sorted(stalls, key=lambda entry: entry[0].since):
        if groups and stall.since < groups[-1][0].seen_at:
            groups[-1].append(stall)
        else:
            groups.append([stall])
    return groups


def _stall_text(stalls: list[Stall], course: Course) -> str:
    states = [state for stall in stalls for state in stall.ranks]
    behind = hangs.suspects(states)
    phase = hangs.stall_name(behind or states)
    return (
        f"A stall began {stalls[0].since - course.start:.0f} s into the job"
        + (f", in {phase}" if phase else "")
        + (f"; behind: rank {some_of([state.rank for state in behind])}." if behind else ".")
    )


def _about_steps(course: Course, ledger: Ledger) -> Iterator[str]:
    if ledger.goodput is None:
        if any(attempt.started for gap in course.gaps for attempt in gap.turn.begun):
            yield (
                "No attempt reached a step that we could see, so cycles end at the worker start "
                "and leave out initialization. Optimizer steps and ft_profiling.step() count."
            )
        elif course.outcome != "running" and course.gaps[0].turn.begun:
            yield "No worker ever started."
    elif ledger.goodput.estimated and all(run.progress.checkpointed is None for run in ledger.runs):
        yield (
            "No checkpoint was seen, so all steps of an attempt that failed are taken as redone. "
            'Mark saves with ft_profiling.phase("checkpoint_save").'
        )
