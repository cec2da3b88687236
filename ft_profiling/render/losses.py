"""What a job lost and where its time went, in words."""

from collections.abc import Iterator

from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import Job, Report, Slowdown
from ft_profiling.model.vocabulary import Share
from ft_profiling.render.answer import hung_for, is_a_restart
from ft_profiling.render.figures import LEAST_SHOWN_S, cost_of, time_in, time_of_day
from ft_profiling.render.words import plain

_LEAST_SHARE = 0.005
_SHARES = {
    "productive": "training",
    "redone": "redone steps",
    "restart": "restarts",
    "rescheduling": "between launches",
    "checkpoint": "saving",
    "stalled": "stalls",
    "side_work": "evaluation and other work",
    "slow": "slow ranks and data",
    "degraded": "missing ranks",
    "other": "exiting and the rest",
}
_REASONS = {
    "data": "waiting for data",
    "gc": "collecting garbage",
    "compile": "compiling",
    "stopped": "stopped by a signal",
}
_ONLY_SIGNS = "eval mode or no gradients between steps, taken for evaluation"
_LATE_FOR = {
    **_REASONS,
    "compute": "slow in its own work",
    "stage": "a slow pipeline stage",
    "cpu": "waiting for a CPU",
    "node": "slow as a whole node",
}


def share_in_words(share: Share, report: Report) -> str:
    """The time after a failure is a restart only if the job did restart."""
    last = report.cycles[-1]
    if share == "restart" and last.cause and not is_a_restart(last, report.job):
        ending = (
            "the hang"
            if last.cause.type == "hang" and hung_for(last, last.cause, report.job)
            else "shutting down"
        )
        return f"restarts and {ending}" if report.job.restarts else ending
    failed = (cycle for cycle in report.cycles if cycle.cause and cycle.cause.is_failure)
    if share == "redone" and any(cycle.phases_s["detection"] is None for cycle in failed):
        return "redone steps and detection"  # nothing shows when the steps stopped
    if share == "slow" and report.job.world_size == 1:
        return "slow steps and waiting for data"
    return _SHARES.get(share, share)


def shares_in_words(report: Report, however_small: bool) -> Iterator[str]:
    """The largest first."""
    least = LEAST_SHOWN_S if however_small else _LEAST_SHARE * report.unparked_s
    if (goodput := report.goodput) is None:
        return
    shares = goodput.seconds
    for share in sorted(shares, key=lambda share: -shares[share]):
        if share == "productive" or (share != "parked" and shares[share] >= least):
            yield f"{share_in_words(share, report)} {time_in(share, goodput, report.job)}"


def with_its_cost(slowdown: Slowdown, job: Job) -> str:
    return f"{slowdown_in_words(slowdown, job)} ({cost_of(slowdown)} in all)"


def slowdown_in_words(slowdown: Slowdown, job: Job) -> str:
    """Such as "stalled 3 times: rank 1 on n07 was waiting for data, at data.py:58 in read"."""
    who = ranks_in_words(slowdown.ranks) if slowdown.ranks else ""
    who += f" on {slowdown.node}" if who and slowdown.node else ""
    if slowdown.step_share is not None:
        began = slowdown.started_at
        since = "" if began is None else f", from {time_of_day(began, job)} on"
        doubt = "" if slowdown.certain else " (not certain)"
        if slowdown.at_most:
            waits = f"{who or 'the ranks'}, {_REASONS[slowdown.reason or '']}"
            return plain(f"{waits}, {slowdown.step_share:.0%} of a step on the host{since}")
        return plain(_slow_steps_in_words(slowdown, who, slowdown.step_share) + since + doubt)
    times = "once" if slowdown.count == 1 else f"{slowdown.count:,} times" if slowdown.count else ""
    if slowdown.kind == "side_work":
        by_signs = slowdown.reason == "evaluation" and not slowdown.certain
        what = _ONLY_SIGNS if by_signs else f"{slowdown.reason} between steps"
        return plain(", ".join(filter(None, [what, times, who and f"by {who}"])))
    doing = _REASONS.get(slowdown.reason or "") or (slowdown.reason and f"in {slowdown.reason}")
    facts = [who and who + " (not certain)" * (not slowdown.certain), doing]
    facts.append(slowdown.where and f"at {slowdown.where}")
    return plain(f"stalled {times}: {', '.join(filter(None, facts)) or 'nothing shows why'}")


def _slow_steps_in_words(slowdown: Slowdown, who: str, share: float) -> str:
    if slowdown.kind == "pace":
        return f"pace: steps take {share / (1 - share):.0%} longer, and nothing shows why"
    if slowdown.kind == "input":
        return f"input: waiting for data takes {share:.0%} of a step"
    why = _LATE_FOR[slowdown.origin or slowdown.reason or "compute"]
    who = who or "a different rank each time"
    return f"{slowdown.kind}: {who}, {why}, costs {share:.0%} of a step"
