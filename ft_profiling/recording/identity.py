"""Who writes a journal: the header, and a node name that no neighbour has."""

import contextlib
import hashlib
import os
import platform
import socket
import sys
import tempfile
import time
from pathlib import Path

from ft_profiling.journal.records import Header
from ft_profiling.settings import Settings
from ft_profiling.system import processes
from ft_profiling.system.descriptors import lock_file
from ft_profiling.version import __version__

_MOST_AGENTS_ON_A_HOST = 1024


class NodeName:
    """The host's name, with a number if a live agent of the same folder has taken it."""

    def __init__(self, settings: Settings, among: str = "agents") -> None:
        self._held: tuple[object, Path] | None = None
        neighbours = f"{among}:{settings.directory}"
        host = settings.kubernetes_node or socket.gethostname()
        self.value = settings.node_id or self._claim(host, neighbours)

    def _claim(self, host: str, neighbours: str) -> str:
        scope = hashlib.sha256(os.fsencode(f"{os.getuid()}:{host}:{neighbours}")).hexdigest()[:16]
        for number in range(1, _MOST_AGENTS_ON_A_HOST):
            try:
                path = Path(tempfile.gettempdir(), f"ft-profiling-{scope}-{number}")
                self._held = lock_file(path), path
            except BlockingIOError:
                continue
            except OSError:
                break
            return host if number == 1 else f"{host}-{number}"
        return host  # a report still tells namesakes apart

    def release(self) -> None:
        held, self._held = self._held, None
        if held:
            with contextlib.suppress(OSError):
                held[1].unlink()


def new_header(settings: Settings, node: str, started_at: float, replay: bool) -> Header:
    journal = os.urandom(6).hex()
    prefix = settings.slurm_job or time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    own_name = socket.gethostname()  # with hostNetwork, a pod has that of its node
    return Header(
        journal=journal,
        launch=f"{prefix}-{journal[:8]}",
        job_id=settings.job_id,
        node=node,
        host=settings.kubernetes_node or own_name,
        pod=own_name if settings.in_a_pod and own_name != settings.kubernetes_node else None,
        slurm_job=settings.slurm_job,
        slurm_restarts=settings.slurm_restarts,
        job_name=settings.job_name,
        user=settings.user,
        slurm_array=settings.slurm_array,
        started_at=started_at,
        replay=replay,
        redacted=True,
        process=processes.own_identity(),
        versions={
            "ft_profiling": __version__,
            "python": platform.python_version(),
            "torch": str(getattr(sys.modules.get("torch"), "__version__", "")) or None,
        },
    )
