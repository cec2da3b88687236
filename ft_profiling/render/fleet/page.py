"""Many jobs as one page that needs no network and runs no script."""

from importlib.resources import files

from markupsafe import Markup

from ft_profiling.model.fleet import SCHEMA, Fleet, FleetTotals
from ft_profiling.model.quantities import counted
from ft_profiling.render.fleet import words
from ft_profiling.render.html.labels import sentence
from ft_profiling.render.html.markup import Content, aside, section, tag
from ft_profiling.version import __version__

_MOST_ROWS = 1000
_MOST_HOSTS = 50
_MOST_NOTES = 50
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLES = (("ft_profiling.render.html", "page.css"), (__package__, "fleet.css"))


def render(fleet: Fleet) -> str:
    style = "".join(
        files(home).joinpath(name).read_text(encoding="ascii") for home, name in _STYLES
    )
    head = [
        Markup('<meta charset="utf-8">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        tag("title", words.headline(fleet)),
        tag("style", Markup(style)),
    ]
    parts = (_unhealthy, _totals, _causes, _hosts, _jobs) if fleet.jobs else ()
    title = tag("p", "Fault tolerance report", class_="eyebrow"), tag("h1", words.headline(fleet))
    body = [
        tag("header", title),
        tag("main", (part(fleet) for part in parts), _notes(fleet)),
        tag("footer", f"ft-profiling {__version__} · {SCHEMA}", class_="aside"),
    ]
    page = tag("html", tag("head", head), tag("body", body), lang="en")
    return "<!doctype html>\n" + page.encode("ascii", "xmlcharrefreplace").decode()


def _unhealthy(fleet: Fleet) -> Markup | None:
    cards = [
        tag(
            "div",
            tag("p", words.job_name(digest.job), _flag(digest.health), class_="lead"),
            tag("p", sentence(f"{digest.problem}.")),
            tag("p", words.report_command(digest), class_="message"),
            class_="card",
        )
        for digest in fleet.unhealthy[:_MOST_ROWS]
    ]
    listed = tag("div", cards, class_="findings")
    return section("unhealthy", "Unhealthy now", listed) if cards else None


def _flag(text: str) -> Markup:
    return tag("span", text, class_="flag")


def _totals(fleet: Fleet) -> Markup:
    totals = fleet.totals
    goodput = "of the jobs whose steps were seen, by their device time"
    figures = [
        _figure("Goodput", words.percent(totals.goodput), goodput),
        _figure("Time lost", _lost(totals), _devices(totals)),
        _figure("Restarts", f"{totals.restarts:,}", words.failures(totals)),
    ]
    return section("totals", "Totals", tag("div", figures, class_="figures"))


def _lost(totals: FleetTotals) -> str:
    return words.lost(totals.lost_s, totals.lost_is_lower_bound).replace(">=", "At least")


def _devices(totals: FleetTotals) -> str | None:
    known = totals.device_hours_lost
    return f"{words.hours(known)} device-hours" if known else None


def _figure(title: str, value: str, remark: str | None) -> Markup:
    absent = tag("p", "Not measured", class_="figure absent")
    figure = absent if value == "-" else tag("p", value, class_="figure")
    return tag("div", tag("p", title, class_="eyebrow"), figure, aside(remark), class_="card")


def _causes(fleet: Fleet) -> Markup | None:
    listed = _table(words.cause_table(fleet.causes))
    return section("causes", "Costliest causes", listed) if listed else None


def _hosts(fleet: Fleet) -> Markup:
    verdict: Content = aside(words.no_suspect(fleet))
    if suspects := fleet.suspects:
        reasons = [tag("p", tag("b", it.host), f": {it.why}.") for it in suspects]
        title = tag("p", counted(len(suspects), "suspect"), class_="lead")
        exclusion = tag("p", words.exclusion(suspects), class_="message", id="exclude")
        verdict = tag(
            "div", tag("div", title, reasons, exclusion, class_="card"), class_="findings"
        )
    troubled = words.troubled_hosts(fleet)
    listed = _table(words.host_table(troubled[:_MOST_HOSTS]))
    return section("hosts", "Hosts", verdict, listed, _more(len(troubled) - _MOST_HOSTS))


def _jobs(fleet: Fleet) -> Markup:
    listed = _table(words.job_table(fleet.jobs[:_MOST_ROWS]))
    return section("jobs", "Jobs", listed, _more(len(fleet.jobs) - _MOST_ROWS))


def _notes(fleet: Fleet) -> Markup | None:
    items = [tag("li", text) for text in fleet.warnings[:_MOST_NOTES]]
    more = _more(len(fleet.warnings) - _MOST_NOTES)
    return section("notes", "Notes", tag("ul", items, class_="card"), more) if items else None


def _more(count: int) -> Markup | None:
    return aside(f"There are {count:,} more in --format json.") if count > 0 else None


def _table(table: words.Table) -> Markup | None:
    if not table.rows:
        return None
    kinds = ["number" if index in table.figures else None for index in range(len(table.headings))]
    head = (
        tag("th", it, scope="col", class_=k) for it, k in zip(table.headings, kinds, strict=True)
    )
    rows = (
        tag("tr", (tag("td", cell, class_=kind) for cell, kind in zip(row, kinds, strict=True)))
        for row in table.rows
    )
    whole = tag("table", tag("thead", tag("tr", head)), tag("tbody", rows))
    return tag("div", tag("div", whole, class_="wide", tabindex=0), class_="card flush")
