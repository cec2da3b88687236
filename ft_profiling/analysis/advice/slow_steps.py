"""Advice on what slows step after step."""

from collections.abc import Callable

from ft_profiling.analysis.advice.facts import WORTH_SAYING_S, JobFacts, Suggestion
from ft_profiling.analysis.blame.stacks import waits_for_a_loader
from ft_profiling.analysis.signatures import LOADER_DIED, SHARED_MEMORY_IS_FULL
from ft_profiling.analysis.thresholds import STARVED_SHARE
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import Cause, Slowdown

_LAGS = ("straggler", "imbalance", "input")
_STARVED_S = 10.0


def slow_input(facts: JobFacts) -> Suggestion:
    if any(_worse_with_more_workers(cause) for _, cause in facts.failures):
        return None
    found = _lags(facts, lambda it: it.reason == "data")
    return _saving(
        found,
        f"{_who(found)} waited for data in ordinary steps. Give the DataLoader more workers "
        "(num_workers, with persistent_workers=True), or move the data to faster storage. An "
        "IterableDataset must then split its data among them.",
    )


def _worse_with_more_workers(cause: Cause) -> bool:
    said = cause.message or ""
    short = cause.category == "out_of_memory" or any(it in said for it in SHARED_MEMORY_IS_FULL)
    return short or LOADER_DIED in said or waits_for_a_loader(cause.traceback)


def garbage_collection(facts: JobFacts) -> Suggestion:
    return _saving(
        _lags(facts, lambda it: it.reason == "gc"),
        "While one rank collects garbage, all others wait. Call gc.freeze() before the training "
        "loop, or gc.disable() and then gc.collect() on all ranks at the same step.",
    )


def uneven_work(facts: JobFacts) -> Suggestion:
    """Spread evenly, the last rank's extra work still takes its part of the time."""
    return _saving(
        _computing(facts, "imbalance", None),
        "In each step a different rank is the last, so no one machine is at fault. If sequences "
        "differ in length, give each rank the same number of tokens. If the work is equal, the "
        "processors' speed varies, as that of shared virtual ones does.",
        1 - 1 / (facts.report.job.world_size or 2),
    )


def uneven_stages(facts: JobFacts) -> Suggestion:
    found = _computing(facts, "straggler", "stage")
    late = len({rank for it in found for rank in it.ranks})
    return _saving(
        found,
        f"The pipeline stage of {_who(found).lower()} has the most to do, so no machine is at "
        "fault. Move layers from it to the other stages.",
        1 - late / max(facts.report.job.world_size or 0, late + 1),
    )


def slow_node(facts: JobFacts) -> Suggestion:
    found = _computing(facts, "straggler", "node")
    nodes = list(dict.fromkeys(filter(None, (it.node for it in found))))
    hosts = {node.id: node.host or node.id for node in facts.report.nodes}
    shared = any(hosts[it] == host and it != other for it in nodes for other, host in hosts.items())
    named = ",".join(it if shared else hosts[it] for it in nodes)
    return _saving(
        found,
        f"All ranks of {', '.join(nodes)} compute more slowly than the others. Have it checked "
        f"and leave it out{facts.to_leave_out(named)}.",
    )


def slow_rank(facts: JobFacts) -> Suggestion:
    found = _computing(facts, "straggler", None)
    return _saving(
        found,
        f"{_who(found)} kept the others waiting. Look for work that only it does, such as logging "
        "or a larger pipeline stage: `ft-profile capture --kind torch` shows it. If there is "
        "none, have its device checked.",
    )


def cpu_starvation(facts: JobFacts) -> Suggestion:
    """Ranks that are all starved alike keep nobody waiting, and so are no slowdown.

    Nor is a host whose accelerator may have had work meanwhile.
    """
    found = _lags(facts, lambda it: it.origin == "cpu")
    waits = [wait for run in facts.breakdown.runs for wait in run.training.cpu_waits]
    alike, length = sum(w.seconds * w.share for w in waits), sum(w.seconds for w in waits)
    starved = {rank for wait in waits for rank in wait.ranks}
    late = sum(it.seconds for it in found)
    if alike < max(_STARVED_S, STARVED_SHARE * length) and late < WORTH_SAYING_S:
        return None
    who = ranks_in_words(starved).capitalize() if starved else _who(found)
    return late if late >= alike else None, (
        f"{who} waited for a CPU, for {max(alike, late) / length:.0%} of the training "
        "time. Ask for more cores (--cpus-per-task, or the pod's CPU limit), or start fewer "
        "threads (OMP_NUM_THREADS, num_workers)."
    )


RULES = (
    *(slow_input, garbage_collection, uneven_work, uneven_stages),
    *(slow_node, slow_rank, cpu_starvation),
)


def _lags(facts: JobFacts, wanted: Callable[[Slowdown], bool]) -> list[Slowdown]:
    return [it for it in facts.report.slowdowns if it.kind in _LAGS and wanted(it)]


def _computing(facts: JobFacts, kind: str, origin: str | None) -> list[Slowdown]:
    return _lags(facts, lambda it: (it.kind, it.reason, it.origin) == (kind, "compute", origin))


def _who(found: list[Slowdown]) -> str:
    if not found or not all(it.ranks for it in found):
        return "The ranks"
    return ranks_in_words({rank for it in found for rank in it.ranks}).capitalize()


def _saving(found: list[Slowdown], text: str, share: float = 1.0) -> Suggestion:
    spent = sum(it.seconds for it in found)
    if spent < WORTH_SAYING_S:
        return None
    if any(it.at_most for it in found):
        return None, f"{text} That helps only if the accelerator ran dry meanwhile."
    return spent * share, text
