"""The formats of `ft-profile report`."""

import json
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.errors import InputError
from ft_profiling.render import csv, html, perfetto, text


class Format(NamedTuple):
    # It yields the text in pieces, since a large job's takes hundreds of megabytes when joined.
    stream: Callable[[JobAnalysis], Iterator[str]]
    extensions: tuple[str, ...]
    draws_attempts: bool = False  # so that the summaries of rounds are not enough


def _as_json(analysis: JobAnalysis) -> Iterator[str]:
    return json.JSONEncoder(indent=2).iterencode(analysis.report.to_dict())


FORMATS = {
    "text": Format(text.stream, (".txt",)),
    "json": Format(_as_json, (".json",)),
    "csv": Format(csv.stream, (".csv",)),
    "html": Format(html.stream, (".html", ".htm"), True),
    "perfetto": Format(perfetto.stream, (".perfetto.json", ".trace.json", ".perfetto"), True),
}
DETAILED_TEXT = Format(partial(text.stream, details=True), ())


def usual_extensions(names: Collection[str]) -> str:
    return ", ".join(FORMATS[name].extensions[0] for name in names)


def format_of(output: str, names: Collection[str]) -> str:
    """Of these formats, return the one with the longest extension that fits the file's name."""
    by_extension = {end: name for name in names for end in FORMATS[name].extensions}
    if fitting := [end for end in by_extension if output.lower().endswith(end)]:
        return by_extension[max(fitting, key=len)]
    if Path(output).suffix:
        raise InputError(
            f"{output}: pass --format, or end the name in one of {usual_extensions(names)}"
        )
    return "text"
