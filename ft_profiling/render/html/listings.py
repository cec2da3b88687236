"""The foot of the page: nodes, further advice, captures and notes. What is empty is left out."""

from collections import Counter, defaultdict
from urllib.parse import quote

from markupsafe import Markup

from ft_profiling.model.events import MESSAGE_LIMIT, shorten
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Capture, CapturedRank, Cycle, Node, Report
from ft_profiling.render.html.answer import cause_kind, saving
from ft_profiling.render.html.labels import cycle_name, label, sentence
from ft_profiling.render.html.markup import Content, aside, prose, section, table, tag
from ft_profiling.render.losses import slowdown_in_words
from ft_profiling.render.words import plain

_MOST_NODES = 10
_MOST_LINKS = 12
_MOST_SLOWDOWNS = 20
_MOST_CAPTURES = 50
_MOST_RANKS = 16
_MOST_NOTES = 50


def culprit(cycle: Cycle) -> str | None:
    """The node among whose failures this cycle counts."""
    cause = cycle.cause
    return cause.node if cause and cause.is_failure and cause.certain else None


def most_failing(report: Report) -> list[tuple[Node, list[Cycle]]]:
    """The nodes that caused failures, the worst first, each with the cycles that followed."""
    caused: dict[str | None, list[Cycle]] = defaultdict(list)
    for cycle in report.cycles:
        caused[culprit(cycle)].append(cycle)
    guilty = [(node, caused[node.id]) for node in report.nodes if node.failures_caused]
    return sorted(guilty, key=lambda entry: (-entry[0].failures_caused, -_lost(entry[1])))


def _lost(cycles: list[Cycle]) -> float:
    return sum(cycle.lost_s for cycle in cycles)


def _kinds(cycles: list[Cycle]) -> str:
    kinds = Counter(cause_kind(cycle.cause) for cycle in cycles if cycle.cause)
    return ", ".join(f"{kind} ({count})" for kind, count in kinds.most_common(3))


def _node(node: Node) -> Content:
    link = tag("a", node.id, href="#node-" + quote(plain(node.id), safe=""))
    return [link, None if node.host in (None, node.id) else f" on {node.host}"]


def _links(cycles: list[Cycle]) -> Content:
    links = [
        tag("a", str(cycle.index), href=f"#cycle-{cycle.index}", aria_label=cycle_name(cycle))
        for cycle in cycles[:_MOST_LINKS]
    ]
    others = len(cycles) - _MOST_LINKS
    return [Markup(", ").join(links), f" and {others:,} more" if others > 0 else None]


def failing_nodes(report: Report) -> Markup | None:
    guilty = most_failing(report)
    if not guilty:
        return None
    rows: list[list[Content]] = [
        [
            _node(node),
            _meter(node.failures_caused, guilty[0][0].failures_caused),
            duration(_lost(cycles)),
            [_kinds(cycles), aside("in cycle", "s" * (len(cycles) > 1), " ", _links(cycles))],
        ]
        for node, cycles in guilty[:_MOST_NODES]
    ]
    shown = f"; here are the first {_MOST_NODES}" if len(guilty) > _MOST_NODES else ""
    return section(
        "nodes",
        "Nodes that fail most",
        aside(
            f"{len(guilty):,} of {counted(len(report.nodes), 'node')} caused a failure{shown}. "
            "Only a cause that is certain counts."
        ),
        tag("div", table(("Node", "Failures", "Lost", "Causes"), rows), class_="card flush"),
    )


def _meter(count: int, most: int) -> Content:
    length = tag("span", class_="meter", style=f"width:{7 * count / most:.2f}em")
    return tag("span", tag("span", f"{count:,}"), length, class_="count")


def slowdowns(report: Report) -> Markup | None:
    rows: list[list[Content]] = [
        [duration(it.seconds), sentence(slowdown_in_words(it, report.job))]
        for it in report.slowdowns[:_MOST_SLOWDOWNS]
    ]
    listed = tag("div", table(("Time", "What"), rows), class_="card flush")
    meaning = aside("A stall counts as lost. Side work and slow steps do not.")
    return section("slowdowns", "Slowdowns", meaning, listed) if rows else None


def further_advice(report: Report) -> Markup | None:
    items = [
        tag("li", (saves := saving(advice)) and tag("b", f"{saves}. "), prose(advice.text))
        for advice in report.advice[1:]
    ]
    return section("advice", "More advice", tag("ul", items, class_="card")) if items else None


def captures(report: Report) -> Markup | None:
    if not report.captures:
        return None
    rows = [
        [capture.id, capture.kind, label(capture.status), _files(capture)]
        for capture in report.captures[-_MOST_CAPTURES:]
    ]
    earlier = len(report.captures) - _MOST_CAPTURES
    return section(
        "captures",
        "Captures",
        aside(
            "The links work on a machine that has the profile folder.",
            f" ft-profile captures lists {earlier:,} earlier ones." if earlier > 0 else None,
        ),
        tag("div", table(("Capture", "Kind", "Status", "Files"), rows), class_="card flush"),
    )


def _files(capture: Capture) -> Markup:
    ranks = sorted(capture.ranks, key=lambda rank: rank.status == "succeeded")
    items = [tag("li", f"rank {rank.rank}: ", _file(rank)) for rank in ranks[:_MOST_RANKS]]
    if (others := len(ranks) - _MOST_RANKS) > 0:
        items.append(tag("li", f"and {others:,} more: ft-profile captures DIR {capture.id}"))
    return tag("ul", items, class_="files")


def _file(rank: CapturedRank) -> Content:
    if rank.status != "succeeded" or not rank.path:
        reason = f", {shorten(rank.error, 400)}" if rank.error else ""
        return rank.status.replace("_", " ") + reason
    address = "file:///" + quote(rank.path.lstrip("/"), errors="replace")
    link = tag("a", rank.path.rpartition("/")[2], href=address, title=rank.path)
    return [link, f", {shorten(rank.warning, 400)}"] if rank.warning else link


def notes(report: Report) -> Markup | None:
    items = [
        tag("li", prose(shorten(text, MESSAGE_LIMIT))) for text in report.warnings[-_MOST_NOTES:]
    ]
    if (others := len(report.warnings) - _MOST_NOTES) > 0:
        items.append(tag("li", f"There are {others:,} more in --format json."))
    return section("notes", "Notes", tag("ul", items, class_="card")) if items else None
