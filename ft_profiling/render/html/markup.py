"""HTML in which every string is text, unless it was made here."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from markupsafe import Markup, escape

from ft_profiling.render.words import plain

Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """Return an element. `class_` stands for class, `data_x` for data-x, and None is left out."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(plain(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{given}>{joined(children)}</{name}>")


def joined(content: Content) -> Markup:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(plain(content))
    return Markup().join(map(joined, content or ()))


def preformatted(text: str) -> Markup:
    lines = (plain(line.expandtabs()) for line in text.rstrip().splitlines())
    return tag("pre", Markup("\n").join(lines), tabindex=0)


def prose(text: str) -> list[Content]:
    """Commands and flags are set as code, which a line does not break in the middle."""
    pieces = re.split(r"(`[^`]+`|(?<!\S)--\w[\w=,.-]*\w)", text)
    return [tag("code", p.strip("`")) if index % 2 else p for index, p in enumerate(pieces)]


def section(name: str, title: str, *children: Content) -> Markup:
    return tag("section", tag("h2", title), children, id=name, aria_label=title)


def aside(*children: Content) -> Markup:
    return tag("p", children, class_="aside")


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    head = tag("tr", (tag("th", heading, scope="col") for heading in headings))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_="wide")
