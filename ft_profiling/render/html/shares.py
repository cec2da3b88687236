"""Where the time went, as bars."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup

from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Report
from ft_profiling.model.vocabulary import PHASES
from ft_profiling.render.html import sums
from ft_profiling.render.html.labels import MEANINGS, label
from ft_profiling.render.html.markup import aside, section, tag

Shares = Mapping[Any, float | None]  # by phase, by share of goodput, or by a user's name
_FIRST_STEPS = "A cycle ends with its first step, which counts as training. Figures are rounded."


def where_the_time_went(report: Report) -> Markup:
    costly = [cycle for cycle in report.cycles if cycle.kind != "startup"]
    phases = _summed(cycle.phases_s for cycle in costly or report.cycles)
    parts = [
        _breakdown("The whole job", _of_the_job(report)),
        _breakdown(
            "Cycles after startup, by phase" if costly else "Startup, by phase",
            {name: phases.get(name) for name in PHASES},
        ),
    ]
    columns = tag("div", parts, class_="columns")
    return section("time", "Where the time went", columns, _sums(report))


def bar(shares: Shares) -> Markup:
    """Draw a stacked bar. Screen readers skip it, so its figures must stand beside it."""
    total = _total(shares)
    pieces = (
        tag(
            "span",
            class_=f"paint {name}",
            style=f"width:{spent / total:.2%}",
            title=f"{label(name)} {duration(spent)}",
        )
        for name, spent in shares.items()
        if spent
    )
    return tag("span", pieces, class_="bar", aria_hidden="true")


def figures(shares: Shares) -> Markup:
    """List the shares that were observed."""
    total = _total(shares)
    rows = (
        tag(
            "tr",
            tag("th", key(name), scope="row"),
            tag("td", duration(spent)),
            tag("td", f"{spent / total:.1%}" if total else None),
        )
        for name, spent in shares.items()
        if spent is not None
    )
    return tag("table", tag("tbody", rows), class_="shares")


def key(name: str) -> Markup:
    swatch = tag("span", class_=f"swatch paint {name}")
    return tag("span", swatch, label(name), class_="key", data_paint=name, title=MEANINGS.get(name))


def _sums(report: Report) -> Markup | None:
    found = sums.of_the_job(report)
    why = aside(_FIRST_STEPS) if report.goodput else None
    return tag("div", why, map(aside, found), class_="sums") if found else None


def _breakdown(title: str, shares: Shares) -> Markup:
    heading = tag("h3", title, tag("span", duration(_total(shares)), class_="aside"))
    return tag("div", heading, bar(shares), figures(shares), class_="card")


def _of_the_job(report: Report) -> Shares:
    if report.goodput:
        shares = report.goodput.seconds.items()
        return {name: spent for name, spent in shares if spent and name != "parked"}
    cycles = _summed(
        {"startup" if cycle.kind == "startup" else "restart": cycle.total_s}
        for cycle in report.cycles
    )
    between = max(0.0, report.job.wall_s - _total(cycles)) or None
    in_vain = report.job.lost_s > sum(cycle.length_s for cycle in report.cycles[1:]) + 1e-3
    return {"initialization" if in_vain else "running": between, **cycles}


def _summed(many: Iterable[Shares]) -> Shares:
    sums: Counter[str] = Counter()
    for shares in many:
        sums.update({name: spent for name, spent in shares.items() if spent is not None})
    return sums


def _total(shares: Shares) -> float:
    return sum(spent or 0.0 for spent in shares.values())
