"""What ties a journal to others, found without decoding its records."""

import io
from collections.abc import Iterable, Iterator

from ft_profiling.journal.reader import read_stream, whole_lines
from ft_profiling.model.history import NodeHistory

# Those of a header, and of the records `launch`, `settings`, `save` and `load`.
_WORDS = (b'"launch"', b'"settings"', b'"keys"')
_BLOCK = 1 << 20


def read_outline(file: io.BufferedIOBase, name: str) -> list[NodeHistory]:
    """Return histories that hold only who the nodes were, and their checkpoints' keys."""
    lines = (
        line for block in whole_lines(file, name, _BLOCK) for line in lines_with(_WORDS, block)
    )
    return read_stream(io.BytesIO(b"".join(lines)), name)


def lines_with(words: Iterable[bytes], block: bytes) -> Iterator[bytes]:
    found = set()
    for word in words:
        end = 0
        while (at := block.find(word, end)) >= 0:
            end = block.find(b"\n", at) + 1 or len(block)
            found.add((block.rfind(b"\n", 0, at) + 1, end))
    return (block[start:end] for start, end in sorted(found))
