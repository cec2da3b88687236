"""Which checkpoint a save or a load is about: its path, and keys by which it is known again."""

from __future__ import annotations

import os
import stat

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot
from ft_profiling.worker.contents import BOTH, Contents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DAMAGED = "d"  # the kind of key that a cut save shares with a load that fails at its path
_MOST_KEYS = 6
_MAKE_A_FOLDER_WHOLE = (".metadata", "metadata.json")


class SavedFiles:
    told = True  # to be a checkpoint, by a trainer, the script, or a call that saves nothing else
    spare = ""  # the path of another whole state of the same step
    copy = ""  # the path to which the script has copied it
    parts: tuple[str, ...] = ()  # the paths of a few files, if it goes by their folder
    holds, diverged, networks = Contents.holds, Contents.diverged, Contents.networks

    def __init__(self, path: str = "", keys: str = "", size: int = 0) -> None:
        self.path, self.keys, self.size = path, keys, size

    def holding(self, more: Contents | SavedFiles) -> SavedFiles:
        self.holds |= more.holds
        self.diverged |= more.diverged
        self.networks |= more.networks
        return self

    @property
    def guessed(self) -> bool:
        """Whether taking these for the checkpoint is only our guess."""
        return not self.told and (self.holds != BOTH or bool(self.spare))

    def add(self, other: SavedFiles) -> None:
        """Files that are saved together go by the folder that holds them, if they have one."""
        paths = [path for path in (self.path, other.path) if path]
        folders = (*paths, *map(os.path.dirname, paths))
        shared = [f for f in folders if all(f"{path}/".startswith(f"{f}/") for path in paths)]
        if shared:
            self.path = max(shared, key=len)
        elif other.size > self.size:
            self.path = other.path
        self.keys = (self.keys + other.keys)[: _MOST_KEYS * slot.KEY_LENGTH]
        self.size += other.size
        self.told &= other.told
        self.holding(other)


def path_of(target: Any) -> str | None:
    """Empty for a file without a name. None for memory, to which torch also serializes."""
    with catching(Exception):
        if isinstance(target, str | bytes | os.PathLike):
            return os.fsdecode(target)
        if getattr(target, "_rolled", None) is False:
            return None  # fileno() would move a SpooledTemporaryFile to the disk
        if not hasattr(target, "fs"):
            target.fileno()
        name = target.path if hasattr(target, "fs") else getattr(target, "name", "")
        return os.fsdecode(name) if isinstance(name, str | os.PathLike) else ""
    return None


def key_of(kind: str, name: str) -> str:
    """The kind is "p" for a real path, "f" for what identifies a file's contents, or DAMAGED."""
    from hashlib import sha256

    return (kind + sha256(os.fsencode(name)).hexdigest())[: slot.KEY_LENGTH]


def identify(path: str) -> SavedFiles:
    """The key of the size and the time of change outlasts a rename."""
    with catching(ValueError, ImportError):
        names, size = {"p": real_path(path)}, 0
        if "://" not in path:
            with catching(OSError):
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    names["f"], size = f"{status.st_size} {status.st_mtime_ns}", status.st_size
        keys = "".join(key_of(kind, name) for kind, name in names.items())
        return SavedFiles(checkpoint_at(names["p"]), keys, size) if path else SavedFiles()
    return SavedFiles()


def checkpoint_at(path: str) -> str:
    folder, name = os.path.split(path)
    return folder if name in _MAKE_A_FOLDER_WHOLE else path


def real_path(path: str) -> str:
    if path and "://" not in path:
        with catching(OSError, ValueError):
            return _resolved(path)
    return path


def _resolved(path: str) -> str:
    """Unless it is strict, realpath() drops every OSError, a signal handler's TimeoutError too."""
    with catching(FileNotFoundError):
        if not stat.S_ISCHR(os.stat(path).st_mode):  # nobody must be told to move a device
            return os.path.realpath(path, strict=True)
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(_resolved(folder), name)
