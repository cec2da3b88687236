"""The single lines that a job's log gets beside the summary."""

from ft_profiling.analysis.decisive import decisive_cycle
from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cause, Cycle, Job, Report
from ft_profiling.render import figures
from ft_profiling.render.answer import next_step
from ft_profiling.render.causes import reasons, with_message
from ft_profiling.render.words import cause_in_words, plain


def cycle_line(cycle: Cycle, node: str) -> str:
    name = {"startup": "Startup", "restart": f"Restart {cycle.index}"}.get(cycle.kind, "Shutdown")
    if (cycle.round or 0) > cycle.index:
        name += f" (round {cycle.round})"  # a node that joined late counts fewer
    phases = ", ".join(
        f"{phase.replace('_', ' ')} {duration(spent)}"
        for phase, spent in cycle.phases_s.items()
        if spent is not None and spent >= figures.LEAST_SHOWN_S
    )
    took = f"{figures.length_of(cycle)}" + (phases and f" ({phases})")
    if cycle.ended_by == "worker_start":
        took += " until its workers ran"
    cause = f": {_as_one_node_saw_it(cycle.cause)}" if cycle.cause else ""
    return f"{name} on {plain(node)} took {took}{cause}"


def _as_one_node_saw_it(cause: Cause) -> str:
    if cause.category == "peer_lost" and not cause.certain:
        return "its ranks lost a peer, whose own failure this node did not see"
    return cause_in_words(cause)


def verdict(report: Report) -> str | None:
    """For the very end of a job's output, below the launcher's own account of its end."""
    if report.cycles[-1].kind != "final" or (cause := decisive_cycle(report).cause) is None:
        return None
    return f"Verdict: {with_message(cause)} (the summary is above)"


def last_words(job: Job, with_verdict: bool) -> str:
    """For a container's termination message. One node's view is not enough for a verdict."""
    lines = []
    if cause := job.end_cause:
        after = "" if cause.step is None else f"After step {cause.step}: "
        lines += [after + with_message(cause, 1000), *reasons(cause)]
    return "\n".join(lines + [f"Next: {next_step(job.verdict)}"] * with_verdict)
