"""Whether failures follow the code or a machine, and whether the job gets on between them."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.blame.evidence import on_stale_keys
from ft_profiling.analysis.signatures import RANKS_DISAGREE, gist
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.time.runs import TrainingRun
from ft_profiling.model.fleet import MachinesFault
from ft_profiling.model.report import Cause, Cycle

OF_THE_PROGRAM = ("user_code", "numerical", "storage", "out_of_memory")


def error_of(cause: Cause) -> Hashable:
    """Equal for the same failure again, although its figures, its rank and its node differ."""
    how = cause.where if cause.type == "hang" else gist(cause.message)
    return cause.type, cause.signal, None if cause.type == "exception" else cause.exit_code, how


def ranks_differ(cause: Cause) -> bool:
    """One left with no error while the others needed it, or they called different collectives."""
    if cause.type == "hang":
        return cause.category == "user_code"
    if any(words in (cause.message or "") for words in RANKS_DISAGREE):
        return True
    return (
        cause.type == "exit" and not cause.exit_code and bool(cause.message) and not cause.category
    )


def machines_faults(rounds: Sequence[Round], cycles: Sequence[Cycle]) -> dict[Round, MachinesFault]:
    """For each failure. One that comes again at the same step or line is not a machine's."""
    causes = {rounds[c.index]: c.cause for c in cycles if c.cause and c.cause.is_failure}
    places = {summary: _place(summary, cause) for summary, cause in causes.items()}
    times = Counter(filter(None, places.values()))
    return {
        summary: "no" if fault != "yes" and times[places[summary]] > 1 else fault
        for summary, cause in causes.items()
        for fault in [_by_itself(cause)]
    }


def _place(summary: Round, cause: Cause) -> Hashable:
    step = summary.teardown.step if cause.step is None else cause.step
    step = None if cause.type == "hang" and cause.where else step
    told = cause.where if cause.type == "hang" else cause.type == "exception" and not cause.category
    return (step, error_of(cause)) if (step or told) and cause.type != "node_lost" else None


def _by_itself(cause: Cause) -> MachinesFault:
    if cause.category == "hardware" or cause.reason == "node_failure":
        return "yes"
    stale = on_stale_keys(f"{cause.message}{cause.traceback}")
    if stale or cause.reason or cause.category in OF_THE_PROGRAM:
        return "no"
    wordless = cause.type in ("signal", "hang", "node_lost") and cause.category != "peer_lost"
    return "possibly" if wordless or cause.category in ("network", "crash") else "unexplained"


def failures_in_a_row(rounds: Sequence[Round], run_after: Mapping[Round, TrainingRun]) -> int:
    """Count the latest failures between and after which the job got no further."""
    count, furthest, longest = 0, None, 0.0
    for summary in rounds:
        count += summary.failed and not (summary.only_hangs or summary.of_a_replica)
        ran_s = summary.until - summary.end
        advanced, furthest = _progress(run_after.get(summary), furthest, ran_s)
        # After a long rollback it takes long to get further, but it outlasts the failed attempts.
        outlasts = ran_s > max(thresholds.LASTING_ATTEMPT_S, 2 * longest)
        if advanced or (outlasts and summary is rounds[-1]):
            count, longest = 0, 0.0
        else:
            longest = max(longest, ran_s)
    return count


def _progress(
    run: TrainingRun | None, furthest: int | None, ran_s: float
) -> tuple[bool, int | None]:
    """Return whether the training after a cycle broke new ground, and the furthest step so far."""
    if run is None:
        return furthest is None and ran_s > thresholds.LASTING_ATTEMPT_S, furthest
    step, saved_at = run.progress.last, run.training.checkpoints.last_saved_at
    # Steps without numbers count from the attempt's start, and so from its latest checkpoint.
    if saved_at is not None and not run.training.numbered:
        return True, step - run.progress.step_at(saved_at)
    if furthest is None or step > furthest + thresholds.RANKS_APART_STEPS:
        return True, step
    return False, furthest
