"""A journal file, read into the histories of its participants."""

import codecs
import json
import re
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

import msgspec

from ft_profiling.journal import FORMAT, VERSION
from ft_profiling.journal.builder import HistoryBuilder
from ft_profiling.journal.decoding import decode_lines, parse
from ft_profiling.journal.pulse import Pulse, read_pulse
from ft_profiling.journal.records import Header
from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.quantities import counted

LINE_LIMIT = 4 << 20
_BLOCK = 1 << 15  # its records stay in the processor's cache until they are used
_FORMAT_NAME = json.dumps(FORMAT).encode()
_PREAMBLE = re.compile(rb"(?:(?!\{)[^\n]{0,1000}\n){1,30}(?=\{)")
# Also in mid-line, since the journal before it may be cut. Inside a text, its quotes are escaped.
_HEADER = re.compile(
    rb'(?:\xef\xbb\xbf)?(\{\s*"format"\s*:\s*' + re.escape(_FORMAT_NAME) + rb".*\n?)"
)


def is_journal(beginning: bytes) -> bool:
    first_line = _from_the_header(beginning).partition(b"\n")[0]
    return first_line.startswith(b"{") and _FORMAT_NAME in first_line


def holds_a_header(text: bytes) -> bool:
    return _FORMAT_NAME in text and _HEADER.search(text) is not None


def _from_the_header(beginning: bytes) -> bytes:
    """Leave out what the command that printed a journal said first, as kubectl and ssh do."""
    text = beginning.removeprefix(codecs.BOM_UTF8).lstrip()
    preamble = _PREAMBLE.match(text) if _FORMAT_NAME in text else None
    return text[preamble.end() :] if preamble else text


def read_journal(path: Path) -> list[NodeHistory]:
    """The file may be one that an agent still writes, with a pulse beside it."""
    pulse = read_pulse(path)  # first, so that the journal is at least as new
    with path.open("rb") as file:
        return read_stream(file, str(path), pulse)


def read_stream(file: BufferedIOBase, name: str, pulse: Pulse | None = None) -> list[NodeHistory]:
    builders: list[HistoryBuilder] = []
    for block in whole_lines(file, name, _BLOCK):
        add_lines(builders, block, name)
    return histories_of(builders, name, pulse)


def add_lines(builders: list[HistoryBuilder], block: bytes, name: str) -> None:
    """Journals that were joined end to end are read as the separate journals that they are."""
    if not builders:
        header, _, block = _from_the_header(block).partition(b"\n")
        if not header:
            return
        builders.append(HistoryBuilder.of(read_header(header, name)))
    lines, *headed = _HEADER.split(block) if _FORMAT_NAME in block else [block]
    builders[-1].add(decode_lines(lines))
    for header, lines in zip(headed[::2], headed[1::2], strict=True):
        builders.append(HistoryBuilder.of(read_header(header, name)))
        builders[-1].add(decode_lines(lines))


def histories_of(
    builders: list[HistoryBuilder], name: str, pulse: Pulse | None
) -> list[NodeHistory]:
    """Nothing can be added to the builders afterwards."""
    if not builders:
        raise InputError(f"{name}: not a journal")
    for builder in builders:
        node = builder.primary
        if count := builder.unreadable:
            node.damaged_lines = f"Skipped {counted(count, 'cut or damaged line')} in {name}."
            node.warn(node.damaged_lines)
        if pulse and node.ended_at is None:
            pulse.add_to(builder)
    return [node for builder in builders for node in builder.histories()]


def read_header(line: bytes, name: str) -> Header:
    header = parse(line.removeprefix(codecs.BOM_UTF8))
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        problem = "the journal's first line is damaged" if is_journal(line) else "not a journal"
        raise InputError(f"{name}: {problem}")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{name}: the journal has no valid format version")
    if version > VERSION:
        raise InputError(
            f"{name}: journal format version {version} is later than this release reads "
            f"({VERSION}); it needs a later release"
        )
    try:
        return msgspec.convert(header, Header)
    except (msgspec.ValidationError, UnicodeError):
        raise InputError(f"{name}: the journal's first line is damaged") from None


def whole_lines(file: BufferedIOBase, name: str, size: int) -> Iterator[bytes]:
    while block := file.read(size):
        if not block.endswith(b"\n"):
            rest = file.readline(LINE_LIMIT)
            if len(rest) == LINE_LIMIT:
                raise InputError(f"{name}: a line is longer than {LINE_LIMIT >> 20} MiB")
            block += rest
        yield block
