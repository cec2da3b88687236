"""Many jobs on one screen: the unhealthy ones, the totals, the causes, the hosts, the jobs."""

import textwrap
from collections.abc import Iterator

from ft_profiling.model.fleet import Fleet, FleetTotals
from ft_profiling.model.quantities import counted, duration
from ft_profiling.render.fleet import words
from ft_profiling.render.text import WIDTH
from ft_profiling.render.words import plain

_MOST_UNHEALTHY = 50
_MOST_CAUSES = 10
_MOST_HOSTS = 10
_MOST_JOBS = 50
_MOST_WARNINGS = 10


def render(fleet: Fleet) -> str:
    sections = (
        [words.headline(fleet), *_unhealthy(fleet)],
        [_totals(fleet.totals)] if fleet.jobs else [],
        _titled("Costliest causes", words.cause_table(fleet.causes), _MOST_CAUSES),
        list(_suspects(fleet)) if fleet.jobs else [],
        _titled("Hosts with failures", words.host_table(words.troubled_hosts(fleet)), _MOST_HOSTS),
        _titled("Jobs", words.job_table(fleet.jobs[:_MOST_JOBS]), _MOST_JOBS, len(fleet.jobs)),
        list(_warnings(fleet)),
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _unhealthy(fleet: Fleet) -> Iterator[str]:
    for digest in fleet.unhealthy[:_MOST_UNHEALTHY]:
        yield from _wrapped(f"{words.job_name(digest.job)} [{digest.health}]: {digest.problem}")
        yield f"    {plain(words.report_command(digest))}"
    yield from _more(len(fleet.unhealthy) - _MOST_UNHEALTHY)


def _totals(totals: FleetTotals) -> str:
    facts = [words.failures(totals), counted(totals.restarts, "restart")]
    if totals.lost_s or not totals.lost_is_lower_bound:
        loss = f"{'at least ' * totals.lost_is_lower_bound}{duration(totals.lost_s)} lost"
        devices = totals.device_hours_lost
        facts.append(loss + (f" ({words.hours(devices)} device-hours)" if devices else ""))
    if totals.goodput is not None:
        facts.append(f"goodput {words.percent(totals.goodput)}")
    return f"Totals: {', '.join(facts)}"


def _suspects(fleet: Fleet) -> Iterator[str]:
    if not fleet.suspects:
        yield words.no_suspect(fleet)
        return
    yield f"Suspect hosts: {plain(words.exclusion(fleet.suspects))}"
    for host in fleet.suspects[:_MOST_HOSTS]:
        yield from _wrapped(f"{host.host}: {host.why}")
    yield from _more(len(fleet.suspects) - _MOST_HOSTS)


def _titled(title: str, table: words.Table, most: int, total: int = 0) -> list[str]:
    if not table.rows:
        return []
    lines = [list(map(plain, row)) for row in (table.headings, *table.rows[:most])]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if index in table.figures else str.ljust for index in range(len(widths))]
    rows = (
        "".join(
            f"  {pad(cell, width)}" for pad, cell, width in zip(pads, line, widths, strict=True)
        )
        for line in lines
    )
    return [f"{title}:", *map(str.rstrip, rows), *_more((total or len(table.rows)) - most)]


def _warnings(fleet: Fleet) -> Iterator[str]:
    if fleet.warnings:
        yield "Warnings:"
    for warning in fleet.warnings[:_MOST_WARNINGS]:
        yield from _wrapped(warning)
    yield from _more(len(fleet.warnings) - _MOST_WARNINGS)


def _more(count: int) -> list[str]:
    return [f"  ... and {count:,} more, in --format json"] if count > 0 else []


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        plain(text),
        WIDTH,
        initial_indent="  ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
