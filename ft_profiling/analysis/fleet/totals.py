"""Adds many jobs up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ft_profiling.analysis.fleet.hosts import judge_hosts
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.model.fleet import CauseTotal, Cost, Fleet, FleetTotals, JobDigest
from ft_profiling.model.quantities import counted

_MISSED_FOR_S = 86_400.0  # after that, nobody expects a job that fell silent to be running


def fleet_of(
    digests: Iterable[JobDigest], warnings: Sequence[str], now: float, since: float | None = None
) -> Fleet:
    """`since` leaves out the jobs that were over by then."""
    jobs = [_as_of(now, it) for it in digests if since is None or it.until >= since or _is_live(it)]
    jobs.sort(key=lambda it: (not it.problem, not _is_live(it), -it.job.started_at, it.path))
    notes = list(warnings)
    if since is not None and (older := sum(it.job.started_at < since for it in jobs)):
        notes.append(f"{counted(older, 'job')} began before --since. Each counts as a whole.")
    return Fleet(
        totals=_totals(jobs),
        jobs=jobs,
        causes=_causes(jobs),
        hosts=judge_hosts(jobs),
        warnings=notes,
    )


def _is_live(digest: JobDigest) -> bool:
    return digest.job.outcome == "running"


def _as_of(now: float, digest: JobDigest) -> JobDigest:
    given_up = digest.problem and not _is_live(digest) and now - digest.until > _MISSED_FOR_S
    return replace(digest, problem=None) if given_up else digest


def _totals(digests: Sequence[JobDigest]) -> FleetTotals:
    jobs = [digest.job for digest in digests]
    categories: Counter[str] = Counter()
    for job in jobs:
        categories.update(job.failures_by_category)
    return FleetTotals(
        jobs=len(jobs),
        restarts=sum(job.restarts for job in jobs),
        lost_s=seconds(sum(job.lost_s for job in jobs)),
        lost_is_lower_bound=any(job.lost_is_lower_bound for job in jobs),
        device_hours_lost=_sum_of_known(job.device_hours_lost for job in jobs),
        goodput=_goodput(digests),
        failures_by_category=dict(categories.most_common()),
    )


def _goodput(digests: Sequence[JobDigest]) -> float | None:
    """Each job weighs as much as its device time."""
    weighed = [
        (
            it.goodput.ratio,
            (it.job.wall_s - it.goodput.seconds["parked"]) * (it.job.world_size or 1),
        )
        for it in digests
        if it.goodput is not None
    ]
    whole = sum(weight for _, weight in weighed)
    return round(sum(ratio * weight for ratio, weight in weighed) / whole, 6) if whole else None


def _sum_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return seconds(sum(known)) if known else None


def _causes(digests: Sequence[JobDigest]) -> list[CauseTotal]:
    """Return the costliest first: a minute of a large job outweighs an hour of a small one."""
    by_cause: dict[str, list[Cost]] = defaultdict(list)
    for cost in (cost for digest in digests for cost in digest.costs):
        by_cause[cost.cause].append(cost)
    totals = [
        CauseTotal(
            cause=cause,
            count=sum(cost.times for cost in costs),
            jobs=len(costs),
            lost_s=seconds(sum(cost.lost_s for cost in costs)),
            device_hours_lost=_sum_of_known(cost.device_hours_lost for cost in costs),
        )
        for cause, costs in by_cause.items()
    ]
    weights = _weights(by_cause)
    return sorted(totals, key=lambda total: (-weights[total.cause], -total.lost_s, -total.count))


def _weights(by_cause: Mapping[str, list[Cost]]) -> dict[str, float]:
    """Device-hours, for which a job of unknown size counts as one of the others' average size."""
    sized = [cost for own in by_cause.values() for cost in own if cost.device_hours_lost]
    sized_s = sum(cost.lost_s for cost in sized)
    rate = sum(cost.device_hours_lost or 0.0 for cost in sized) / sized_s if sized_s else 0.0
    return {
        cause: sum(cost.device_hours_lost or rate * cost.lost_s for cost in own)
        for cause, own in by_cause.items()
    }
