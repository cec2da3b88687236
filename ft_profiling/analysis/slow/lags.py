"""Stragglers, imbalance and missing data in one run, each with what it cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ft_profiling.analysis.slow.periods import Period, mean_share, shares_by_rank
from ft_profiling.analysis.slow.stragglers import Straggler, find_stragglers
from ft_profiling.analysis.slow.stretches import Stretch, lasting
from ft_profiling.analysis.timeline.transitions import world_size
from ft_profiling.model.history import Attempt
from ft_profiling.model.report import Slowdown
from ft_profiling.model.splits import Lag, SlowdownCost
from ft_profiling.model.vocabulary import SlowdownOrigin

# Shares of a step. Some lateness is in the nature of computing, but none in that of garbage.
_LEAST_IMBALANCE = {"compute": 0.1, "data": 0.05, "gc": 0.03}
_LEAST_INPUT = 0.1
_LEAST_A_STEP_S = 0.002
_LEAST_STRAGGLING_S, _LEAST_OTHERWISE_S = 0.25, 0.5
_WAITS_OF_HOSTS = (
    (Slowdown(kind="input", reason="data", at_most=True), _LEAST_INPUT),
    (Slowdown(kind="imbalance", reason="gc", at_most=True), _LEAST_IMBALANCE["gc"]),
)

Costs = list[float]  # seconds a step, for each period


def find_lags(attempts: Sequence[Attempt], periods: Sequence[Period]) -> list[Lag]:
    if not periods:
        return []
    if any(period.peers_unseen for period in periods):
        return list(filter(_is_worth_saying, _waits_of_hosts(periods)))
    on_host = not any(period.on_device for period in periods)
    seen_all = len(periods[0].ranks) >= (world_size(attempts) or 0)
    stragglers = list(_stragglers(attempts, periods))
    found = [*stragglers, *_imbalances(periods, stragglers), *_input(periods)]
    lags = [
        _as_lag(replace(it, certain=on_host and seen_all), periods, costs) for it, costs in found
    ]
    return [lag for lag in lags if _is_worth_saying(lag)]


def _as_lag(slowdown: Slowdown, periods: Sequence[Period], costs: Costs) -> Lag:
    paid = [(it, cost) for it, cost in zip(periods, costs, strict=True) if cost > 0]
    shares = [SlowdownCost(it.start, it.end, min(1.0, cost / it.step)) for it, cost in paid]
    since = max(slowdown.started_at or 0.0, shares[0].start) if shares else 0.0
    share = _seconds_of(shares) / max(1e-6, shares[-1].end - since) if shares else 0.0
    return Lag(replace(slowdown, step_share=round(min(1.0, share), 4)), shares)


def _seconds_of(shares: Sequence[SlowdownCost]) -> float:
    return sum((end - start) * share for start, end, share in shares)


def _is_worth_saying(lag: Lag) -> bool:
    least = _LEAST_STRAGGLING_S if lag.slowdown.kind == "straggler" else _LEAST_OTHERWISE_S
    return _seconds_of(lag.costs) >= least


def _stragglers(
    attempts: Sequence[Attempt], periods: Sequence[Period]
) -> Iterator[tuple[Slowdown, Costs]]:
    """Only the latest rank holds the job up, so groups that are late together share its cost."""
    groups: dict[tuple[str, bool, bool], list[Straggler]] = defaultdict(list)
    for it in find_stragglers(periods):
        groups[it.reason, it.starved, it.stretch.started_at is None].append(it)
    lateness = [_lateness(periods, group) for group in groups.values()]
    scales = [max(late) / (sum(late) or 1.0) for late in zip(*lateness, strict=True)]
    for group, late in zip(groups.values(), lateness, strict=True):
        costs = [cost * scale for cost, scale in zip(late, scales, strict=True)]
        yield _described(group, attempts, periods[-1]), costs


def _lateness(periods: Sequence[Period], group: Sequence[Straggler]) -> Costs:
    """That of the rank which is the latest on average, since chance has a latest in each period."""
    late = [0.0] * len(periods)
    for it in sorted(group, key=lambda it: it.share):
        for index in range(it.stretch.first, it.stretch.last):
            late[index] = max(0.0, periods[index].lateness(it.place))
    return late


def _described(group: Sequence[Straggler], attempts: Sequence[Attempt], period: Period) -> Slowdown:
    ranks = {period.ranks[it.place] for it in group}
    nodes = [it for it in attempts if it.splits and ranks.intersection(it.splits[-1].ranks)]
    slowdown = Slowdown(
        kind="straggler",
        reason=group[0].reason,
        ranks=sorted(ranks),
        node=nodes[0].node.id if len(nodes) == 1 else None,
        started_at=min(filter(None, (it.stretch.started_at for it in group)), default=None),
    )
    if group[0].starved:
        return replace(slowdown, origin="cpu")
    whole_node = len(nodes) == 1 and ranks == set(nodes[0].splits[-1].ranks)
    return replace(slowdown, origin=_origin(slowdown, period, whole_node))


def _origin(slowdown: Slowdown, period: Period, whole_node: bool) -> SlowdownOrigin | None:
    """A stage is late from the start. A machine is at fault only where no stage can be."""
    if slowdown.reason != "compute":
        return None
    late, stages = set(slowdown.ranks), dict(zip(period.ranks, period.stages, strict=True))
    theirs = {stages[rank] for rank in late}
    if theirs != {None} and slowdown.started_at is None:
        if theirs & {None, -1}:
            return None
        if late == {rank for rank, stage in stages.items() if stage in theirs}:
            return "stage"
    return "node" if whole_node and len(late) > 1 else None


def _imbalances(
    periods: Sequence[Period], stragglers: Sequence[tuple[Slowdown, Costs]]
) -> Iterator[tuple[Slowdown, Costs]]:
    """What the last rank of each step cost, beyond what the stragglers did."""
    rest = [dict(period.held_up) for period in periods]
    for slowdown, costs in stragglers:
        for left, cost in zip(rest, costs, strict=True):
            for reason in sorted(left, key=lambda reason: reason != slowdown.reason):
                explained = min(cost, left[reason])
                left[reason], cost = left[reason] - explained, cost - explained
    for reason, least in _LEAST_IMBALANCE.items():
        costs = [left[reason] for left in rest]
        if stretch := _significant(periods, costs, least):
            inside = periods[stretch.span]
            starved = mean_share(inside, (it.typical("starved") for it in inside))
            for_cpu = reason == "compute" and starved >= mean_share(inside, costs[stretch.span]) / 2
            slowdown = Slowdown(kind="imbalance", reason=reason, origin="cpu" if for_cpu else None)
            yield slowdown, _only_in(stretch, costs)


def _input(periods: Sequence[Period]) -> Iterator[tuple[Slowdown, Costs]]:
    costs = [period.typical("data") for period in periods]
    if stretch := _significant(periods, costs, _LEAST_INPUT):
        slowdown = Slowdown(kind="input", reason="data", started_at=stretch.started_at)
        yield slowdown, _only_in(stretch, costs)


def _waits_of_hosts(periods: Sequence[Period]) -> Iterator[Lag]:
    """Where no clock shows who keeps whom waiting, each rank's own waits are all that is known."""
    for found, least in _WAITS_OF_HOSTS:
        part = found.reason or ""
        shares = shares_by_rank(periods, part)
        worst = max(shares, key=shares.__getitem__)
        costs = [period.column(part)[period.ranks.index(worst)] for period in periods]
        if stretch := _significant(periods, costs, least):
            ranks = sorted(rank for rank, share in shares.items() if share >= shares[worst] / 2)
            ranks = ranks if len(ranks) < len(shares) else []
            slowdown = replace(found, ranks=ranks, started_at=stretch.started_at)
            yield _as_lag(slowdown, periods, _only_in(stretch, costs))


def _significant(periods: Sequence[Period], costs: Costs, least: float) -> Stretch | None:
    stretch = lasting(periods, costs, least / 2)
    if stretch is None:
        return None
    inside = periods[stretch.span]
    share, step = (
        mean_share(inside, costs[stretch.span]),
        sum(it.step for it in inside) / len(inside),
    )
    return stretch if share >= least and share * step >= _LEAST_A_STEP_S else None


def _only_in(stretch: Stretch, costs: Costs) -> Costs:
    return [cost * (stretch.first <= index < stretch.last) for index, cost in enumerate(costs)]
