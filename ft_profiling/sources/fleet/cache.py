"""Results that are kept between runs, in the user's own cache folder.

An entry's key names all that its value was computed from, so no entry can be stale.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from ft_profiling.sources.cache_file import read_cache, write_cache
from ft_profiling.sources.fleet.walk import Stamp

Value = TypeVar("Value")

_UNUSED_FOR_S = 30 * 86_400


class ResultCache(Generic[Value]):
    """One table for the files below some paths. Without paths it holds and keeps nothing."""

    def __init__(self, table: str, kind: type[Value], paths: Sequence[str]) -> None:
        self._decoder = msgspec.msgpack.Decoder(kind)
        self._path = _place_of(table, paths)
        self._stored = (self._path and read_cache(self._path, dict[bytes, msgspec.Raw])) or {}
        self._used: dict[bytes, msgspec.Raw] = {}
        self._changed = False

    def get(self, key: bytes) -> Value | None:
        if (raw := self._stored.get(key)) is None:
            return None
        try:
            value = self._decoder.decode(raw)
        except msgspec.DecodeError:
            return None  # it holds a word that a later release wrote into a journal
        self._used[key] = raw
        return value

    def put(self, key: bytes, value: Value) -> None:
        if self._path:
            with contextlib.suppress(UnicodeError, OverflowError):
                self._used[key] = msgspec.Raw(msgspec.msgpack.encode(value))
                self._changed = True

    def save(self) -> None:
        """Keep what this run has used, if the folder allows it."""
        if self._path and self._changed:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                write_cache(self._path, self._used)
                _remove_old(self._path.parent)


def key_of(files: Iterable[tuple[str, Stamp | None]], *more: str) -> bytes:
    parts = [(os.fsencode(path), stamp) for path, stamp in files]
    return hashlib.blake2b(msgspec.msgpack.encode([parts, more]), digest_size=16).digest()


def has_settled(stamp: Stamp) -> bool:
    """A file may change again within one tick of its file system's clock, and keep its stamp."""
    tick_s = 0.05 if stamp.changed_ns % 1_000_000_000 else 2.0
    return abs(time.time() - stamp.changed_ns / 1e9) > tick_s


def _place_of(table: str, paths: Sequence[str]) -> Path | None:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if not paths or not os.path.isabs(home):
        return None
    root = os.path.commonpath([os.path.realpath(path) for path in paths])
    zone = ascii((os.environ.get("TZ"), time.tzname, time.timezone))  # in which logs are dated
    return Path(home, "ft-profiling", f"{key_of([(root, None)], zone).hex()}-{table}")


def _remove_old(folder: Path) -> None:
    for path in folder.iterdir():
        status = path.stat()
        if time.time() - max(status.st_atime, status.st_mtime) > _UNUSED_FOR_S:
            path.unlink()
