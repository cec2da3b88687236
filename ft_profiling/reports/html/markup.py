"""HTML in which every string is text, unless it was made here."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from ft_profiling.reports.words import plain


class Markup(str):
    """Safe to put into the page as it is."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """`class_` stands for class and `data_x` for data-x. What is None is left out."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(plain(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{given}>{joined(children)}</{name}>")


def joined(content: Content) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, str):
        return Markup(escape(plain(content), quote=False))
    return Markup("".join(map(joined, content or ())))


def preformatted(text: str) -> Markup:
    lines = "\n".join(joined(line.expandtabs()) for line in text.rstrip().splitlines())
    return tag("pre", Markup(lines), tabindex=0)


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
