"""What a job's owner asks first: what broke, at which step, where to resume and what to do.

The summary and the page both begin with it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ft_profiling.analysis.advice.checkpoints import failed_in_loading
from ft_profiling.analysis.decisive import decisive_cycle
from ft_profiling.analysis.recurrence import error_of
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Advice, Cause, Cycle, Job, Report, Verdict
from ft_profiling.render import figures
from ft_profiling.render.causes import error_line, reasons, with_message
from ft_profiling.render.resume import where_to_resume
from ft_profiling.render.words import cause_in_words, plain, remarks, sentence

MOST_ADVICE = 3
_LONGEST_DECISIVE_ERROR = 450  # characters: many errors end with their cure
_LEAST_SAVING = 0.01  # of the job's time
# These mend what keeps the job from getting on, so they come before any saving.
_REPAIRS = (
    *("damaged_checkpoint", "diverged_checkpoint", "failed_saves", "checkpoint_not_loaded"),
    *("repeated_failure", "stale_store_keys"),
)
# No error need show these, so they are told as causes.
_FLAWS = {
    "diverged_checkpoint": "in name only: its weights are NaN",
    "failed_saves": "but its last save failed",
}
_TOLD_AS_THE_ANSWER = ("repeated_failure", *_FLAWS)
_OUTCOMES = {
    "running": "is running",
    "unknown": "has an unknown outcome",
    "interrupted": "was interrupted",
}
_ACTIONS = {
    "exclude": "Launch it again without {}. ",
    "stop": "Do not launch it again as it is. ",
}


class Finding(NamedTuple):
    """One cause, and all the cycles that had it."""

    cycle: Cycle  # the one that is described
    cause: Cause
    what: str  # when, who and where
    error: str  # empty if there is no message
    evidence: list[str]
    times: int
    lost: figures.Figure  # in all of them


class Answer(NamedTuple):
    outcome: str  # as in "the job failed after step 4,600"
    cost: str  # as in "3 restarts, 2h 14m lost of 9h 30m (24%)"
    findings: list[Finding]  # what ended the job or holds it now, and then the costliest first
    silent_cause: str | None  # where no failure tells why it stands as it does
    resume: str | None
    next_step: str | None
    advice: list[Advice]
    more_advice: int  # than the answer gives in any of its parts


def answer_of(report: Report) -> Answer:
    job = report.job
    stands = job.outcome not in ("succeeded", "running") or hangs_now(report)
    unexplained = stands and job.end_cause is None and not hangs_now(report)
    silent_cause = _no_end(job) if unexplained else None
    if flaw := _flaw_of_a_success(report):
        stands, silent_cause = True, plain(flaw.text)
    next_words = next_step(job.verdict) if stands else None
    if unexplained and job.outcome == "unknown":
        next_words = "If it neither runs nor has finished, launch it again."
    untold = [it for it in report.advice if not (stands and it.id in _TOLD_AS_THE_ANSWER)]
    advice = _worth_reading(report, untold)
    return Answer(
        outcome=outcome_in_words(report),
        cost=cost_in_words(report),
        findings=_findings(report),
        silent_cause=silent_cause,
        resume=where_to_resume(report) if stands else None,
        next_step=next_words,
        advice=advice,
        more_advice=len(untold) - len(advice),
    )


def hangs_now(report: Report) -> bool:
    """Its last cycle is then no restart yet."""
    last = report.cycles[-1]
    hung = last.cause is not None and last.cause.type == "hang"
    return report.job.outcome == "running" and hung and not is_a_restart(last, report.job)


def _flaws(report: Report) -> list[Advice]:
    return [advice for advice in report.advice if advice.id in _FLAWS]


def _flaw_of_a_success(report: Report) -> Advice | None:
    return next(iter(_flaws(report)), None) if report.job.outcome == "succeeded" else None


def is_a_restart(cycle: Cycle, job: Job) -> bool:
    return cycle.kind == "restart" and (cycle.ended_by is not None or cycle.index <= job.restarts)


def outcome_in_words(report: Report) -> str:
    job = report.job
    outcome = "hangs" if hangs_now(report) else _OUTCOMES.get(job.outcome, job.outcome)
    states = {node.state for node in report.nodes}
    if outcome == "is running" and not states & {"running", "stalled"}:
        outcome = next((f"is {s}" for s in ("restarting", "starting") if s in states), outcome)
    last = decisive_cycle(report).cause
    if outcome in ("hangs", "failed", "was interrupted") and last and last.step is not None:
        return f"the job {outcome} after step {last.step:,}"
    if outcome == "failed" and job.restarts and job.step is not None and _never_got_going(report):
        return f"the job failed as it restarted after step {job.step:,}"
    if outcome == "failed" and job.step is None and job.loaded and failed_in_loading(last):
        return "the job failed in loading, before any step was seen"
    if flaw := _flaw_of_a_success(report):
        return f"the job succeeded {_FLAWS[flaw.id]}"
    return f"the job {outcome}"


def _never_got_going(report: Report) -> bool:
    return report.cycles[-2].ended_by == "failure"


def cost_in_words(report: Report) -> str:
    job, base = report.job, report.unparked_s
    lost, share = figures.time_lost(job), figures.share_lost(report)
    wall = figures.wall_time(report)
    span = f" in {wall}" if figures.is_timed(job) else ""
    restarts = counted(job.restarts, "restart")
    if not (lost.known and job.lost_s):
        if not any(cycle.cause for cycle in report.cycles):
            if _flaw_of_a_success(report):
                return f"it ran for {wall}"
            return f"no failure{' seen' * (not lost.known)}{span}"
        words = f"{restarts}{span}, " + ("nothing lost" if lost.known else "time lost unknown")
    else:
        words = f"{restarts}, {lost} lost" + f" of {wall}" * (base >= job.lost_s)
        words += f" ({figures.percent(share.value)})" if share.known and share.value else ""
    bounded = job.lost_is_lower_bound and not job.wall_is_lower_bound
    if report.goodput and report.goodput.maybe_redone_s and bounded:
        most = f"up to {duration(job.lost_s + report.goodput.maybe_redone_s)}"
        words = f"{restarts}, {f'{lost} and ' * lost.known}{most} lost of {wall}"
    return words + (f"; parked for {duration(report.parked_s)}" if report.parked_s else "")


def next_step(verdict: Verdict) -> str:
    action = _ACTIONS.get(verdict.action, "").format(", ".join(verdict.hosts))
    return plain(action + verdict.why)


def saving(advice: Advice) -> str:
    return (
        ""
        if advice.saves_s is None
        else f"It would have saved {figures.Figure(advice.saves_s, 'about')}."
    )


def _findings(report: Report) -> list[Finding]:
    alike: dict[Hashable, list[tuple[Cycle, Cause]]] = defaultdict(list)
    for cycle in report.cycles:
        if cycle.cause:
            alike[error_of(cycle.cause), cycle.cause.kind].append((cycle, cycle.cause))
    last, latest = decisive_cycle(report), report.cycles[-1]
    still_open = not is_a_restart(latest, report.job) or latest.ended_by is None
    found = []
    for group in alike.values():
        stands = still_open and group[-1][0] is last
        cycle, cause = group[-1] if stands else max(group, key=lambda pair: pair[0].lost_s)
        lost = figures.total(figures.lost_in(own, report.job) for own, _ in group)
        what, evidence = _what(cycle, cause, report.job), [*_evidence(cycle, cause, report)]
        if stands:
            evidence[:0] = (plain(flaw.text) for flaw in _flaws(report))
        if stands and cycle is not latest:
            evidence.append("Its restart then never got going, for another reason.")
        error = error_line(cause, longest=_LONGEST_DECISIVE_ERROR if stands else None)
        found.append(Finding(cycle, cause, what, error, evidence, len(group), lost))
    return sorted(
        found,
        key=lambda own: (
            not (still_open and own.cycle is last),
            own.cycle.of_restarting,
            -(own.lost.value or 0.0),
        ),
    )


def _what(cycle: Cycle, cause: Cause, job: Job) -> str:
    when = [
        figures.time_of_day(cycle.started_at, job) if figures.is_timed(job) else "",
        "" if cause.step is None else f"after step {cause.step:,}",
    ]
    length = hung_for(cycle, cause, job)
    words = cause_in_words(cause, length, with_place=True, with_category=_needs_its_category(cause))
    return f"{', '.join(filter(None, when))}: {words}" if any(when) else sentence(words)


def _needs_its_category(cause: Cause) -> bool:
    """torch's error for a full disk does not speak of a disk."""
    if cause.category == "storage" and not failed_in_loading(cause):
        return "[Errno" not in (cause.message or "")
    return not cause.message and cause.category != "crash"


def hung_for(cycle: Cycle, cause: Cause, job: Job) -> str | None:
    """A hang that nothing has ended has no detection, and lies in `other`."""
    detection = cycle.phases_s["detection"]
    begun_unseen = cause.step is None and job.lost_is_lower_bound
    length = figures.at_least(detection or cycle.phases_s["other"], not detection or begun_unseen)
    return str(length) if length.known and length.value else None


def _evidence(cycle: Cycle, cause: Cause, report: Report) -> Iterator[str]:
    job, says_its_size = report.job, cause.type == "membership_change"
    if cycle.kind == "final" and cause.step is None and job.loaded and failed_in_loading(cause):
        unreadable = "It could not read a checkpoint. " * (cause.category == "storage")
        yield f"{unreadable}The last file that we saw it load is {plain(job.loaded)}"
    yield from reasons(cause)
    if cycle.kind == "final" and job.end_cause not in (None, cause) and job.end_cause:
        yield f"Then {with_message(job.end_cause)}"
        yield from reasons(job.end_cause)
    before = None if says_its_size else report.cycles[cycle.index - 1].world_size
    if found := remarks(cycle, before):
        yield f"{sentence('; '.join(found))}."


def _no_end(job: Job) -> str:
    at = (
        f" at {figures.time_of_day(job.started_at + job.wall_s, job)}"
        if figures.is_timed(job)
        else ""
    )
    step = "" if job.step is None else f", after step {job.step:,}"
    return f"The records stop{at}{step}, and do not show why."


def _worth_reading(report: Report, pieces: list[Advice]) -> list[Advice]:
    """Where a job would only fail again, no saving is worth its owner's time."""
    least, repeats = _LEAST_SAVING * report.unparked_s, report.job.verdict.action == "stop"
    worth = [
        advice
        for advice in pieces
        if advice.saves_s is None or advice.saves_s >= least
        if advice.id in _REPAIRS or not (repeats and report.job.outcome == "failed")
    ]
    return sorted(worth, key=lambda advice: advice.id not in _REPAIRS)[:MOST_ADVICE]
