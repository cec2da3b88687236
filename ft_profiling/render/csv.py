"""A row for each cycle, for a spreadsheet or a data frame."""

import csv
import io
from collections.abc import Iterable, Iterator

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.report import Cycle
from ft_profiling.model.vocabulary import PHASES
from ft_profiling.render.words import plain

# Users' scripts may count columns, so new ones go at the end.
_OF_THE_CYCLE = ("index", "kind", "round", "world_size", "started_at", "total_s", "lost_s")
_OF_THE_CAUSE = ("type", "rank", "node", "certain", "exit_code", "signal", "category", "message")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def stream(analysis: JobAnalysis) -> Iterator[str]:
    rows = [_row(analysis.overview.job.id, cycle) for cycle in analysis.overview.cycles]
    yield as_csv(rows[0], (row.values() for row in rows))


def as_csv(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows(map(_cell, row) for row in rows)
    return table.getvalue().removesuffix("\n")


def _row(job_id: str, cycle: Cycle) -> dict[str, object]:
    cause, wait = cycle.cause, cycle.waited_for
    return {
        "job_id": job_id,
        **{name: getattr(cycle, name) for name in (*_OF_THE_CYCLE, "ended_by")},
        **{f"{name}_s": cycle.phases_s[name] for name in PHASES},
        **{f"cause_{name}": cause and getattr(cause, name) for name in _OF_THE_CAUSE},
        "victim_count": cause and len(cycle.victims),
        "slowest_rank": cycle.slowest_rank,
        "waited_for_node": wait and wait.node,
        "waited_for_s": wait and wait.seconds,
    }


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
