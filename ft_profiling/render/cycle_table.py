"""The summary's table of cycles: its rows of figures, with one unit in each column."""

import math
from collections.abc import Sequence

from ft_profiling.model.report import Cycle, Report
from ft_profiling.model.vocabulary import PHASES
from ft_profiling.render.losses import in_one_unit
from ft_profiling.render.words import into_the_job

_HEADINGS = {
    "detection": "detect",
    "termination": "terminate",
    "rescheduling": "requeue",
    "rendezvous": "rendezv.",
    "worker_start": "start",
    "initialization": "init",
    "other": "other",
}

Figures = Sequence[float | None]


class CycleTable:
    def __init__(self, report: Report) -> None:
        self._job, cycles = report.job, report.cycles
        self._phases = [it for it in PHASES if any(c.phases_s[it] is not None for c in cycles)]
        self._costly = [cycle for cycle in cycles if cycle.kind != "startup"]
        # By the cycles, not their total: a thousand restarts of seconds add up to hours.
        self._units = [in_one_unit(column) for column in self._columns(cycles)]

    def heading(self) -> str:
        return _line("cycle", "at", ["total", *(_HEADINGS[name] for name in self._phases)])

    def row(self, cycle: Cycle) -> str:
        at = into_the_job(cycle.started_at - self._job.started_at)
        return self._row(f"{cycle.index} {cycle.kind}", at, self._figures(cycle))

    def percentile(self, percent: int) -> str:
        restarts = [cycle for cycle in self._costly if cycle.kind == "restart"]
        known = (
            sorted(it for it in column if it is not None) for column in self._columns(restarts)
        )
        ranked = [it[math.ceil(percent * len(it) / 100) - 1] if it else None for it in known]
        return self._row(f"p{percent}", "", ranked)

    def total(self) -> str:
        known = ([it for it in column if it is not None] for column in self._columns(self._costly))
        return self._row("total after startup", "", [sum(it) if it else None for it in known])

    def end_of_records(self) -> str:
        return _line("records stop", into_the_job(self._job.wall_s), [])

    def _figures(self, cycle: Cycle) -> Figures:
        return [cycle.total_s, *(cycle.phases_s[name] for name in self._phases)]

    def _columns(self, cycles: Sequence[Cycle]) -> list[Figures]:
        return list(zip(*map(self._figures, cycles), strict=True))

    def _row(self, label: str, at: str, figures: Figures) -> str:
        return _line(label, at, [show(it) for show, it in zip(self._units, figures, strict=False)])


def _line(label: str, at: str, cells: Sequence[str]) -> str:
    return f"{label}{at:>{max(0, 20 - len(label))}}" + "".join(f" {cell:>9}" for cell in cells)
