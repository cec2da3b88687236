"""From what a log says around one stop of the workers, to the failures that led to it.

torch names one worker for each stop, and may name a victim or one that the agent itself stopped.
"""

from dataclasses import dataclass, field, replace

from ft_profiling.model.events import signal_name
from ft_profiling.model.history import Failure
from ft_profiling.sources.logs.tracebacks import LoggedError

_BY_SIGTERM = (-15, 143)
_SEVERAL_FAILED = (
    "several workers failed and the log does not show which was first. "
    "Label each node's lines (srun --label), or use `ft-profile run`."
)


@dataclass(slots=True)
class WorkerExit:
    local_rank: int
    exit_code: int
    error: LoggedError | None = None  # from its error file


@dataclass(slots=True)
class Teardown:
    """What the log says around one stop of a node's workers."""

    at: float
    before: list[LoggedError]  # printed before the agent noticed
    errors: list[LoggedError] = field(default_factory=list)  # those put down to this node
    deaths: dict[int, WorkerExit] = field(default_factory=dict)  # by pid
    signalled: set[int] = field(default_factory=set)
    forced: set[int] = field(default_factory=set)
    guessed: bool = False  # the errors could be another node's
    hung: str | None = None  # why NVRx's monitor killed a rank


def claim_errors(
    teardown: Teardown, since: list[LoggedError], ranks: range | None, shared: bool
) -> None:
    """Choose this node's errors. `shared` says that other nodes' lines are mixed in."""
    exited = any(death.exit_code > 0 or death.exit_code == -6 for death in teardown.deaths.values())
    # Errors after the agent's signal are its effects, unless --tee held the only one back.
    errors = [e for e in teardown.before if not e.spent] or (since if exited else [])
    if shared:
        ours = [e for e in errors if ranks and e.rank is not None and e.rank in ranks]
        errors = ours or [e for e in errors if exited and (e.rank is None or not ranks)]
        teardown.guessed = exited and not ours and len(errors) != 1
    for error in errors if shared else [*errors, *since]:
        error.spent = True
    teardown.errors, teardown.before = errors, []


def failures_of(teardown: Teardown, first_rank: int | None, workers: int | None) -> list[Failure]:
    deaths = [death for pid, death in teardown.deaths.items() if not _stopped(teardown, pid, death)]
    errors = [_placed(error, first_rank, workers) for error in teardown.errors]
    raised = [error for error in errors if not error.native]
    failures = []
    for death in deaths:
        rank = None if first_rank is None else first_rank + death.local_rank
        own = _own_error(death, rank, raised)
        raised = [error for error in raised if error is not own]
        said = own or death.error or _last_native_words(death, rank, errors)
        failures.append(_of_death(teardown, death, rank, said))
    others = [_of_error(teardown, error) for error in raised if _was_fatal(error, deaths)]
    # One of these is the worker that torch named, but the log does not say which.
    failures = others + [f for f in failures if not (f.type == "exit" and _may_be(f, others))]
    if teardown.deaths and not failures:
        failures = [Failure("unknown", teardown.at, timed=False)]
    unexplained = _died_unasked(teardown, workers) > len(failures)
    order = {error.message: index for index, error in reversed(list(enumerate(errors)))}
    for failure in failures:
        failure.order = order.get(failure.message, len(errors))
        if teardown.guessed or (unexplained and failure.type == "exit"):
            failure.doubt = _SEVERAL_FAILED
    return failures


def _stopped(teardown: Teardown, pid: int, death: WorkerExit) -> bool:
    if pid not in teardown.signalled or death.error:
        return False
    return pid in teardown.forced or death.exit_code >= 0 or death.exit_code in _BY_SIGTERM


def _died_unasked(teardown: Teardown, workers: int | None) -> int:
    if workers is not None:
        return workers - len(teardown.signalled)
    fewest = 1 + max((death.local_rank for death in teardown.deaths.values()), default=0)
    return fewest - len(teardown.signalled)


def _placed(error: LoggedError, first_rank: int | None, workers: int | None) -> LoggedError:
    if first_rank is None:
        return error
    if error.local_rank is not None:
        return replace(error, rank=first_rank + error.local_rank)
    if error.rank is not None and workers and not 0 <= error.rank - first_rank < workers:
        return replace(error, rank=None)
    return error


def _own_error(
    death: WorkerExit, rank: int | None, raised: list[LoggedError]
) -> LoggedError | None:
    if death.exit_code < 0 and death.exit_code != -6:
        return None
    for error in reversed(raised):
        if error.local_rank == death.local_rank or (rank is not None and error.rank == rank):
            return error
    unplaced = [e for e in raised if e.local_rank is None and (e.rank is None or rank is None)]
    if len(unplaced) == 1 and (death.exit_code > 0 or unplaced[0].rank is None):
        return unplaced[0]
    same = len({(error.message, error.rank) for error in unplaced}) == 1
    return unplaced[0] if same and death.exit_code > 0 else None


def _last_native_words(
    death: WorkerExit, rank: int | None, errors: list[LoggedError]
) -> LoggedError | None:
    said = [e for e in errors if e.native and (None in (rank, e.rank) or e.rank == rank)]
    return replace(said[0], rank=None) if said and death.exit_code < 0 else None


def _was_fatal(error: LoggedError, deaths: list[WorkerExit]) -> bool:
    """Say whether it ended a worker. torch puts a rank only before an uncaught exception."""
    killed = bool(deaths) and all(death.exit_code < 0 for death in deaths)
    return error.rank is not None or not killed


def _may_be(failure: Failure, others: list[Failure]) -> bool:
    return any(other.local_rank is None and None in (other.rank, failure.rank) for other in others)


def _of_error(teardown: Teardown, error: LoggedError) -> Failure:
    return Failure(
        "exception",
        teardown.at,
        timed=False,
        rank=error.rank,
        message=error.message,
        traceback=error.traceback,
        local_rank=error.local_rank,
    )


def _of_death(
    teardown: Teardown, death: WorkerExit, rank: int | None, said: LoggedError | None
) -> Failure:
    failure = _of_error(teardown, said or LoggedError(None, None))
    failure.local_rank = death.local_rank
    failure.rank = failure.rank if rank is None else rank
    if death.exit_code < 0:
        failure.signal = signal_name(-death.exit_code)
    else:
        failure.exit_code = death.exit_code
    if said is None and teardown.hung and failure.signal:
        failure.type, failure.message = "hang", teardown.hung
    elif said is None or said.native:
        failure.type = "signal" if failure.signal else "exit"
    return failure
