"""What joins a journal to others, found without decoding its other records."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from ft_profiling.journal.builder import HistoryBuilder
from ft_profiling.journal.reader import add_lines, read_stream, whole_lines
from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory

# Those of a header, and of the records `launch`, `settings`, `save` and `load`.
_WORDS = (b'"launch"', b'"settings"', b'"keys"', b'"completed"')
_BLOCK = 1 << 20
_HEAD_WORDS = (b'"launch"', b'"settings"', b'"group_rank"', b'"outcome"')
_HEAD_BYTES = 1 << 13


def read_outline(file: io.BufferedIOBase, name: str) -> list[NodeHistory]:
    """Return histories that hold only who the nodes were, and their checkpoints' keys."""
    lines = (
        line for block in whole_lines(file, name, _BLOCK) for line in lines_with(_WORDS, block)
    )
    return read_stream(io.BytesIO(b"".join(lines)), name)


def read_head(path: Path) -> tuple[HistoryBuilder, bool]:
    """Return who writes a journal, by its beginning, and whether more may yet be learnt of that."""
    builders: list[HistoryBuilder] = []
    with path.open("rb") as file:
        block = file.read(_HEAD_BYTES)
    whole = block[: block.rfind(b"\n") + 1]
    add_lines(builders, b"".join(lines_with(_HEAD_WORDS, whole)), path.name)
    if not builders:
        raise InputError(f"{path.name}: not a journal")
    return builders[0], len(block) < _HEAD_BYTES and builders[0].primary.ended_at is None


def lines_with(words: Iterable[bytes], block: bytes) -> Iterator[bytes]:
    found = set()
    for word in words:
        end = 0
        while (at := block.find(word, end)) >= 0:
            end = block.find(b"\n", at) + 1 or len(block)
            found.add((block.rfind(b"\n", 0, at) + 1, end))
    return (block[start:end] for start, end in sorted(found))
