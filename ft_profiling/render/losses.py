"""What a job lost and where its time went, in words."""

from collections.abc import Callable, Iterable

from ft_profiling.model.report import Cause, Job, Report, Slowdown
from ft_profiling.render.words import counted, duration, into_the_job, plain, ranks_in_words

LEAST_SHOWN_S = 0.005
_REASONS = {
    "data": "waiting for data",
    "gc": "collecting garbage",
    "compile": "compiling",
    "stopped": "stopped by a signal",
}
_LATE_FOR = {
    **_REASONS,
    "compute": "slow in its own work",
    "stage": "a slow pipeline stage",
    "cpu": "waiting for a CPU",
    "node": "slow as a whole node",
}

Term = tuple[str, float]


def shows_a_loss(job: Job) -> bool:
    return not job.lost_is_lower_bound or job.lost_s >= LEAST_SHOWN_S


def lost_in_words(job: Job) -> str:
    if not shows_a_loss(job):
        return "no loss seen"
    return f"{'at least ' * job.lost_is_lower_bound}{duration(job.lost_s)} lost"


def other_ending(report: Report) -> Cause | None:
    """Return what ended the job, if that is not the cause of its last cycle."""
    ending = report.job.end_cause
    return None if ending == report.cycles[-1].cause else ending


def slowdown_in_words(slowdown: Slowdown, job: Job) -> str:
    """Such as "stalled 3 times: rank 1 on n07 was waiting for data, at data.py:58 in read"."""
    who = ranks_in_words(slowdown.ranks) if slowdown.ranks else ""
    who += f" on {slowdown.node}" if who and slowdown.node else ""
    if slowdown.step_share is not None:
        began = slowdown.started_at
        since = "" if began is None else f", from {into_the_job(began - job.started_at)} on"
        doubt = "" if slowdown.certain else " (not certain)"
        if slowdown.at_most:
            waits = f"{who or 'the ranks'}, {_REASONS[slowdown.reason or '']}"
            return plain(
                f"at most: {waits}, {slowdown.step_share:.0%} of a step on the host{since}"
            )
        return plain(_slow_steps_in_words(slowdown, who, slowdown.step_share) + since + doubt)
    times = "once" if slowdown.count == 1 else f"{slowdown.count:,} times"
    if slowdown.kind == "side_work":
        return plain(f"{slowdown.reason}, {times}" + (f", by {who}" if who else ""))
    doing = _REASONS.get(slowdown.reason or "") or (slowdown.reason and f"in {slowdown.reason}")
    facts = [who and who + " (not certain)" * (not slowdown.certain), doing]
    facts.append(slowdown.where and f"at {slowdown.where}")
    return plain(f"stalled {times}: {', '.join(filter(None, facts)) or 'nothing shows why'}")


def _slow_steps_in_words(slowdown: Slowdown, who: str, share: float) -> str:
    if slowdown.kind == "pace":
        return f"pace: steps take {share / (1 - share):.0%} longer, and nothing shows why"
    if slowdown.kind == "input":
        return f"input: the ranks wait for data for {share:.0%} of a step"
    why = _LATE_FOR[slowdown.origin or slowdown.reason or "compute"]
    who = who or "a different rank each time"
    return f"{slowdown.kind}: {who}, {why}, costs {share:.0%} of a step"


def parts_of_the_loss(report: Report) -> list[Term]:
    """Return the terms that add up to `lost_s`. The first is the total of the cycles' table."""
    cycles = sum(cycle.length_s for cycle in report.cycles if cycle.kind != "startup")
    terms, startup = [("cycles after startup", cycles)], report.cycles[0].lost_s
    if goodput := report.goodput:
        shares = goodput.seconds
        without_steps = shares["restart"] + shares["rescheduling"] + shares["parked"]
        trained_on = any(cycle.recovery == "replica" for cycle in report.cycles)
        made = "steps made in them" if trained_on else "their first steps"
        terms += [(made, without_steps - cycles), ("parked", -shares["parked"])]
        steps = f" ({counted(goodput.redone_steps, 'step')})" if goodput.redone_steps else ""
        terms += [(f"redone{steps}", shares["redone"]), ("stalled", shares["stalled"])]
        terms += [("degraded", shares["degraded"]), ("a startup in vain", startup)]
    else:
        rest = report.job.lost_s - cycles
        terms.append(("attempts with no step" if rest > 0 else "parked", rest))
    return terms


def as_a_sum(terms: Iterable[Term], total: float) -> str:
    """All in the total's unit. No-break spaces keep each term on one line."""
    show = in_one_unit([total], fine_below_s=9.995)  # as in the headline
    said = (
        f"{'+' if spent > 0 else '-'} {plain(name)} {show(abs(spent))}".replace(" ", "\xa0")
        for name, spent in terms
        if show(abs(spent)) != show(0)
    )
    return f"{show(total)} = " + " ".join(said).removeprefix("+\xa0")


def in_one_unit(
    values: Iterable[float | None], fine_below_s: float = 99.995
) -> Callable[[float | None], str]:
    """Return a way to write all these durations, in the unit that suits the longest."""
    longest = max(filter(None, values), default=0.0)
    size, unit = (1, "s") if longest < 600 else (60, "min") if longest < 7200 else (3600, "h")
    decimals = 2 if longest < fine_below_s else 1
    return lambda seconds: "-" if seconds is None else f"{seconds / size:.{decimals}f} {unit}"
