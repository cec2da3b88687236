"""The summary's table: each restart with its phases and its cause."""

import math
from collections.abc import Iterator, Sequence

from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle, Job, Report
from ft_profiling.model.vocabulary import PHASES
from ft_profiling.render import figures
from ft_profiling.render.answer import is_a_restart
from ft_profiling.render.words import kind_in_words, plain

_MOST_ROWS, _COSTLIEST = 5, 4
_OTHER_WORTH_A_COLUMN = 0.05  # of a cycle
_HEADINGS = {
    "detection": "detect",
    "termination": "stop",
    "rescheduling": "gap",
    "worker_start": "spawn",
    "initialization": "init",
}


def restart_table(report: Report) -> list[str]:
    """Of many restarts it has the longest, and then the median of them all."""
    restarts = [cycle for cycle in report.cycles if is_a_restart(cycle, report.job)]
    if len(restarts) <= _MOST_ROWS:
        return _table(report.job, restarts, restarts, ())
    longest = sorted(restarts, key=lambda cycle: -cycle.length_s)[:_COSTLIEST]
    table = _table(report.job, sorted(longest, key=lambda cycle: cycle.index), restarts, (50,))
    return [*table[:-1], f"{table[-1]}  of all {len(restarts):,}; above are the longest"]


def cycle_table(report: Report) -> list[str]:
    """A heading, a row for each cycle, and then the percentiles of many restarts."""
    restarts = [cycle for cycle in report.cycles if is_a_restart(cycle, report.job)]
    percentiles = (50, 90, 99) if len(restarts) > _MOST_ROWS else ()
    return _table(report.job, report.cycles, restarts, percentiles)


def _table(
    job: Job, cycles: Sequence[Cycle], restarts: Sequence[Cycle], percentiles: Sequence[int]
) -> list[str]:
    if not cycles:
        return []
    phases = [name for name in PHASES if any(_shows(cycle, name) for cycle in cycles)]
    rows = [["restart", "at", "step", "total", *(_HEADINGS.get(name, name) for name in phases)]]
    rows += [_row(cycle, job, phases) for cycle in cycles]
    rows += [_percentile(restarts, phases, percent) for percent in percentiles]
    causes = ["cause", *(_in_short(cycle) for cycle in cycles), *[""] * len(percentiles)]
    return [f"{row}  {cause}".rstrip() for row, cause in zip(_aligned(rows), causes, strict=True)]


def _shows(cycle: Cycle, phase: str) -> bool:
    spent = next(spent for name, spent in cycle.phases_s.items() if name == phase)
    return spent is not None and (
        phase != "other" or spent > _OTHER_WORTH_A_COLUMN * cycle.length_s
    )


def _row(cycle: Cycle, job: Job, phases: Sequence[str]) -> list[str]:
    other_name = "startup" if cycle.kind == "startup" else "end"
    step = cycle.cause.step if cycle.cause else None
    return [
        str(cycle.index) if is_a_restart(cycle, job) else other_name,
        figures.time_of_day(cycle.started_at, job) if figures.is_timed(job) else "-",
        "-" if step is None else f"{step:,}",
        str(figures.length_of(cycle)),
        *(duration(spent) for name, spent in cycle.phases_s.items() if name in phases),
    ]


def _percentile(restarts: Sequence[Cycle], phases: Sequence[str], percent: int) -> list[str]:
    rows = (
        [cycle.total_s, *(spent for name, spent in cycle.phases_s.items() if name in phases)]
        for cycle in restarts
    )
    cells = ["median" if percent == 50 else f"p{percent}", "", ""]
    for column in zip(*rows, strict=True):
        known = sorted(spent for spent in column if spent is not None)
        cells.append(duration(known[math.ceil(percent * len(known) / 100) - 1] if known else None))
    return cells


def _in_short(cycle: Cycle) -> str:
    if (cause := cycle.cause) is None:
        return ""
    if cycle.of_restarting and cause.type == "exception":
        return "a side effect of restarting"
    kind = (cause.kind == "signal" and cause.signal) or kind_in_words(cause.kind)
    rank = None if cause.rank is None else f"rank {cause.rank}"
    who = " on ".join(filter(None, [rank, cause.node]))
    return plain(kind + (who and f", {who}{'?' * (not cause.certain)}"))


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A column with no figure is left out."""
    columns = [own for own in zip(*rows, strict=True) if set(own[1:]) - {"-", ""}]
    widths = [max(map(len, column)) for column in columns]
    for name, *cells in zip(*columns, strict=True):
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        yield "  ".join([name.ljust(widths[0]), *figures])
