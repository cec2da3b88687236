"""Whether a failure follows the code or a machine. The advice and `jobs` both ask here."""

from collections import Counter
from collections.abc import Hashable, Sequence

from ft_profiling.analysis.blame.evidence import on_stale_keys
from ft_profiling.analysis.signatures import gist
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.model.fleet import MachinesFault
from ft_profiling.model.report import Cause

_OF_THE_PROGRAM = ("user_code", "numerical", "storage", "out_of_memory")


def error_of(cause: Cause) -> Hashable:
    """Equal for the same failure again, although its figures, its rank and its node differ."""
    how = cause.where if cause.type == "hang" else gist(cause.message)
    return cause.type, cause.signal, cause.exit_code, how


def machines_faults(rounds: Sequence[Round]) -> dict[Round, MachinesFault]:
    """For each failure. One that comes again at the same step or line is not a machine's."""
    causes = {summary: summary.cause for summary in rounds if summary.cause and summary.failed}
    places = {summary: _place(summary, cause) for summary, cause in causes.items()}
    times = Counter(filter(None, places.values()))
    return {
        summary: "no" if fault != "yes" and times[places[summary]] > 1 else fault
        for summary, cause in causes.items()
        for fault in [_by_itself(cause)]
    }


def _place(summary: Round, cause: Cause) -> Hashable:
    step = None if cause.type == "hang" and cause.where else summary.teardown.step
    told = cause.where if cause.type == "hang" else cause.type == "exception" and not cause.category
    return (step, error_of(cause)) if (step or told) and cause.type != "node_lost" else None


def _by_itself(cause: Cause) -> MachinesFault:
    if cause.category == "hardware" or cause.reason == "node_failure":
        return "yes"
    stale = on_stale_keys(f"{cause.message}{cause.traceback}")
    if stale or cause.reason or cause.category in _OF_THE_PROGRAM:
        return "no"
    wordless = cause.type in ("signal", "hang", "node_lost") and cause.category != "peer_lost"
    return "possibly" if wordless or cause.category in ("network", "crash") else "unexplained"
