"""From what a log says around one stop of the workers, to the failures that led to it.

A launcher names one worker for each stop, and may name a victim or one that it stopped itself.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeVar

from ft_profiling.analysis.signatures import gist
from ft_profiling.model.events import signal_name
from ft_profiling.model.history import Failure
from ft_profiling.sources.logs.held_errors import JUST_BEFORE
from ft_profiling.sources.logs.run import WorkerExit
from ft_profiling.sources.logs.worker_errors import LoggedError

_BY_SIGTERM = (-15, 143)
AFTER_ALL_ERRORS = 1 << 29
_LONG_BEFORE = 30  # lines of other output
_SEVERAL_FAILED = (
    "several workers failed and the log does not show which was first. "
    "Label each node's lines (srun --label), or use `ft-profile run`."
)
_MAY_HAVE_WAITED = "a rank that ft_launcher gave up on may only have waited for another."
MAYBE_HANDLED = "the error has no rank, so it may be that of a process that the job outlived."

_Worker = TypeVar("_Worker", WorkerExit, LoggedError)


@dataclass(slots=True)
class Teardown:
    """What the log says around one stop of a node's workers."""

    at: float
    errors_before: int  # how many the log had shown when the launcher noticed
    errors: list[LoggedError] = field(default_factory=list)  # those put down to this node
    deaths: dict[int, WorkerExit] = field(default_factory=dict)  # by pid
    signalled: set[int] = field(default_factory=set)
    forced: set[int] = field(default_factory=set)
    guessed: bool = False  # the errors could be another node's
    lists_the_stopped: bool = True  # so that any worker that it does not list died by itself
    hung: list[str] = field(default_factory=list)  # why NVRx's monitors killed their ranks

    @property
    def is_a_bare_exit(self) -> bool:
        """Whether its workers exited with a code, and no word of why."""
        exited = [it for it in self.deaths.values() if (it.exit_code or 0) > 0]
        return bool(exited) and not self.errors and not any(it.error for it in exited)

    @property
    def fewest_workers(self) -> int:
        highest = max((death.local_rank or 0 for death in self.deaths.values()), default=-1)
        return max(highest + 1, len(self.signalled | self.deaths.keys()))


def own_errors(
    teardown: Teardown, recent: list[LoggedError], ranks: range | None, shared: bool
) -> list[LoggedError]:
    """Choose this node's errors. `shared` says that other nodes' lines are mixed in."""
    exited = any(map(_may_have_raised, teardown.deaths.values()))
    before = [error for error in recent if error.index <= teardown.errors_before]
    # Errors after the agent's signal are its effects, unless --tee held the only one back.
    errors = before or (recent if exited else [])
    if not shared:
        return errors
    ours = [e for e in errors if ranks and e.rank is not None and e.rank in ranks]
    errors = ours or [e for e in errors if exited and (e.rank is None or not ranks)]
    teardown.guessed = exited and not ours and len({gist(e.message) for e in errors}) != 1
    return errors


def failures_of(teardown: Teardown, first_rank: int | None, ranks: range) -> list[Failure]:
    """Return the failures in order. `ranks` are all that the stop is of, if they are known."""
    named = [death for pid, death in teardown.deaths.items() if not _stopped(teardown, pid, death)]
    deaths = [_placed(death, first_rank) for death in named]
    errors = _telling([_placed(error, first_rank) for error in teardown.errors], deaths)
    pairs = _pair(deaths, errors)
    failures = [_failure(teardown, death, error) for death, error in pairs]
    _explain_aborts(failures)
    if ranks:
        failures = _by_count(failures, errors, ranks)
    if teardown.deaths and not failures:
        failures = [Failure("unknown", teardown.at, timed=False)]
    died = max(len(ranks), teardown.fewest_workers) - len(teardown.signalled)
    unexplained = teardown.lists_the_stopped and died > len(failures)
    for failure in failures:
        bare = failure.type == "exit" and not failure.message
        if teardown.guessed or (unexplained and bare):
            failure.doubt = _SEVERAL_FAILED
    return _in_order(failures)


def _stopped(teardown: Teardown, pid: int, death: WorkerExit) -> bool:
    if pid not in teardown.signalled or death.error:
        return False
    code = death.exit_code or 0
    return pid in teardown.forced or code >= 0 or code in _BY_SIGTERM


def _may_have_raised(death: WorkerExit) -> bool:
    return death.exit_code is None or death.exit_code > 0 or death.exit_code == -6


def _placed(worker: _Worker, first_rank: int | None) -> _Worker:
    if first_rank is None or worker.local_rank is None or worker.rank is not None:
        return worker
    return replace(worker, rank=first_rank + worker.local_rank)


def _telling(errors: list[LoggedError], deaths: list[WorkerExit]) -> list[LoggedError]:
    """Return the errors that may have ended a worker, and only one for each that is named."""
    errors = [error for error in errors if _could_be_fatal(error, deaths)]
    if any(error.uncaught and not error.native and not error.blames_a_peer for error in errors):
        errors = [error for error in errors if error.uncaught]
    chosen: dict[object, LoggedError] = {}
    for error in errors:
        worker = error.rank if error.rank is not None else (error.local_rank, "local")
        key = error if worker == (None, "local") else worker
        known = chosen.get(key)
        if known is None or (known.native and not known.blames_a_peer and not error.native):
            chosen[key] = error
    nameless = [error for key, error in chosen.items() if key is error]
    named = [error for key, error in chosen.items() if key is not error]
    # A worker may print its error twice, and native code adds its own last words.
    told = {gist(error.message) for error in named}
    victims_only = all(error.blames_a_peer for error in named)
    nameless = [
        error
        for error in nameless
        if gist(error.message) not in told
        if not (error.native and named) or (victims_only and not error.blames_a_peer)
    ]
    # Once workers have ranks, an error without one from long before was some other program's.
    since = min((e.seen_at for e in named if e.uncaught and not e.blames_a_peer), default=0)
    nameless = [error for error in nameless if error.seen_at >= since - _LONG_BEFORE]
    if natives := [error for error in nameless if error.native]:
        nameless = [error for error in nameless if not error.native or error is natives[0]]
    return sorted(named + nameless, key=lambda error: error.index)


def _could_be_fatal(error: LoggedError, deaths: list[WorkerExit]) -> bool:
    if error.echoes_a_signal:
        return False
    if error.type == "exit" and deaths:
        codes = {death.exit_code for death in deaths} - {None}
        if error.exit_code is None:
            return any(code and code > 0 for code in codes)
        return not codes or error.exit_code in codes
    named = error.rank is not None or error.local_rank is not None
    # Python can crash as it exits from an exception.
    crashed = error.followed_by <= _LONG_BEFORE and any(it.exit_code == -11 for it in deaths)
    if error.native or (error.uncaught and (named or crashed)):
        return True
    return any(map(_may_have_raised, deaths)) if deaths else error.type != "exit" or error.uncaught


_Pair = tuple[WorkerExit | None, LoggedError | None]


def _pair(deaths: list[WorkerExit], errors: list[LoggedError]) -> list[_Pair]:
    """Match the workers that died with the errors that they printed."""
    ranked = {error.rank: error for error in errors if error.rank is not None}
    local = {error.local_rank: error for error in errors if error.local_rank is not None}
    pairs: list[_Pair] = []
    silent = []
    for death in deaths:
        own = ranked.get(-1 if death.rank is None else death.rank)
        own = own or local.get(-1 if death.local_rank is None else death.local_rank) or death.error
        if own:
            pairs.append((death, own))
        else:
            silent.append(death)
    taken = {error for _, error in pairs}
    left = [error for error in errors if error not in taken]
    return pairs + _pair_by_guess(silent, left)


def _pair_by_guess(deaths: list[WorkerExit], errors: list[LoggedError]) -> list[_Pair]:
    """Match those where either the death or the error lacks a rank."""
    kinds = {(e.rank is None, e.local_rank is None, e.native): e for e in errors}.values()
    fit = [any(_may_be_of(error, death) for error in kinds) for death in deaths]
    open_to = [death for death, fits in zip(deaths, fit, strict=True) if fits]
    pairs: list[_Pair] = [
        (death, None) for death, fits in zip(deaths, fit, strict=True) if not fits
    ]
    if not open_to:
        return pairs + [(None, error) for error in errors]
    fitting = [error for error in errors if _may_be_of(error, open_to[0])]
    # An abort is that of the worker that said that it would abort.
    fitting = [error for error in fitting if error.native and error.blames_a_peer] or fitting
    first = next((error for error in fitting if not error.blames_a_peer), fitting[0])
    alike = all(gist(error.message) == gist(first.message) for error in fitting)
    used = {first}
    if first.rank is not None:
        # The launcher's worker is one of these, but the log does not say which.
        pairs.append((open_to[0] if len(fitting) == 1 else _unnamed(open_to[0]), first))
    elif alike and sum(error.copies for error in fitting) >= len(open_to):
        pairs += [(death, first) for death in open_to]
        used.update(fitting)
    else:
        lone = len(open_to) == 1 or not any(error.blames_a_peer for error in fitting)
        pairs.append((replace(open_to[0] if lone else _unnamed(open_to[0]), guessed=True), first))
    return pairs + [(None, error) for error in errors if error not in used]


def _may_be_of(error: LoggedError, death: WorkerExit) -> bool:
    if error.local_rank is not None or None not in (death.rank, error.rank):
        return False
    aborted = death.exit_code is None or death.exit_code < 0 or death.exit_code == 134
    outlived = death.errors_before is not None and error.index > death.errors_before
    return (aborted and not outlived) if error.native else _may_have_raised(death)


def _unnamed(death: WorkerExit) -> WorkerExit:
    return replace(death, rank=None, local_rank=None)


def _failure(teardown: Teardown, death: WorkerExit | None, error: LoggedError | None) -> Failure:
    failure = Failure("unknown", teardown.at, timed=False, order=AFTER_ALL_ERRORS)
    if error:
        failure.type, failure.signal, failure.exit_code = error.type, error.signal, error.exit_code
        failure.rank, failure.local_rank = error.rank, error.local_rank
        failure.order = 2 * error.index  # which leaves room for a death between two errors
        failure.message, failure.traceback = error.message, error.traceback
        failure.at = min(teardown.at, error.at or teardown.at)
        if (waited := error.waited_s) is not None:  # as far as it lies before the stop
            failure.waited_s = max(0.0, waited - ((error.at or failure.at) - failure.at))
        if error.rank is None and not death and error.followed_by > JUST_BEFORE:
            failure.doubt = MAYBE_HANDLED
    if death:
        _add_death(failure, death)
    if death and not error and death.exit_code is not None:
        failure.type = "signal" if failure.signal else "exit"
        if failure.signal and death.errors_before is not None:
            failure.order = 2 * death.errors_before + 1
        if teardown.hung and failure.signal:
            _as_a_hang(failure, teardown.hung)
    return failure


def _as_a_hang(failure: Failure, reasons: list[str]) -> None:
    """Ranks that wait for one that hangs miss their heartbeats too, and in any order."""
    failure.type, failure.doubt = "hang", _MAY_HAVE_WAITED
    failure.message = f"ft_launcher's rank monitor gave up on it: {reasons[0]}"
    if len(reasons) > 1:
        failure.rank = failure.local_rank = None
        failure.message = f"ft_launcher's rank monitors gave up on several ranks: {reasons[0]}"


def _add_death(failure: Failure, death: WorkerExit) -> None:
    failure.pid = death.pid
    failure.rank = failure.rank if death.rank is None else death.rank
    failure.local_rank = failure.local_rank if death.local_rank is None else death.local_rank
    if death.guessed and (failure.rank is not None or failure.local_rank is not None):
        failure.doubt = _SEVERAL_FAILED
    if death.exit_code is not None and death.exit_code >= 0:
        failure.exit_code = death.exit_code
    elif death.exit_code is not None and not (failure.signal and -death.exit_code in (9, 15)):
        failure.signal = signal_name(-death.exit_code)


def _explain_aborts(failures: list[Failure]) -> None:
    """A rank whose output is not in the log, and that aborts as others time out, timed out too."""
    waiting = next((it for it in failures if it.waited_s and it.signal == "SIGABRT"), None)
    for failure in failures:
        if waiting and failure.signal == "SIGABRT" and not failure.message:
            failure.message, failure.waited_s = waiting.message, waiting.waited_s
            failure.at = waiting.at


def _by_count(failures: list[Failure], errors: list[LoggedError], ranks: range) -> list[Failure]:
    """Name the ranks behind a nameless error, if it was printed as often as there are left."""
    nameless = [e for e in errors if e.rank is None and not e.native and not e.blames_a_peer]
    if len({gist(error.message) for error in nameless}) != 1:
        return failures
    named = {error.rank for error in errors if error.rank is not None and error.rank in ranks}
    if sum(error.copies for error in nameless) < len(ranks) - len(named):
        return failures
    words = gist(nameless[0].message)
    said = [failure for failure in failures if gist(failure.message) == words]
    others = [failure for failure in failures if gist(failure.message) != words]
    known = {failure.rank for failure in failures}
    if not said or len(named) == len(ranks):
        return failures
    model = replace(said[0], local_rank=None, doubt=None)
    added = [
        replace(model, rank=rank, order=model.order + 1) for rank in ranks if rank not in known
    ]
    return [*(it for it in said if it.rank is not None), *added, *others]


def _in_order(failures: Iterable[Failure]) -> list[Failure]:
    """An error was printed no later than the next one that has a time."""
    ordered = sorted(failures, key=lambda failure: failure.order)
    for later, earlier in pairwise(reversed(ordered)):
        earlier.at = min(earlier.at, later.at)
    return ordered
