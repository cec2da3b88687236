"""The report's warnings: what its reader should know before trusting a number."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ft_profiling.analysis.blame import hangs
from ft_profiling.analysis.blame.suspects import suspects_among
from ft_profiling.analysis.time.cycles import Downtime, JobTimeline
from ft_profiling.analysis.time.goodput import TimeBreakdown
from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.model.history import Attempt, NodeHistory, Stall

_MOST_STALLS = 5


def caveats(job: JobHistory, timeline: JobTimeline, breakdown: TimeBreakdown) -> list[str]:
    unobserved = job.unobserved
    found = [
        _no_failure(job, timeline) if "steps" in unobserved else None,
        unobserved.get("steps"),
        unobserved.get("worker_starts"),
        unobserved.get("launcher_start"),
        unobserved.get("liveness") if timeline.outcome == "unknown" else None,
        *_about_causes(timeline),
        *_from_nodes(job.nodes, timeline.unrecorded),
        *(() if "event_times" in unobserved else _missing_events(timeline)),
        *_missing_restart(timeline),
        *_missing_nodes(timeline),
        *(() if "liveness" in unobserved else _slow_nodes(timeline)),
        *_stalls(timeline),
        *_about_steps(timeline, breakdown, observable="steps" not in unobserved),
        _untimed_accelerator(breakdown),
        unobserved.get("date"),
    ]
    return list(filter(None, found))


def _no_failure(job: JobHistory, timeline: JobTimeline) -> str | None:
    eventful = any(downtime.cause for downtime in timeline.downtimes)
    return None if eventful else f"The {job.nodes[0].source_kind} shows no failure."


def _about_causes(timeline: JobTimeline) -> Iterator[str]:
    local, doubts = [], defaultdict(list)
    for index, downtime in enumerate(timeline.downtimes):
        failure = downtime.diagnosis.failure if downtime.diagnosis else None
        if failure and failure.rank is None and failure.local_rank is not None:
            local.append(f"local rank {failure.local_rank} in cycle {index}")
        if failure and failure.doubt:
            doubts[failure.doubt].append(index)
    if local:
        yield (
            f"Ranks are null where the log has only local ones: {_some_of(local)}. On a single "
            "node they are the same. LOGLEVEL=INFO gives global ranks."
        )
    for doubt, indexes in doubts.items():
        yield f"In cycle {_some_of(indexes)}, {doubt}"


def _from_nodes(nodes: Sequence[NodeHistory], unrecorded: set[NodeHistory]) -> Iterator[str]:
    yield from dict.fromkeys(text for node in nodes for text in node.warnings)
    watched = {node for node in nodes if "liveness" not in node.unobserved} - unrecorded
    silent = {node for node in watched if node.ended_at is None and not node.alive}
    if silent:
        yield f"No end record from {_names(silent)}: killed, or the journal is incomplete."
    if unrecorded:
        yield (
            f"The records of {_names(unrecorded)} stop early, but the job restarted with all its "
            "nodes. What happened there afterwards is not known."
        )


def _names(nodes: Iterable[NodeHistory]) -> str:
    return _some_of(sorted({node.id for node in nodes}))


def _some_of(names: Sequence[object]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(str, names[:5])) + more


def _missing_events(timeline: JobTimeline) -> Iterator[str]:
    cycles = defaultdict(list)
    for index, downtime in enumerate(timeline.downtimes):
        for event in downtime.missing:
            cycles[event].append(index)
    for event, indexes in sorted(cycles.items()):
        yield f"{event} is missing in cycle {_some_of(indexes)}; its phase may be null."


def _missing_restart(timeline: JobTimeline) -> Iterator[str]:
    if timeline.outcome == "succeeded" and not timeline.downtimes[-1].transition.restarted:
        yield "The job succeeded after a failure, but no worker start was recorded after it."


def _missing_nodes(timeline: JobTimeline) -> Iterator[str]:
    for downtime in timeline.downtimes:
        seen = [attempt for attempt in downtime.transition.running if attempt.node.name]
        if seen and len(seen) < (expected := seen[0].node_count or 0):
            yield (
                f"This covers {len(seen)} of {expected} nodes, so a cause may lie on another. "
                f"Run `ft-profile report` on all nodes' {seen[0].node.source_kind}s together."
            )
            return


def _slow_nodes(timeline: JobTimeline) -> Iterator[str]:
    slow: set[NodeHistory] = set()
    for transition in (downtime.transition for downtime in timeline.downtimes):
        if transition.restarted and transition.round is not None:
            absent = {a.node for a in transition.ended} - {a.node for a in transition.begun}
            slow.update(node for node in absent if node.until > transition.begun[0].begun_at)
    if slow:
        yield f"Slow, not lost: {_names(slow)} missed a rendezvous while still alive."


def _stalls(timeline: JobTimeline) -> Iterator[str]:
    texts = []
    for downtime in timeline.downtimes:
        stalls = [
            stall
            for attempt in downtime.transition.begun
            for stall in attempt.stalls
            if stall.reported and not _became_the_cause(stall, attempt, downtime.following)
        ]
        texts += [_stall_text(together, timeline) for together in _simultaneous(stalls)]
    yield from texts[-_MOST_STALLS:]
    if len(texts) > _MOST_STALLS:
        yield f"There were {len(texts) - _MOST_STALLS} earlier stalls."


def _became_the_cause(stall: Stall, attempt: Attempt, following: Downtime | None) -> bool:
    cause = following.cause if following else None
    return cause is not None and cause.type == "hang" and stall is hangs.open_stall(attempt)


def _simultaneous(stalls: list[Stall]) -> list[list[Stall]]:
    groups: list[list[Stall]] = []
    for stall in sorted(stalls, key=lambda stall: stall.since):
        if groups and stall.since < groups[-1][0].seen_at:
            groups[-1].append(stall)
        else:
            groups.append([stall])
    return groups


def _stall_text(stalls: list[Stall], timeline: JobTimeline) -> str:
    states = [state for stall in stalls for state in stall.ranks]
    suspects = suspects_among(states, None)
    behind, phase = suspects.states, suspects.phase
    return (
        f"A stall began {stalls[0].since - timeline.start:.0f} s into the job"
        + (f", in {phase}" if phase else "")
        + (f"; behind: rank {_some_of([state.rank for state in behind])}." if behind else ".")
    )


def _untimed_accelerator(breakdown: TimeBreakdown) -> str | None:
    for run in breakdown.runs:
        unsplit = run.progress.on_accelerator and not run.periods
        if unsplit or any(period.peers_unseen for period in run.periods):
            return (
                "Stragglers, and pauses that are short or recur, were not looked for: the "
                "accelerator's steps were not timed. On CUDA, try `ft-profile doctor --device`."
            )
    return None


def _about_steps(
    timeline: JobTimeline, breakdown: TimeBreakdown, observable: bool
) -> Iterator[str]:
    goodput, runs = breakdown.goodput, breakdown.runs
    if goodput:
        if goodput.estimated and all(run.progress.checkpointed is None for run in runs):
            yield (
                "No checkpoint was seen, so all steps of an attempt that failed are taken as "
                'redone. Mark saves with ft_profiling.phase("checkpoint_save").'
            )
    elif not any(a.started for it in timeline.downtimes for a in it.transition.begun):
        if timeline.outcome != "running" and timeline.downtimes[0].transition.begun:
            yield "No worker ever started."
    elif breakdown.never_trained:
        yield (
            "No attempt reached a step or a save, so all the job's time counts as lost. If it did "
            "train, without a torch optimizer, call ft_profiling.step()."
        )
    elif observable:
        yield (
            "No attempt reached a step that we could see, so cycles end at the worker start "
            "and leave out initialization. Optimizer steps and ft_profiling.step() count."
        )
