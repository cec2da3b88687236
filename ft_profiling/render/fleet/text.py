"""Many jobs on one screen: the unhealthy ones, the totals, the causes, the jobs, the hosts."""

import textwrap
from collections.abc import Iterator

from ft_profiling.model.fleet import Fleet
from ft_profiling.model.quantities import counted
from ft_profiling.render.fleet import words
from ft_profiling.render.html.labels import zones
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
        list(_totals(fleet)) if fleet.jobs else [],
        _titled("Costliest causes", words.cause_table(fleet), _MOST_CAUSES),
        list(_suspects(fleet)) if fleet.jobs else [],
        _jobs(fleet),
        _titled("Hosts with failures", words.host_table(fleet), _MOST_HOSTS),
        list(_warnings(fleet)),
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _unhealthy(fleet: Fleet) -> Iterator[str]:
    for digest in fleet.unhealthy[:_MOST_UNHEALTHY]:
        yield from _wrapped(f"{words.job_name(digest)} [{digest.health}]: {digest.problem}")
        yield f"    {plain(words.report_command(digest.path, digest.job))}"
    yield from _more(len(fleet.unhealthy) - _MOST_UNHEALTHY)


def _totals(fleet: Fleet) -> Iterator[str]:
    failures, lost, hours, goodput, _ = words.totals_of(fleet)
    facts = [failures, counted(fleet.totals.restarts, "restart")]
    facts.append(f"{lost} lost" if lost.known else "time lost unknown")
    facts[-1] += f" ({hours} device-hours)" if hours.known and hours.value else ""
    facts += [f"goodput {goodput}"] * goodput.known
    yield f"Totals: {', '.join(facts)}"
    for digest, measure, loss in words.costliest(fleet):
        yield from _wrapped(f"{words.job_name(digest)} lost most {measure}: {loss}")
        yield f"    {plain(words.report_command(digest.path, digest.job))}"


def _jobs(fleet: Fleet) -> list[str]:
    shown = fleet.jobs[:_MOST_JOBS]
    rows = [[*words.job_row(digest), digest.path] for digest in shown]
    table = words.Table((*words.JOB_HEADINGS, "path"), rows, range(3, len(words.JOB_HEADINGS)))
    zone = zones(*(digest.job.started_at for digest in shown))
    title = f"Jobs (times in {zone}; for one of them, ft-profile report PATH --job JOB)"
    return _titled(title, table, _MOST_JOBS, len(fleet.jobs))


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
