"""A file of results. One that is damaged, or that other code wrote, is passed over as a whole."""

import contextlib
import functools
import hashlib
import zlib
from array import array
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ft_profiling.journal.scan import files_below
from ft_profiling.system.replacing import replacing

Value = TypeVar("Value")


def read_cache(path: Path, kind: type[Value]) -> Value | None:
    """It is decoded as data, so whoever can write to its folder cannot have code run."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        content = memoryview(path.read_bytes() if path.is_file() else b"")
        if content and content[: (size := len(_seal(b"")))] == _seal(content[size:]):
            return msgspec.msgpack.decode(content[size:], type=kind, dec_hook=_as_array)
    return None


def write_cache(path: Path, value: object) -> None:
    """Replace the file, if its folder allows it and the value's texts can be encoded."""
    with contextlib.suppress(OSError, UnicodeError, OverflowError), replacing(path) as file:
        body = msgspec.msgpack.encode(value, enc_hook=lambda own: (own.typecode, own.tobytes()))
        file.writelines((_seal(body), body))


def _as_array(kind: type, stored: Any) -> Any:
    return array(*stored)


def _seal(body: bytes | memoryview) -> bytes:
    return _code_identity() + zlib.crc32(body).to_bytes(4, "big")


@functools.cache
def _code_identity() -> bytes:
    """The version is not enough for an install from a clone. This is the same on every host."""
    files = files_below(Path(__file__).parents[1], 9, enters=lambda name: "__pycache__" not in name)
    sources = (Path(file).read_bytes() for file in files if file.name.endswith(".py"))
    return hashlib.blake2b(b"".join(sources), digest_size=16).digest()
