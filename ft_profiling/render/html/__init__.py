"""The report as one page that needs no network."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

from markupsafe import Markup

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.render.html import answer, cycles, listings, shares, steps, timeline
from ft_profiling.render.html.markup import tag
from ft_profiling.version import __version__


def stream(analysis: JobAnalysis) -> Iterator[str]:
    report = analysis.report
    script = "".join(map(_asset, ("timeline.js", "zoom.js", "cycles.js", "address.js")))
    sections = [
        answer.answer(analysis),
        timeline.timeline(analysis),
        shares.where_the_time_went(report),
        cycles.cycle_list(analysis),
        listings.slowdowns(report),
        steps.steps(analysis),
        listings.failing_nodes(report),
        listings.further_advice(report),
        listings.captures(report),
        listings.notes(report),
    ]
    head = [
        Markup('<meta charset="utf-8">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{_policy(script)}">'),
        tag("title", f"{report.job.id}: fault tolerance report"),
        tag("style", Markup(_asset("page.css") + _asset("charts.css") + _asset("steps.css"))),
    ]
    body = [
        answer.header(report),
        tag("main", sections),
        tag("footer", f"ft-profiling {__version__} · {report.schema}", class_="aside"),
        tag("script", Markup(script), type="module"),
    ]
    page = tag("html", tag("head", head), tag("body", body), lang="en")
    # In ASCII it survives any terminal's encoding and any mail program's guess at one.
    yield "<!doctype html>\n" + page.encode("ascii", "xmlcharrefreplace").decode()


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="ascii")


def _policy(script: str) -> str:
    """A second guard behind the escaping: the browser runs no other script and fetches nothing."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
