"""Places the crashes in a job's stderr, which have no time, by the progress in its stdout."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, pairwise

from ft_profiling.analysis.signatures import gist, recognise
from ft_profiling.sources.logs.run import Run, SlurmFacts, WorkerExit
from ft_profiling.sources.logs.worker_errors import LoggedError

_OF_IMPORTS = ("ModuleNotFoundError", "ImportError", "SyntaxError", "IndentationError")
_NO_FIT = (
    "stderr's errors have no time, and are more or fewer than the breaks in stdout's steps. "
    "So this one may belong elsewhere."
)


def place_crashes(outs: Sequence[Run], errs: list[Run]) -> None:
    """Move what `errs` say to the runs in `outs` that it ended. Both have been timed."""
    outs = [run for run in outs if run.eventful]
    if not any(run.sure_trainings for run in outs) or any(run.has_agents for run in outs):
        return
    cancels = [run for run in errs if run.cancel]
    if any(map(_has_its_own_order, errs)) or (cancels[1:] and not outs[-1].dated):
        return
    last = outs[-1]
    if len(outs) == 1 and (cancels or not _finished(last) or follows_the_end(errs[-1], last)):
        return
    if errs[-1].cancel and errs[-1].restarted and _cancelled_by(errs[-1], outs) is not last:
        errs.append(_after_the_requeue(errs[-1]))
    crashes = [crash for run in errs for crash in _crashes_in(run, by_words=False)]
    cancelled = {_cancelled_by(run, outs): _only_the_cancel(run) for run in cancels}
    if not (crashes or cancels) or len(cancelled) < len(cancels):
        return
    places = [run for run in outs if not (_finished(run) or run.cancel or run in cancelled)]
    finer = [crash for run in errs for crash in _crashes_in(run, by_words=True)]
    crashes = finer if len(finer) <= len(places) else crashes
    errs.clear()
    for run, ending in (*_matched(crashes, places, last), *cancelled.items()):
        if ending.cancel is None:
            ending.first = ending.last = run.last
            ending.dated, ending.noticed_at = False, None
        elif run is not outs[0]:
            ending.first = ending.last
        ending.alone = False
        run.beside.append(ending)


def follows_the_end(ending: Run, run: Run) -> bool:
    """Say whether a time in the file of the errors shows that they came after the last step."""
    ends = [span[1] for training in run.sure_trainings[-1:] if (span := training.span)]
    at_its_end = ending.end_seen or all(it.at or not it.followed_by for it in ending.errors[-1:])
    return ending.dated and at_its_end and all((ending.last or 0.0) >= end for end in ends)


def _has_its_own_order(run: Run) -> bool:
    timed = (run.end_seen and not run.cancel) or any(error.at for error in run.errors)
    told = run.has_agents or run.succeeded or run.opened_at is not None
    return bool(timed or told or run.sure_trainings)


def _finished(run: Run) -> bool:
    trained = any(training.finished for training in run.sure_trainings[-1:])
    return (run.succeeded or trained) and not run.reports_a_death


def _cancelled_by(ending: Run, outs: Sequence[Run]) -> Run:
    assert ending.cancel
    timed = ending.end_seen and outs[-1].dated
    begun = [run for run in outs if not timed or (run.first or 0.0) <= ending.cancel.at]
    return begun[-1] if begun else outs[0]


def _after_the_requeue(run: Run) -> Run:
    """Take away its errors from the first that the signal does not explain."""
    assert run.cancel
    later = [it for it in run.errors if it.index > run.cancel.errors_before]
    own = list(dropwhile(lambda it: it.blames_a_peer or it.echoes_a_signal, later))
    run.errors = run.errors[: len(run.errors) - len(own)]
    return Run(run.file, run.last, run.last, errors=own, slurm=SlurmFacts(run.slurm.job))


def _only_the_cancel(run: Run) -> Run:
    assert run.cancel
    later = [error for error in run.errors if error.index > run.cancel.errors_before]
    return replace(run, errors=later, exits=[], slurm=replace(run.slurm, exits={}))


def _crashes_in(run: Run, by_words: bool) -> Iterator[Run]:
    """A launcher's word on a death goes with the errors before it."""
    before = [it for it in run.errors if not run.cancel or it.index <= run.cancel.errors_before]
    groups = _by_crash(before, by_words)
    starts = [errors[0].index for errors in groups[1:]]

    def group_of(death: WorkerExit) -> int:
        told_after = math.inf if death.errors_before is None else death.errors_before
        return bisect_right(starts, told_after)

    for number, errors in enumerate(groups):
        tasks = {task: it for task, it in run.slurm.exits.items() if group_of(it) == number}
        crash = replace(run, errors=errors, exits=[e for e in run.exits if group_of(e) == number])
        if run.cancel or number < len(starts):
            crash.cancel, crash.restarted, crash.notes = None, False, {}
            crash.slurm = SlurmFacts(run.slurm.job)
        hosts = run.slurm.hosts if tasks else {}
        crash.slurm = replace(crash.slurm, exits=tasks, hosts=hosts)
        if run.cancel or starts:
            crash.named_hosts = {hosts[task] for task in tasks}
        fatal = any(it.uncaught for it in errors) if run.cancel else crash.fatal_errors
        if crash.ended or fatal:
            yield crash


def _by_crash(errors: Sequence[LoggedError], by_words: bool) -> list[list[LoggedError]]:
    """A worker dies only once. `by_words` also parts unlike errors that blame no peer."""
    crashes: list[list[LoggedError]] = [[]]
    dead: set[object] = set()
    said = None
    for error in errors:
        if error.uncaught and not error.native and not error.echoes_a_signal:
            worker = error.origin, error.rank, error.local_rank
            words = None if error.blames_a_peer else gist(error.message)
            if worker in dead or (by_words and said and words and words != said):
                crashes.append([])
                dead, said = set(), None
            dead.add(worker)
            said = words or said
        crashes[-1].append(error)
    return crashes


def _matched(crashes: list[Run], places: list[Run], last: Run) -> list[tuple[Run, Run]]:
    """Pair them in order. A break has had an end, while the last run may still go on."""
    for crash in [it for it in crashes if _is_of_a_start(it)]:
        if len(crashes) > len(places) and not (last in places and crash is crashes[-1]):
            crashes.remove(crash)
            last.notes["earlier try"] = (
                f"{crash.file} has an error with no time, of a kind that comes before the first "
                f"step. It was taken as that of an earlier try: {_words(crash)}"
            )
    fits = len(crashes) in (len(places), len(places) - (last in places))
    # Workers without a rank in their lines each print the same traceback.
    for crash, following in pairwise(crashes[:]):
        if len(crashes) > len(places) and gist(_words(crash)) == gist(_words(following)):
            crashes.remove(crash)
    if len(crashes) > len(places):
        places = places if last in places else [*places, last]
        del crashes[len(places) - 1 : -1]
    for crash in crashes:
        crash.doubt = None if fits else _NO_FIT
    return list(zip(places, crashes, strict=False))


def _words(crash: Run) -> str:
    own = (error.message for error in crash.fatal_errors if not error.blames_a_peer)
    return next(own, None) or ""


def _is_of_a_start(crash: Run) -> bool:
    words = _words(crash)
    kind = recognise(words, None)
    return words.startswith(_OF_IMPORTS) or bool(kind and kind.at_start)
