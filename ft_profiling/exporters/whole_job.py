"""A job's cycles for `export`: each node's view, with what only all journals together show."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.node_cycles import NodeCycle, Requeue, views_by_downtime
from ft_profiling.analysis.time.cycles import Downtime
from ft_profiling.analysis.timeline.phases import Phase
from ft_profiling.exporters.telemetry import Batch, JournalCycle, Totals


class _Part(NamedTuple):
    """One node's part in a cycle of the job."""

    launch: int  # its place among the job's launches
    journal: str
    view: NodeCycle


def job_batch(analysis: JobAnalysis) -> Batch:
    job = analysis.report.job
    over = job.outcome != "running"
    cycles = [
        JournalCycle(exported.journal, replace(exported.view, job_id=job.id))
        for exported in _cycles(analysis, over)
    ]
    totals = Totals.of(analysis.report, job.restarts, job.started_at + job.wall_s, final=True)
    sender = f"export-{analysis.job.launches[0].id}"
    return Batch(job.id, sender, None, cycles, totals, job.failures_by_category)


def _cycles(analysis: JobAnalysis, over: bool) -> Iterator[JournalCycle]:
    launch_ids = [launch.id for launch in analysis.job.launches]
    parts_of = _parts_by_downtime(analysis)
    taken: set[tuple[int, int]] = set()
    for downtime in analysis.downtimes:
        parts = parts_of.get(downtime)
        # Sent again once it has ended, an open cycle would have the same ids and other times.
        if not parts or (downtime.ended_by is None and not over):
            continue
        launch = max(part.launch for part in parts)
        number = max(part.view.round for part in parts if part.launch == launch)
        number = number if downtime.transition.round is None else downtime.transition.round
        while downtime.transition.round is None and (launch, number) in taken:
            number += 1  # without rounds, nodes that restart by themselves count differently
        taken.add((launch, number))
        for journal, view in _as_of_the_job(downtime, _across_a_requeue(downtime, parts)):
            yield JournalCycle(journal, replace(view, launch=launch_ids[launch], round=number))
    for _, journal, view in parts_of.get(None, ()):
        if over or view.cycle.ended_by:
            yield JournalCycle(journal, view)


def _parts_by_downtime(analysis: JobAnalysis) -> dict[Downtime | None, list[_Part]]:
    """Sort nodes' cycles by the job's. Under None are the rest, such as a spare node's wait."""
    begun = {attempt: it for it in analysis.downtimes for attempt in it.transition.begun}
    ended = {attempt: it for it in analysis.downtimes for attempt in it.transition.ended}
    parts: dict[Downtime | None, list[_Part]] = {}
    for place, launch in enumerate(analysis.job.launches):
        for node in launch.nodes:
            for own, view in views_by_downtime(node).items():
                transition = own.transition
                found = [*map(begun.get, transition.begun), *map(ended.get, transition.ended)]
                downtime = next(filter(None, found if transition.restarted else found[::-1]), None)
                parts.setdefault(downtime, []).append(_Part(place, node.source, view))
    return parts


def _across_a_requeue(downtime: Downtime, parts: list[_Part]) -> list[_Part]:
    """Join each node's last cycle of one launch with its first of the next."""
    wait = next((phase for phase in downtime.phases if phase.name == "rescheduling"), None)
    if wait is None:
        return parts
    before = {part.view.node_id: part for part in parts if part.view.cycle.kind != "startup"}
    joined = []
    for part in parts:
        if part.view.cycle.kind == "startup":
            earlier = before.pop(part.view.node_id, None)
            view = _joined(earlier.view if earlier else None, wait, part.view)
            joined.append(part._replace(view=view))
    return [*before.values(), *joined]


def _joined(final: NodeCycle | None, wait: Phase, startup: NodeCycle) -> NodeCycle:
    if final is None:
        return startup.after(Requeue(wait.start, [wait], None))
    joined = startup.after(Requeue(final.cycle.started_at, [*final.phases, wait], None))
    return replace(joined, events=(*final.events, *startup.events))


def _as_of_the_job(downtime: Downtime, parts: list[_Part]) -> Iterator[JournalCycle]:
    """Give each part the job's cause. Only one gets the traceback: the culprit's, if possible."""
    cause = downtime.cause
    culprits = (part for part in parts if cause and part.view.node_id == cause.node)
    bearer, brief = next(culprits, parts[0]), cause and replace(cause, traceback=None)
    for part in parts:
        shown = cause if part is bearer else brief
        cycle = replace(part.view.cycle, kind=downtime.kind, cause=shown)
        yield JournalCycle(part.journal, replace(part.view, cycle=cycle))
