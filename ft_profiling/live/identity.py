"""Who writes a journal: the header, and a node name that no neighbour has."""

import contextlib
import fcntl
import hashlib
import os
import platform
import socket
import sys
import tempfile
import time

from ft_profiling import processes
from ft_profiling.journal import FORMAT, VERSION, Record
from ft_profiling.settings import Settings
from ft_profiling.version import __version__

_MOST_AGENTS_ON_A_HOST = 1024


class NodeName:
    """The host's name, with a number if a live agent of the same folder has taken it."""

    def __init__(self, settings: Settings) -> None:
        self._held: tuple[int, str] | None = None
        self.value = settings.node_id or self._claim(socket.gethostname(), str(settings.directory))

    def _claim(self, host: str, folder: str) -> str:
        scope = hashlib.sha256(os.fsencode(f"{os.getuid()}:{host}:{folder}")).hexdigest()[:16]
        for number in range(1, _MOST_AGENTS_ON_A_HOST):
            try:
                if self._lock(
                    os.path.join(tempfile.gettempdir(), f"ft-profiling-{scope}-{number}")
                ):
                    return host if number == 1 else f"{host}-{number}"
            except OSError:
                break
        return host  # a report still tells namesakes apart

    def _lock(self, path: str) -> bool:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._held = descriptor, path
        except BlockingIOError:
            pass
        finally:
            if self._held is None:
                os.close(descriptor)
        return self._held is not None

    def release(self) -> None:
        held, self._held = self._held, None
        if held:
            with contextlib.suppress(OSError):
                os.unlink(held[1])
            os.close(held[0])


def new_header(settings: Settings, node: str, started_at: float, replay: bool) -> Record:
    journal = os.urandom(6).hex()
    prefix = settings.slurm_job or time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return {
        "format": FORMAT,
        "version": VERSION,
        "journal": journal,
        "launch": f"{prefix}-{journal[:8]}",
        "job_id": settings.job_id,
        "node": node,
        "host": socket.gethostname(),
        "slurm_job": settings.slurm_job,
        "slurm_restarts": settings.slurm_restarts,
        "started_at": started_at,
        "replay": replay,
        "process": processes.own_identity(),
        "versions": {
            "ft_profiling": __version__,
            "python": platform.python_version(),
            "torch": getattr(sys.modules.get("torch"), "__version__", None),
        },
    }
