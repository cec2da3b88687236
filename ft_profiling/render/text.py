"""The summary: one screen of plain text."""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.events import shorten
from ft_profiling.model.report import Cause, Cycle, Job, Report, Verdict
from ft_profiling.model.vocabulary import BlindSpot
from ft_profiling.render.causes import reasons
from ft_profiling.render.cycle_table import CycleTable
from ft_profiling.render.losses import (
    LEAST_SHOWN_S,
    as_a_sum,
    in_one_unit,
    lost_in_words,
    other_ending,
    parts_of_the_loss,
    shows_a_loss,
    slowdown_in_words,
)
from ft_profiling.render.places import seconds_by_place
from ft_profiling.render.words import (
    cause_in_words,
    counted,
    duration,
    plain,
    remarks,
)

WIDTH = 100
_MOST_ROWS = 8
_WORST_ROWS = 4
_MOST_WARNINGS = 8
_MOST_JOBS = 20
_MOST_PLACES = 3
_UNNAMED_WORTH_SAYING = 0.05
_MOST_SLOWDOWNS = 6
_OUTCOMES = {
    "running": "is running",
    "unknown": "has an unknown outcome",
    "interrupted": "was interrupted",
}
_NEXT_STEPS = {
    "done": "nothing",
    "restart": "launch it again",
    "exclude": "launch it again without {}",
    "stop": "do not launch it again as it is",
    "wait": "wait",
}


def stream(analysis: JobAnalysis) -> Iterator[str]:
    if analysis.all_jobs:
        yield "\n".join(_list_of_jobs(analysis.all_jobs)) + "\n\n"
    yield render(analysis.overview, analysis.job.unobserved, analysis.job.nodes[0].source_kind)


def render(report: Report, unobserved: Collection[BlindSpot] = (), source: str = "log") -> str:
    headline = _headline_of_a_log(report, source) if "steps" in unobserved else _headline(report)
    sections = (
        [headline, *_overview(report, unobserved)],
        list(_table(report, unobserved)),
        list(_slowdowns(report)),
        list(_totals(report)),
        list(_advice(report)),
        list(_warnings(report)),
        _wrapped(next_step(report.job.verdict), "", "  ") if _has_a_next_step(report) else [],
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def one_line(report: Report, node: str) -> str:
    return f"{_headline(report)}, as {plain(node)} saw it. Group rank 0 logs the whole job's."


def verdict(report: Report) -> str | None:
    """For the very end of a failed job's output, below the launcher's own account."""
    last = report.cycles[-1]
    if last.kind != "final" or (cause := last.cause) is None or not cause.is_failure:
        return None
    return f"Verdict: {with_message(cause)} ({lost_in_words(report.job)}; see above)"


def next_step(verdict: Verdict) -> str:
    hosts = ", ".join(verdict.hosts)
    return plain(f"Next: {_NEXT_STEPS[verdict.action].format(hosts)}. {verdict.why}")


def last_words(job: Job, with_verdict: bool) -> str:
    """For a container's termination message. One node's view is not enough for a verdict."""
    lines = []
    if cause := job.end_cause:
        after = "" if cause.step is None else f"After step {cause.step}: "
        lines += [after + with_message(cause, 1000), *reasons(cause)]
    return "\n".join(lines + [next_step(job.verdict)] * with_verdict)


def _has_a_next_step(report: Report) -> bool:
    """A log that shows no end may be of a job that succeeded, or still runs."""
    job = report.job
    return job.verdict.action not in ("done", "wait") and job.end_cause is not None


def with_message(cause: Cause, limit: int = 240) -> str:
    message = f": {shorten(plain(cause.message), limit)}" if cause.message else ""
    return cause_in_words(cause) + message


def cycle_line(cycle: Cycle, node: str) -> str:
    name = {"startup": "Startup", "restart": f"Restart {cycle.index}"}.get(cycle.kind, "Shutdown")
    if cycle.round not in (None, cycle.index):
        name += f" (round {cycle.round})"  # the number that all nodes share
    phases = ", ".join(
        f"{phase} {duration(spent)}" for phase, spent in cycle.phases_s.items() if spent is not None
    )
    cause = f": {cause_in_words(cycle.cause)}" if cycle.cause else ""
    return f"{name} on {plain(node)} took {duration(cycle.total_s)} ({phases}){cause}"


def _headline(report: Report) -> str:
    job = report.job
    lost = lost_in_words(job)
    base = report.unparked_s
    share = f" ({job.lost_s / base:.0%})" if base and job.lost_s else ""
    span = f"of {duration(base)}{share}" if shows_a_loss(job) else f"in {duration(base)}"
    if report.goodput and report.goodput.maybe_redone_s:
        most = duration(job.lost_s + report.goodput.maybe_redone_s)
        span += f", and up to {most}" + " if it is resumed" * (not job.lost_is_lower_bound)
    span += f"; parked for {duration(report.parked_s)}" if report.parked_s else ""
    return (
        f"Fault tolerance summary: the job {_OUTCOMES.get(job.outcome, job.outcome)}; "
        f"{counted(job.restarts, 'restart')}, {lost} {span}"
    )


def _headline_of_a_log(report: Report, source: str) -> str:
    """A log shows little of a job's time, so its figures are bounds and their ratio is none."""
    job = report.job
    outcome = f"Fault tolerance summary: the job {_OUTCOMES.get(job.outcome, job.outcome)}"
    if not any(cycle.cause for cycle in report.cycles):
        return f"{outcome}; its {source} shows no failure"
    shown = job.lost_s >= LEAST_SHOWN_S
    lost = f"at least {duration(job.lost_s)} lost" if shown else f"time lost not in the {source}"
    span = f" of {duration(job.wall_s)}" if shown and job.wall_s > job.lost_s else ""
    return f"{outcome}; {counted(job.restarts, 'restart')}, {lost}{span}"


def _list_of_jobs(reports: Sequence[Report]) -> Iterator[str]:
    troubled = [report for report in reports if report.job.failures_by_category]
    yield f"{len(reports):,} jobs, of which {len(troubled):,} had a failure:"
    if len(troubled) > _MOST_JOBS:
        yield f"  ... {len(troubled) - _MOST_JOBS:,} earlier"
    for report in troubled[-_MOST_JOBS:]:
        cause = [c.cause for c in report.cycles if c.cause and c.cause.is_failure][-1]
        yield from _wrapped(f"{plain(report.job.id)}: {with_message(cause, 100)}", "  ", "    ")


def _overview(report: Report, unobserved: Collection[BlindSpot]) -> list[str]:
    job = report.job
    facts = [f"Job {plain(job.id)}"]
    if "placement" not in unobserved or any(node.host for node in report.nodes):
        facts.append(counted(len(report.nodes), "node"))
    if job.world_size:
        facts.append(counted(job.world_size, "rank"))
    if job.step_s is not None:
        step = duration(job.step_s) if job.step_s >= 0.1 else f"{1000 * job.step_s:.3g} ms"
        facts.append(f"median step {step}")
    one_in_a_log = "steps" in unobserved and sum(job.failures_by_category.values()) < 2
    if job.mean_time_between_failures_s and not one_in_a_log:
        facts.append(f"a failure every {duration(job.mean_time_between_failures_s)}")
    if (job.device_hours_lost or 0) >= 0.1:
        facts.append(f"{job.device_hours_lost:,.1f} device-hours lost")
    return _wrapped(", ".join(facts))


def _table(report: Report, unobserved: Collection[BlindSpot]) -> Iterator[str]:
    cycles, table = report.cycles, CycleTable(report)
    yield table.heading()
    shown = _worth_showing(cycles)
    told: dict[str, int] = {}
    for cycle in shown:
        yield table.row(cycle)
        before = cycles[cycle.index - 1].world_size if cycle.index else None
        for line in _story(cycle, before, told):
            yield from _wrapped(line, "    ")
    if ending := other_ending(report):
        for line in (f"then {with_message(ending)}", *reasons(ending)):
            yield from _wrapped(line, "    ")
    if report.job.outcome == "unknown" and "liveness" not in unobserved:
        yield table.end_of_records()
    if len(shown) < len(cycles):
        yield f"Above are the worst {_WORST_ROWS} of {report.job.restarts:,} restarts. Of them all:"
        yield from map(table.percentile, (50, 90, 99))
    if len(cycles) > 1:
        yield table.total()


def _worth_showing(cycles: Sequence[Cycle]) -> Sequence[Cycle]:
    if len(cycles) <= _MOST_ROWS:
        return cycles
    restarts = sorted((c for c in cycles if c.kind == "restart"), key=lambda c: -c.length_s)
    worst = {cycle.index for cycle in restarts[:_WORST_ROWS]}
    return [cycle for cycle in cycles if cycle.kind != "restart" or cycle.index in worst]


def _story(cycle: Cycle, world_size_before: int | None, told: dict[str, int]) -> Iterator[str]:
    """Describe a cycle's cause. `told` holds the messages already shown, to show each once."""
    if cause := cycle.cause:
        message = shorten(plain(cause.message or ""), 240)
        if message in told:
            yield f"{cause_in_words(cause)}, as in cycle {told[message]}"
        elif message:
            told[message] = cycle.index
            yield f"{cause_in_words(cause)}: {message}"
        else:
            yield cause_in_words(cause)
        yield from reasons(cause)
    found = remarks(cycle, world_size_before)
    found += [f"{plain(name)} {duration(spent)}" for name, spent in list(cycle.spans_s.items())[:5]]
    if cycle.ended_by is None:
        found.append("not over when its records end")
    if found:
        yield "; ".join(found)


def _slowdowns(report: Report) -> Iterator[str]:
    shown = report.slowdowns[:_MOST_SLOWDOWNS]
    show = in_one_unit(it.seconds for it in shown)
    if shown:
        yield "Slowdowns:"
    for it in shown:
        yield from _wrapped(
            f"{show(it.seconds):>10}  {slowdown_in_words(it, report.job)}", "", " " * 12
        )
    if len(report.slowdowns) > len(shown):
        yield f"  and {len(report.slowdowns) - len(shown):,} more in --format json"


def _totals(report: Report) -> Iterator[str]:
    restarts = [c for c in report.cycles if c.kind == "restart" and c.initialization_s]
    if places := seconds_by_place(restarts or report.cycles[:1]):
        label = "Initialization in restarts" if restarts else "Initialization"
        if places.get("other", 0.0) < _UNNAMED_WORTH_SAYING * sum(places.values()):
            places.pop("other", None)
        largest = [*places.items()][:_MOST_PLACES]
        yield from _wrapped(f"{label}: {_largest_first(largest)}", "", "  ")
    terms = parts_of_the_loss(report)
    if any(abs(spent) >= LEAST_SHOWN_S for _, spent in terms[1:]):
        least = " at least" * report.job.lost_is_lower_bound
        yield from _wrapped(f"Lost{least} {as_a_sum(terms, report.job.lost_s)}", "", "  ")
    if goodput := report.goodput:
        estimated = " (estimated)" if goodput.estimated else ""
        estimated = " at most" if goodput.redone_steps is None else estimated
        counting = (share for share in goodput.seconds.items() if share[0] != "parked")
        shares = as_a_sum(sorted(counting, key=lambda it: -it[1]), report.unparked_s)
        yield from _wrapped(f"Goodput {goodput.ratio:.1%}{estimated} of {shares}", "", "  ")
    if sum(report.job.failures_by_category.values()) >= _MOST_ROWS:
        by_node = Counter({node.id: node.failures_caused for node in report.nodes})
        for label, counts in (
            ("category", Counter(report.job.failures_by_category)),
            ("node", +by_node),
        ):
            if listed := ", ".join(f"{plain(key)} {count}" for key, count in counts.most_common(6)):
                yield from _wrapped(f"Failures by {label}: {listed}", "", "  ")


def _largest_first(seconds: Iterable[tuple[str, float]]) -> str:
    shares = sorted(seconds, key=lambda share: -share[1])[:8]
    # The no-break spaces keep a name and its figure on one line.
    return ", ".join(
        f"{plain(name)} {duration(spent)}".replace(" ", "\xa0") for name, spent in shares if spent
    )


def _advice(report: Report) -> Iterator[str]:
    for advice in report.advice:
        label = "Advice" if advice.saves_s is None else f"To save {duration(advice.saves_s)}"
        yield from _wrapped(f"{label}: {plain(advice.text)}", "", "  ")


def _warnings(report: Report) -> Iterator[str]:
    for warning in report.warnings[-_MOST_WARNINGS:]:
        yield from _wrapped(f"Note: {shorten(plain(warning), 600)}", "", "  ")
    if len(report.warnings) > _MOST_WARNINGS:
        yield f"There are {len(report.warnings) - _MOST_WARNINGS} more notes in --format json."


def _wrapped(text: str, indent: str = "", hanging: str | None = None) -> list[str]:
    lines = textwrap.wrap(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent if hanging is None else hanging,
        break_on_hyphens=False,
    )
    return [line.replace("\xa0", " ") for line in lines]
