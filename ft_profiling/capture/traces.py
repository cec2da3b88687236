"""Trace files, read in pieces: one can be larger than the memory that an agent may take."""

import gzip
import re
import shutil
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from ft_profiling.capture.folder import CaptureFolder

_PIECE = 1 << 20
_OVERLAP = 4096
_GPU_EVENT = re.compile(rb'"cat"\s*:\s*"(?:kernel|gpu_memcpy|gpu_memset)"', re.IGNORECASE)


def store_output(folder: CaptureFolder, kind: str, rank: int, output: bytes | Path) -> int:
    """Put a rank's stacks, or its trace from a local file, into the folder. Returns the size."""
    with folder.new_output(kind, rank) as file:
        if isinstance(output, bytes):
            file.write(output)
        elif kind == "torch":
            pack_chrome_trace(output, file)
        else:
            with output.open("rb") as source:
                shutil.copyfileobj(source, file)
    return folder.output(kind, rank).stat().st_size


def pack_chrome_trace(source: Path, target: BinaryIO) -> None:
    """Raises ValueError for a cut trace, which Kineto leaves on a full disk without a word."""
    has_events, depth, tail = False, 0, b""
    with source.open("rb") as trace, gzip.GzipFile("", "wb", 1, target) as packed:
        for piece in _pieces(trace):
            packed.write(piece)
            has_events = has_events or b'"traceEvents"' in tail + piece
            depth += piece.count(b"{") - piece.count(b"}")
            tail = (tail + piece[-_OVERLAP:])[-_OVERLAP:]
    # A brace in a name upsets the count; Kineto's last key is then the proof.
    closed = depth == 0 or b'"traceName"' in tail
    if not (has_events and closed and tail.rstrip().endswith(b"}")):
        raise ValueError(f"the trace is not whole; {source.parent.parent} may be full")


def holds_gpu_events(packed: Path) -> bool:
    tail = b""
    with gzip.open(packed) as trace:
        for piece in _pieces(trace):
            if _GPU_EVENT.search(tail + piece):
                return True
            tail = piece[-_OVERLAP:]
    return False


def _pieces(file: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(_PIECE), b"")
