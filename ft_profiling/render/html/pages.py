"""From a template to HTML in which every string is text, and which fetches nothing."""

import base64
import hashlib
import re
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from typing import TYPE_CHECKING
from urllib.parse import quote

from markupsafe import Markup

from ft_profiling.model.events import shorten
from ft_profiling.model.quantities import counted, duration
from ft_profiling.render.answer import saving
from ft_profiling.render.figures import percent
from ft_profiling.render.html.labels import label
from ft_profiling.render.words import kind_in_words, plain, sentence
from ft_profiling.version import __version__

if TYPE_CHECKING:
    from jinja2 import Environment

_CODE = re.compile(r"(`[^`]+`|(?<!\S)--\w[\w=,.-]*\w)")
_BETWEEN_TAGS = re.compile(r"(?<=[>}])\n\s*(?=[<{])")


def page(template: str, styles: Sequence[str], scripts: Sequence[str], **values: object) -> str:
    """The policy is a second guard behind the escaping: the browser runs no other script."""
    script = assets(*scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return fill(template, policy=Markup(policy), style=assets(*styles), script=script, **values)


def fill(template: str, **values: object) -> str:
    """In ASCII it survives any terminal's encoding and any mail program's guess at one."""
    html = _environment().get_template(template).render(values, version=__version__)
    return html.encode("ascii", "xmlcharrefreplace").decode()


def assets(*names: str) -> Markup:
    return Markup("".join(files(__package__).joinpath(name).read_text("ascii") for name in names))


@cache
def _environment() -> "Environment":
    import jinja2  # only now, since the other formats would start more slowly for it

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
    )
    for write in (
        counted,
        duration,
        kind_in_words,
        label,
        percent,
        plain,
        saving,
        sentence,
        shorten,
    ):
        environment.filters[write.__name__] = write
    environment.filters |= {
        "number": "{:,}".format,
        "share": "{:.3%}".format,
        "prose": _prose,
        "preformatted": _preformatted,
        "in_address": partial(quote, errors="replace"),
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _source(name: str) -> str:
    """A line's end between two tags is dropped, or a large job's page would be much indentation."""
    return _BETWEEN_TAGS.sub("", str(assets(f"templates/{name}")))


def _as_text(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return "" if value is None else plain(str(value))


def _preformatted(text: str) -> Markup:
    return Markup("\n").join(plain(line.expandtabs()) for line in text.rstrip().splitlines())


def _prose(text: str) -> Markup:
    """Commands and flags are set as code, which a line does not break in the middle."""
    return Markup().join(
        Markup("<code>{}</code>").format(piece.strip("`")) if index % 2 else piece
        for index, piece in enumerate(_CODE.split(plain(text)))
    )
