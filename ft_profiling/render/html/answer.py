"""The top of the page: what happened, what it cost, why, and what to do."""

import time
from collections import defaultdict

from markupsafe import Markup

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.events import shorten
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Advice, Cause, Cycle, Job, Report
from ft_profiling.render.causes import reasons
from ft_profiling.render.figures import LEAST_SHOWN_S
from ft_profiling.render.html.hangs import headline
from ft_profiling.render.html.labels import cycle_name, label, sentence
from ft_profiling.render.html.markup import Content, aside, prose, tag
from ft_profiling.render.losses import other_ending, slowdown_in_words
from ft_profiling.render.words import cause_in_words

_OUTCOMES = {"succeeded": "✓", "failed": "✕", "running": "▶", "interrupted": "■"}
_KINDS = {
    "exception": "Other exceptions",
    "signal": "Workers killed by a signal",
    "exit": "Workers that exited with an error",
    "hang": "Hangs",
    "node_lost": "Lost nodes",
    "unknown": "Causes not seen",
    "hardware": "Hardware faults",
    "network": "Network faults",
    "storage": "Storage errors",
    "numerical": "Numerical errors",
    "user_code": "Errors in the program",
    "crash": "Crashes",
}


def header(report: Report) -> Markup:
    job = report.job
    facts = [
        counted(len(report.nodes), "node"),
        counted(job.world_size, "rank") if job.world_size else None,
        time.strftime("started %Y-%m-%d %H:%M UTC", time.gmtime(job.started_at)),
    ]
    notes = tag("a", f"{counted(len(report.warnings), 'note')} on these figures", href="#notes")
    mark = tag("span", _OUTCOMES.get(job.outcome, "?"), aria_hidden="true")
    outcome = "Outcome unknown" if job.outcome == "unknown" else label(job.outcome)
    return tag(
        "header",
        tag("p", "Fault tolerance report", class_="eyebrow"),
        tag("h1", job.id),
        tag("span", mark, " ", outcome, class_="outcome", data_outcome=job.outcome),
        aside(" · ".join(filter(None, facts)), [" · ", notes] if report.warnings else None),
    )


def answer(analysis: JobAnalysis) -> Markup:
    report = analysis.report
    figures = [_goodput(report), _time_lost(report), _restarts(report.job)]
    findings = [_ending(analysis), _top_cause(analysis), _top_advice(report)]
    return tag(
        "section",
        tag("div", figures, class_="figures"),
        tag("div", findings, class_="findings"),
        id="answer",
        aria_label="Summary",
    )


def saving(advice: Advice) -> str | None:
    return None if advice.saves_s is None else f"Would have saved {duration(advice.saves_s)}"


def cause_kind(cause: Cause) -> str:
    return _KINDS.get(cause.kind) or label(cause.kind)


def _card(title: str, *children: Content) -> Markup:
    return tag("div", tag("h2", title), children, class_="card")


def _figure(title: str, value: str, *remarks: str | None) -> Markup:
    return _card(title, tag("p", value, class_="figure"), aside("; ".join(filter(None, remarks))))


def _goodput(report: Report) -> Markup:
    goodput = report.goodput
    if goodput is None:
        unknown = tag("p", "Not measured", class_="figure absent")
        return _card("Goodput", unknown, aside("no training step was seen"))
    title = "Goodput (estimated)" if goodput.estimated else "Goodput"
    title = "Goodput, at most" if goodput.redone_steps is None else title
    kept = f"{duration(goodput.seconds['productive'])} went into steps that were kept"
    return _figure(title, f"{goodput.ratio:.1%}", kept)


def _time_lost(report: Report) -> Markup:
    job, base = report.job, report.unparked_s
    if job.lost_is_lower_bound and job.lost_s < LEAST_SHOWN_S:
        unknown = tag("p", "Not measured", class_="figure absent")
        what = "length of the failure" if job.failures_by_category else "loss, and cannot show all"
        return _card("Time lost", unknown, aside(f"the records show no {what}"))
    share = f"{job.lost_s / base:.1%} " if base else ""
    hours = job.device_hours_lost or 0
    devices = f"{hours:,.{1 if hours < 100 else 0}f} device-hours" if hours >= 0.1 else None
    lost = "At least " * job.lost_is_lower_bound + duration(job.lost_s)
    parked = f"parked for {duration(report.parked_s)}" if report.parked_s else None
    return _figure("Time lost", lost, f"{share}of {duration(base)}", devices, parked)


def _restarts(job: Job) -> Markup:
    between = job.mean_time_between_failures_s
    rate = "" if between is None else f", one every {duration(between)}"
    failures = sum(job.failures_by_category.values())
    remark = counted(failures, "failure") + rate if failures else "no failure"
    return _figure("Restarts", f"{job.restarts:,}", remark)


def _ending(analysis: JobAnalysis) -> Markup | None:
    """Say what ended the job, unless that is the only cause and so the top cause already."""
    report = analysis.report
    last = report.cycles[-1]
    if ending := other_ending(report):
        lead = tag("p", sentence(cause_in_words(ending)), class_="lead")
        return _card("What ended the job", lead, _message(ending))
    if last.kind != "final" or last.cause is None or not report.job.restarts:
        return None
    return _card("What ended the job", _instance(analysis, last, last.cause))


def _top_cause(analysis: JobAnalysis) -> Markup:
    """The kind of cause that lost the most time, with its costliest instance."""
    report = analysis.report
    by_kind: dict[str, list[tuple[Cycle, Cause]]] = defaultdict(list)
    for cycle in report.cycles:
        if cycle.cause:
            by_kind[cause_kind(cycle.cause)].append((cycle, cycle.cause))
    lost = {kind: sum(cycle.lost_s for cycle, _ in found) for kind, found in by_kind.items()}
    costs = (it for it in report.slowdowns if not it.at_most)
    slow = next((it for it in costs if it.kind not in ("side_work", "pace")), None)
    if slow and slow.seconds > max(lost.values(), default=0.0):
        lead_in = tag("p", sentence(slowdown_in_words(slow, report.job)), class_="lead")
        cost = f"{duration(slow.seconds)} {'lost' if slow.kind == 'stall' else 'in all'}"
        return _card("Top cause", lead_in, tag("p", cost))
    if not by_kind:
        return _card("Top cause", aside("These records show no failure."))
    kind = max(lost, key=lost.__getitem__)
    cycle, cause = max(by_kind[kind], key=lambda found: found[0].lost_s)
    if len(by_kind[kind]) == 1:
        return _card("Top cause", _instance(analysis, cycle, cause))
    lead = f"{kind}: {len(by_kind[kind]):,} times, {duration(lost[kind])} lost"
    detail = tag("p", "The costliest was ", _link(cycle), f": {headline(analysis, cycle)}")
    return _card("Top cause", tag("p", lead, class_="lead"), detail, _message(cause))


def _instance(analysis: JobAnalysis, cycle: Cycle, cause: Cause) -> Content:
    lead = tag("p", sentence(headline(analysis, cycle)), class_="lead")
    lost = None if cycle.total_s is None else f", {duration(cycle.lost_s)} lost in all"
    return [lead, tag("p", _link(cycle), lost), _message(cause)]


def _link(cycle: Cycle) -> Markup:
    return tag("a", cycle_name(cycle), href=f"#cycle-{cycle.index}")


def _message(cause: Cause) -> Content:
    message = cause.message and tag("p", shorten(cause.message, 240), class_="message")
    return [message, *map(aside, reasons(cause))]


def _top_advice(report: Report) -> Markup:
    if not report.advice:
        return _card("Top advice", aside("No advice follows from these figures."))
    best, others = report.advice[0], len(report.advice) - 1
    saves = saving(best)
    return _card(
        "Top advice",
        saves and tag("p", saves, class_="lead"),
        tag("p", prose(best.text)),
        aside(tag("a", f"{others} more below", href="#advice")) if others else None,
    )
