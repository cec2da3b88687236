"""The report's warnings: what its reader should know before trusting a number."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ft_profiling.analysis.advice.checkpoints import failed_in_loading
from ft_profiling.analysis.fold import JobFold
from ft_profiling.analysis.thresholds import SKIPPED_STEPS
from ft_profiling.analysis.time.goodput import TimeBreakdown
from ft_profiling.analysis.time.guesses import evaluations_are_told
from ft_profiling.analysis.time.pauses import COMPUTING
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.time.runs import Position, TrainingRun
from ft_profiling.analysis.time.step_numbers import last_checkpoint
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.quantities import counted, duration

_MOST_STALLS = 5
_WORTH_A_DOUBT, _WORTH_A_DOUBT_S = 0.05, 60.0  # a share of the time in steps, or so long
_LEAVING_TAKES_S = 5.0  # in which ranks compute too, on a busy host
_MOMENTS = {
    "FAILURE_DETECTED": "when the failure was noticed",
    "WORKER_TERMINATED": "when the workers had stopped",
    "RENDEZVOUS_STARTED": "when the rendezvous began",
    "RENDEZVOUS_COMPLETED": "when the rendezvous ended",
    "WORKER_START_STARTED": "when the workers' start began",
    "WORKER_START_COMPLETED": "when the workers had started",
}
_UNTIMED = (
    "Stragglers, and pauses that are short or recur, were not looked for: the "
    "accelerator's steps were not timed. On CUDA, try `ft-profile doctor --device`."
)


def caveats(
    job: JobFold, rounds: Sequence[Round], breakdown: TimeBreakdown, unrecorded: set[NodeHistory]
) -> list[str]:
    unobserved, outcome, source = job.unobserved, job.timeline.outcome, job.nodes[0].source_kind
    uneventful = "steps" in unobserved and not any(summary.cause for summary in rounds)
    slow = sorted({name for summary in rounds for name in summary.slow_nodes})
    found = [
        f"The {source} shows no failure." if uneventful else None,
        unobserved.get("steps"),
        unobserved.get("worker_starts"),
        unobserved.get("launcher_start"),
        unobserved.get("liveness") if outcome == "unknown" else None,
        *_about_causes(rounds),
        *_from_nodes(job.nodes, unrecorded),
        *(() if "event_times" in unobserved else _missing_events(rounds)),
        "The job succeeded after a failure, but no worker start was recorded after it."
        if outcome == "succeeded" and not rounds[-1].restarted
        else None,
        _missing_nodes(rounds, source),
        f"Slow, not lost: {_some_of(slow)} missed a rendezvous while still alive."
        if slow and "liveness" not in unobserved
        else None,
        *_stalls(rounds),
        None
        if outcome in ("succeeded", "running")
        else _guessed_checkpoint(rounds, breakdown.runs),
        *_about_steps(
            rounds, breakdown, outcome != "running", "steps" not in unobserved, source == "journal"
        ),
        *_about_progress(breakdown.runs),
        _UNTIMED if any(run.training.peers_unseen for run in breakdown.runs) else None,
        unobserved.get("date"),
    ]
    return list(filter(None, found))


def _about_causes(rounds: Sequence[Round]) -> Iterator[str]:
    local, doubts = [], defaultdict(list)
    for summary in rounds:
        failure = summary.diagnosis.failure if summary.diagnosis else None
        if failure and failure.rank is None and failure.local_rank is not None:
            local.append(f"local rank {failure.local_rank} in {_name(summary)}")
        if failure and failure.doubt:
            doubts[failure.doubt].append(_name(summary))
    if local:
        yield (
            f"The log has only local ranks: {_some_of(local)}. On a single node those are the "
            "ranks. LOGLEVEL=INFO gives global ones."
        )
    for doubt, names in doubts.items():
        yield f"In {_some_of(names)}, {doubt}"


def _name(summary: Round) -> str:
    cycle = summary.cycle
    return {"startup": "the startup", "final": "the last failure"}.get(
        cycle.kind, f"restart {cycle.index}"
    )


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


def _missing_events(rounds: Sequence[Round]) -> Iterator[str]:
    cycles = defaultdict(list)
    for summary in rounds:
        for event in summary.missing_events:
            cycles[event].append(_name(summary))
    for event, names in sorted(cycles.items()):
        yield f"No record shows {_MOMENTS[event]} in {_some_of(names)}, so a phase may be unknown."


def _missing_nodes(rounds: Sequence[Round], source: str) -> str | None:
    seen = next(filter(None, (summary.nodes_seen for summary in rounds)), None)
    return seen and (
        f"This covers {seen[0]} of {seen[1]} nodes, so a cause may lie on another. "
        f"Run `ft-profile report` on all nodes' {source}s together."
    )


def _stalls(rounds: Sequence[Round]) -> Iterator[str]:
    stalls = [stall for summary in rounds for stall in summary.stalls]
    for since, phase, behind in stalls[-_MOST_STALLS:]:
        yield (
            f"A stall began {duration(since - rounds[0].start)} into the job"
            + (f", in {phase}" if phase else "")
            + (f"; behind: rank {_some_of(behind)}." if behind else ".")
        )
    if len(stalls) > _MOST_STALLS:
        yield f"There were {len(stalls) - _MOST_STALLS} earlier stalls."


def _guessed_checkpoint(rounds: Sequence[Round], runs: Sequence[TrainingRun]) -> str | None:
    checkpoint = last_checkpoint(rounds, runs)
    if checkpoint is None or checkpoint.certain:
        return None
    if any(run.training.checkpoints.with_optimizer for run in runs):
        return (
            "Where to resume is our guess. That step saved several files with weights and an "
            "optimizer's state. They may be copies, or parts that a resume needs together."
        )
    return (
        "Where to resume is our guess, since no one save was seen to hold both weights and an "
        'optimizer\'s state. Mark checkpoints with ft_profiling.phase("checkpoint_save").'
    )


def _about_progress(runs: Sequence[TrainingRun]) -> Iterator[str]:
    if skipping := [run for run in runs if run.training.skipped >= SKIPPED_STEPS]:
        run, count = skipping[-1], skipping[-1].training.skipped
        first = Position(run, max(run.progress.first, run.progress.last - count + 1)).number
        since = "" if first is None else f", from step {first:,} on"
        yield (
            f"A gradient scaler skipped the last {count:,} steps of an attempt{since}: their "
            "gradients were not finite, so they trained nothing."
        )
    in_steps = sum(run.kept_s + run.redone_s for run in runs)
    recurring = sum(run.training.recurring_s for run in runs)
    told = any(evaluations_are_told(run.training.pauses) for run in runs)
    if not told and recurring > min(_WORTH_A_DOUBT_S, _WORTH_A_DOUBT * in_steps) > 0:
        yield (
            f"At least {duration(recurring)} of computing between steps counts as training. If "
            "some of it was evaluation, the goodput is too high: mark that with "
            'ft_profiling.phase("evaluation").'
        )
    for run in runs[-1:]:
        if run.unsaved_since is not None and run.checkpoints and run.offset is None:
            unsaved = run.progress.last - run.unsaved_since
            yield f"A resume will redo the {counted(unsaved, 'step')} since the last checkpoint."
        pauses = (pause for pause in run.training.pauses if pause.after == run.progress.times[-1])
        unseen = (b - a for p in pauses if p.slowdown.reason == COMPUTING for a, b in p.intervals)
        if (spent := sum(unseen)) > max(run.kept_s / 2, _LEAVING_TAKES_S):
            yield (
                f"The ranks worked for {duration(spent)} after the last step that we saw. If that "
                "was training, the goodput is too low: call ft_profiling.step(n)."
            )


def _about_steps(
    rounds: Sequence[Round],
    breakdown: TimeBreakdown,
    over: bool,
    observable: bool,
    journalled: bool,
) -> Iterator[str]:
    first = breakdown.run_after.get(rounds[0])
    if first and rounds[0].resumed and not (first.training.numbered or first.offset):
        yield "Steps count from the checkpoint that the job began with, whose own step is unknown."
    if goodput := breakdown.goodput:
        if goodput.redone_steps is None:
            cure = ' Mark saves with ft_profiling.phase("checkpoint_save").'
            yield (
                f"Up to {counted(goodput.redone_steps_at_most, 'step')} may be redone. That is not "
                "counted as lost, because the job may have saved where we cannot see it."
            ) + cure * journalled
    elif not any(summary.started for summary in rounds):
        if over and rounds[0].began:
            yield "No worker ever started."
    elif breakdown.never_trained:
        cure = " If it did train, without a torch optimizer, call ft_profiling.step()."
        may_have = not failed_in_loading(rounds[-1].cause)
        yield (
            "No attempt reached a step or a save, so all the job's time counts as lost."
            + cure * may_have
        )
    elif observable:
        yield (
            "No attempt reached a step that we could see, so restarts are timed only until "
            "their workers start. Those of torch.optim and ft_profiling.step() count."
        )
