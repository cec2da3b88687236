"""A file as somebody saved it, opened as a stream of UTF-8."""

import codecs
import contextlib
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from ft_profiling.model.errors import InputError

FREE_EXPANSION = 64 << 20
MOST_EXPANSION = 200
_BLOCK = 1 << 16
_GZIP = b"\x1f\x8b\x08"
_OTHER_PACKINGS = {
    _GZIP: "gzip twice over",
    b"PK\x03\x04": "zip",
    b"BZh9": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_MARKED_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class InputFile(NamedTuple):
    name: str
    path: Path | None  # None is standard input
    stream: io.BufferedIOBase  # from its first byte
    beginning: bytes
    as_stored: bool  # nothing had to be unpacked or decoded


@contextlib.contextmanager
def open_input(path: Path | None, warn: Callable[[str], None]) -> Iterator[InputFile]:
    """Open a file, or standard input. It is read forwards only, so it may be a pipe."""
    name = str(path or "standard input")
    if path is None and not hasattr(sys.stdin, "buffer"):
        raise InputError("standard input is closed")
    with path.open("rb") if path else contextlib.nullcontext(sys.stdin.buffer) as file:
        stored, stream = _peek(_blocks(file))
        beginning = stored
        if beginning.startswith(_GZIP):
            beginning, stream = _peek(_gunzipped(stream, name, warn))
        _refuse_other_packings(beginning, name)
        if encoding := _wide_encoding(beginning):
            texts = codecs.iterdecode(_blocks(stream), encoding, errors="replace")
            beginning, stream = _peek(text.encode(errors="replace") for text in texts)
        yield InputFile(name, path, stream, beginning, beginning is stored)


class _Chunks(io.RawIOBase):
    """An iterator of bytes, read as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        self.position += size
        return size


def _blocks(file: IO[bytes] | io.BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(file.read, _BLOCK), b"")


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, io.BufferedIOBase]:
    """Return the first block, and a stream that still begins with it."""
    file = io.BufferedReader(_Chunks(chunks))
    beginning = file.read(_BLOCK)
    return beginning, io.BufferedReader(_Chunks(chain([beginning], _blocks(file))))


def _gunzipped(file: io.BufferedIOBase, name: str, warn: Callable[[str], None]) -> Iterator[bytes]:
    packed, size = _Chunks(_blocks(file)), 0
    unpacked = gzip.GzipFile(fileobj=packed)
    try:
        while block := unpacked.read1(_BLOCK):
            size += len(block)
            if size > max(FREE_EXPANSION, MOST_EXPANSION * packed.position):
                raise InputError(
                    f"{name}: the gzip expands more than {MOST_EXPANSION}-fold, which is the "
                    f"limit past {FREE_EXPANSION >> 20} MiB; if it is sound, pipe it through zcat"
                )
            yield block
    except (EOFError, zlib.error, gzip.BadGzipFile):
        if not size:
            raise InputError(f"{name}: the gzip is cut or damaged") from None
        warn(f"The gzip {name} is cut or damaged; its first {size:,} bytes were read.")


def _refuse_other_packings(beginning: bytes, name: str) -> None:
    packings = [kind for magic, kind in _OTHER_PACKINGS.items() if beginning.startswith(magic)]
    if beginning[257:262] == b"ustar":
        packings.append("tar")
    if packings:
        raise InputError(f"{name}: packed with {packings[0]}; unpack it first")


def _wide_encoding(beginning: bytes) -> str | None:
    sample = beginning[:4096]
    zeros = sample[::2].count(0), sample[1::2].count(0)
    for mark, encoding in _MARKED_ENCODINGS.items():
        # Stray bytes before narrow text can look like a mark.
        if sample.startswith(mark) and sum(zeros) > len(sample) / 20:
            return encoding
    if max(zeros) > len(sample) / 4 and min(zeros) < max(zeros) / 10:
        return "utf-16-be" if zeros[0] > zeros[1] else "utf-16-le"
    return None
