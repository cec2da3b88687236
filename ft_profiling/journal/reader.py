"""A journal file, read into the histories of its participants."""

import codecs
import json
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from ft_profiling.errors import InputError
from ft_profiling.history import NodeHistory
from ft_profiling.journal import FORMAT, VERSION, Record
from ft_profiling.journal.fold import MALFORMED, Fold
from ft_profiling.journal.pulse import read_pulse

LINE_LIMIT = 4 << 20
_BLOCK = 1 << 15  # its records stay in the processor's cache until they are folded


def is_journal(beginning: bytes) -> bool:
    first_line = beginning.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")[0]
    return first_line.startswith(b"{") and json.dumps(FORMAT).encode() in first_line


def read_journal(path: Path) -> list[NodeHistory]:
    pulse = read_pulse(path)  # first, so that the journal is at least as new
    with path.open("rb") as file:
        header, fold = fold_stream(file, str(path))
    if pulse and fold.primary.ended_at is None:
        pulse.add_to(fold, header)
    nodes = fold.histories()
    for node in nodes:
        node.alive = fold.primary.alive
    return nodes


def fold_stream(file: BufferedIOBase, name: str) -> tuple[Record, Fold]:
    header = _read_header(file, name)
    try:
        fold = Fold(header)
    except MALFORMED:
        raise InputError(f"{name}: the journal's first line is damaged") from None
    for block in _whole_lines(file, name):
        fold.add(_parse(block))
    if fold.unreadable:
        fold.primary.warn(f"{fold.unreadable} cut or damaged line(s) in {name} were skipped.")
    return header, fold


def _read_header(file: BufferedIOBase, name: str) -> Record:
    line = file.readline(LINE_LIMIT)
    while line and not line.removeprefix(codecs.BOM_UTF8).strip():
        line = file.readline(LINE_LIMIT)
    header = _parse_line(line.removeprefix(codecs.BOM_UTF8))
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        problem = "the journal's first line is damaged" if is_journal(line) else "not a journal"
        raise InputError(f"{name}: {problem}")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{name}: the journal has no valid format version")
    if version > VERSION:
        raise InputError(
            f"{name}: journal format version {version} is later than this release reads "
            f"({VERSION}); upgrade ft-profiling"
        )
    return header


def _whole_lines(file: BufferedIOBase, name: str) -> Iterator[bytes]:
    while block := file.read(_BLOCK):
        if not block.endswith(b"\n"):
            rest = file.readline(LINE_LIMIT)
            if len(rest) == LINE_LIMIT:
                raise InputError(f"{name}: a line is longer than {LINE_LIMIT >> 20} MiB")
            block += rest
        yield block


def _parse(block: bytes) -> list[Any]:
    try:
        # One call for many lines is about twice as fast as a call for each.
        records: list[Any] = json.loads(b"[" + block.rstrip().replace(b"\n", b",") + b"]")
    except (ValueError, RecursionError):
        return [_parse_line(line) for line in block.split(b"\n") if line.strip()]
    return records


def _parse_line(line: bytes) -> Any:
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
