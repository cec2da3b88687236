"""Gives each launch of a Slurm job the scheduler's word on its end."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.model.history import Failure, NodeHistory
from ft_profiling.model.machine import SchedulerVerdict
from ft_profiling.sources.reader import Collected

NOTICED_WITHIN_S = 900.0  # Slurm takes minutes to give a node up
_ZONES_APART_S = 26 * 3600.0
_YEAR_S = 365.25 * 86_400

Nodes = list[NodeHistory]
Ending = TypeVar("Ending")


def launches_by_job(nodes: Iterable[NodeHistory]) -> dict[str, list[Nodes]]:
    """Return each Slurm job's runs in order, a run being all that lies between two requeues."""
    runs: dict[str, dict[object, Nodes]] = defaultdict(lambda: defaultdict(list))
    for node in sorted(nodes, key=lambda node: (node.requeues, node.started_at)):
        if node.scheduler_job:
            run = node.launch if node.unobserved else node.requeues
            runs[node.scheduler_job][run].append(node)
    return {job: list(own.values()) for job, own in runs.items()}


def may_be_of(runs: Sequence[Nodes], start: float | None, end: float | None) -> bool:
    """Say whether a record is of the time of these runs. Slurm gives an id again after a while."""
    nodes = [node for run in runs for node in run]
    since, until = min(it.started_at for it in nodes), max(it.until for it in nodes)
    known = [at for at in (start, end) if at is not None]
    guessed = all("date" in node.unobserved for node in nodes)
    if not known or (guessed and until - since < 1):  # then all they may have is a file's date
        return True
    years = round((known[-1] - until) / _YEAR_S) * _YEAR_S if guessed else 0.0
    # A job may go on for days after the last that we have of it, if its start is not recorded.
    begun = start is None or start - years < until + _ZONES_APART_S
    latest = math.inf if start is not None else until + 7 * _ZONES_APART_S
    return begun and (end is None or since - _ZONES_APART_S < end - years < latest)


def paired(
    runs: Sequence[Nodes], endings: Sequence[tuple[float | None, Ending]]
) -> list[tuple[Nodes, Ending]]:
    """Pair by time or, since Slurm's times have no zone, else by order."""
    starts = [min(node.started_at for node in run) - CLOCKS_DIFFER_S for run in runs]
    ends = [*starts[1:], max(node.until for node in runs[-1]) + NOTICED_WITHIN_S]
    found = []
    for run, start, end in zip(runs, starts, ends, strict=True):
        within = [(at, it) for at, it in endings if at is not None and start <= at < end]
        until = max(node.until for node in run)
        if within:
            found.append((run, min(within, key=lambda entry: abs(entry[0] - until))[1]))
    if not found and len(runs) == len(endings):
        return [(run, ending) for run, (_, ending) in zip(runs, endings, strict=True)]
    return found


def merge_logs(collected: Collected) -> None:
    """Fold a Slurm job's log into its journals, which have the times."""
    journals = launches_by_job(node for node in collected.nodes if not node.unobserved)
    logs = launches_by_job(node for node in collected.nodes if node.unobserved)
    shared = {
        job
        for job in journals.keys() & logs.keys()
        if may_be_of(logs[job], journals[job][0][0].started_at, journals[job][-1][-1].until)
    }
    for job in shared:
        endings = [(max(node.until for node in logged), logged) for logged in logs[job]]
        for run, logged in paired(journals[job], endings):
            failures = [it for node in logged for a in node.attempts[-1:] for it in a.failures]
            _lend_words(run, failures)
            verdict = _verdict_in(logged)
            for node in run:
                node.verdict = verdict
    collected.nodes[:] = [
        node for node in collected.nodes if not node.unobserved or node.scheduler_job not in shared
    ]


def _verdict_in(logged: Nodes) -> SchedulerVerdict | None:
    failures = [(node, it) for node in logged for a in node.attempts for it in a.failures]
    for node, failure in failures:
        if failure.type == "node_lost" and failure.reason:
            return SchedulerVerdict(
                "slurm", failure.at, failure.reason, failure.message or "", node.host
            )
    told = [
        SchedulerVerdict("slurm", f.at, f.reason, f.message or "") for _, f in failures if f.reason
    ]
    for _, failure in failures:
        if failure.proven_category == "out_of_memory":
            text = failure.observations[0].text
            # Slurm counts OOM kills as a step ends, so the job may have outlived them.
            if not (text.startswith("Detected") and any(map(_is_from_outside, told))):
                return SchedulerVerdict("slurm", failure.at, None, text, out_of_memory=True)
    return told[0] if told else None


def _is_from_outside(verdict: SchedulerVerdict) -> bool:
    """srun itself cancels the step of a task that was killed."""
    return verdict.reason != "cancelled" or not verdict.text.startswith("STEP ")


def _lend_words(run: Nodes, logged: Sequence[Failure]) -> None:
    """What a rank prints as it aborts reaches the log, and not the agent."""
    words = {it.rank: it for it in logged if it.message and it.rank is not None}
    for node in run:
        for failure in [it for a in node.attempts if not a.replaced for it in a.failures]:
            said = words.get(-1 if failure.rank is None else failure.rank)
            if said and failure.signal == "SIGABRT" and not failure.message:
                failure.message = said.message
