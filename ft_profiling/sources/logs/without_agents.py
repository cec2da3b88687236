"""The failures of a launch in which no torchelastic agent says who died."""

from dataclasses import replace

from ft_profiling.analysis.signatures import gist
from ft_profiling.model.history import Failure
from ft_profiling.sources.logs.blame import Teardown, failures_of
from ft_profiling.sources.logs.run import Run
from ft_profiling.sources.logs.worker_errors import LoggedError

_TASK_AS_RANK = "srun's task was taken as the rank, though each task may be a node with several."


def failures_in(run: Run, errors: list[LoggedError], at: float) -> list[Failure]:
    tasks = tasks_are_ranks(run)
    if tasks:
        errors = [_labelled(it) if it.uncaught or run.slurm.hosts else it for it in errors]
    by_srun = [
        replace(death, rank=task if tasks else None) for task, death in run.slurm.exits.items()
    ]
    deaths = run.exits or by_srun
    if not deaths and not run.cancel:
        errors = _of_the_last_run(errors)
    teardown = Teardown(at, 0, errors, dict(enumerate(deaths)), lists_the_stopped=False)
    own = {(gist(error.message), error.origin[0]) for error in errors if not error.blames_a_peer}
    teardown.guessed = all(len(set(parts)) > 1 for parts in zip(*own, strict=True)) and bool(own)
    first_rank = 0 if _on_one_node(run, errors) else None
    failures = failures_of(teardown, first_rank, range(run.world_size or 0))
    if tasks and by_srun and _tasks_may_be_nodes(run):
        for failure in failures:
            failure.doubt = failure.doubt or _TASK_AS_RANK
    return failures


def tasks_are_ranks(run: Run) -> bool:
    """Say whether srun started each worker itself, as far as the log shows."""
    if run.exits or run.has_agents or run.opened_at is not None:
        return False
    ranked = [error for error in run.errors if error.rank is not None]
    if labelled := [error for error in ranked if error.origin[1].isdecimal()]:
        return all(int(error.origin[1]) == error.rank for error in labelled)
    raisers = {error.rank for error in ranked if error.uncaught and not error.blames_a_peer}
    return not raisers or not run.slurm.hosts or not raisers.isdisjoint(run.slurm.hosts)


def _tasks_may_be_nodes(run: Run) -> bool:
    hosts = run.slurm.hosts
    confirmed = any(error.rank in hosts and error.rank for error in run.errors)
    return any(hosts) and len(set(hosts.values())) == len(hosts) and not confirmed


def _labelled(error: LoggedError) -> LoggedError:
    label = error.origin[1]
    return replace(error, rank=int(label)) if error.rank is None and label.isdecimal() else error


def _on_one_node(run: Run, errors: list[LoggedError]) -> bool:
    """Say whether a worker's number on its node can be taken as its rank."""
    if any(run.slurm.hosts) or len({error.origin[1] for error in errors}) > 1:
        return False
    numbered = {death.local_rank for death in run.exits} - {None}
    raisers = {error.rank for error in errors if not error.blames_a_peer} - {None}
    if numbered and raisers and numbered.isdisjoint(raisers):
        return False
    return all(e.rank is None or e.local_rank in (None, e.rank) for e in errors)


def _of_the_last_run(errors: list[LoggedError]) -> list[LoggedError]:
    """With no launcher's line to part them, a file may hold the errors of many runs."""
    kept: list[LoggedError] = []
    raised: set[tuple[str, int | None]] = set()
    last: dict[tuple[str, str], str] = {}
    for error in reversed(errors):
        if error.rank is None and error.local_rank is None and not error.blames_a_peer:
            if last.setdefault(error.origin, gist(error.message)) != gist(error.message):
                continue
        elif error.uncaught and not error.native and error.rank is not None:
            if (error.origin[0], error.rank) in raised:
                break
            raised.add((error.origin[0], error.rank))
        kept.append(error)
    return kept[::-1]
