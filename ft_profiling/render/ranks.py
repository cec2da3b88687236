"""How each rank spends a step."""

from collections.abc import Iterator, Sequence

from ft_profiling.analysis.forgetting import RECENT_WINDOWS
from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.slow.periods import Period, periods_of
from ft_profiling.analysis.timeline.replicas import of_one_group
from ft_profiling.render.words import plain

_MOST_RANKS = 32


def rank_table(analysis: JobAnalysis) -> Iterator[str]:
    """Of the latest steps. Where there are too many ranks, those that wait least are shown."""
    transitions = (downtime.transition for downtime in reversed(analysis.downtimes))
    latest = (attempts for own in transitions for attempts in (own.running, own.ended))
    attempts = next((attempts for attempts in latest if any(a.steps for a in attempts)), [])
    attempts = of_one_group(attempts)
    if not (periods := periods_of(attempts)[-RECENT_WINDOWS:]):
        return
    ranks = periods[0].ranks
    nodes = {rank: a.node.id for a in attempts if a.splits for rank in a.splits[-1].ranks}
    busy, data, gc, peers = (_mean_by_rank(periods, it) for it in ("busy", "data", "gc", "peers"))
    shown = sorted(sorted(range(len(ranks)), key=peers.__getitem__)[:_MOST_RANKS])
    names = {index: plain(nodes.get(ranks[index], "-")) for index in shown}
    width = max(4, *map(len, names.values()))
    yield ""
    headings = "".join(f"{it:>9}" for it in ("own work", "data", "garbage", "peers"))
    yield f"{'rank':>5}  {'node':<{width}}  {headings}  ms a step"
    for index in shown:
        parts = (
            max(0.0, busy[index] - data[index] - gc[index]),
            data[index],
            gc[index],
            peers[index],
        )
        cells = [f"{1000 * spent:.1f}" for spent in parts]
        if any(period.peers_unseen for period in periods):
            cells[0] = cells[-1] = "-"
        figures = "".join(f"{cell:>9}" for cell in cells)
        yield f"{ranks[index]:>5}  {names[index]:<{width}}  {figures}"
    if len(ranks) > len(shown):
        yield f"... and {len(ranks) - len(shown):,} more, which wait longer for their peers"


def _mean_by_rank(periods: Sequence[Period], part: str) -> list[float]:
    steps = sum(period.steps for period in periods)
    weighted = ([period.steps * it for it in period.column(part)] for period in periods)
    return [sum(of_a_rank) / steps for of_a_rank in zip(*weighted, strict=True)]
