"""A back end whose library is imported, and whose files and sockets are opened, in a sidecar."""

import contextlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from ft_profiling.exporters.backend import Backend, explained, open_backend
from ft_profiling.exporters.telemetry import Batch
from ft_profiling.system.sidecar import Executor

BackendKey = tuple[str, Path, str]  # the back end's name, its folder and its owner

# Each back end, with the warnings that it has given.
_opened: dict[BackendKey, tuple[Backend, list[str]]] = {}
_opening: dict[BackendKey, threading.Lock] = {}


class RemoteBackend:
    def __init__(self, key: BackendKey, executor: Executor, warn: Callable[[str], None]) -> None:
        self._key, self._executor, self._warn = key, executor, warn
        with contextlib.suppress(OSError):  # no sidecar now; the next batch tries again
            self.send(None)

    def send(self, batch: Batch | None) -> None:
        executor = Executor() if self._needs_the_application() else self._executor
        for warning in executor.call(_send, self._key, batch):
            self._warn(warning)

    def close(self) -> None:
        _close(self._key)
        self._executor.call(_close, self._key)

    def _needs_the_application(self) -> bool:
        """The application may configure OneLogger at any time. It has then imported it."""
        api = sys.modules.get("nv_one_logger.api.one_logger_provider")
        if self._key[0] != "onelogger" or not hasattr(api, "OneLoggerProvider"):
            return False
        from ft_profiling.exporters.onelogger import application_decides

        return application_decides()


def send_unawaited(key: BackendKey, executor: Executor, batch: Batch, deadline: float) -> None:
    """For a sidecar that outlives us. The back end need not be open yet."""
    executor.submit(_send, key, batch)
    executor.drain(deadline)


def _send(key: BackendKey, batch: Batch | None) -> list[str]:
    """With no batch, it only opens the back end."""
    with _opening.setdefault(key, threading.Lock()):
        if key not in _opened:
            warnings: list[str] = []
            _opened[key] = open_backend(*key, warnings.append), warnings
        backend, warnings = _opened[key]
    if batch:
        with explained(key[0]):
            backend.send(batch)
    return warnings


def _close(key: BackendKey) -> None:
    _opening.pop(key, None)
    if opened := _opened.pop(key, None):
        opened[0].close()
