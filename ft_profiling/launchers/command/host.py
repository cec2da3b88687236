"""How the tasks of one launch on one host find each other, to share a monitor and be one node.

They meet at a Unix socket without a file, which vanishes with the monitor that listens on it.
"""

import contextlib
import errno
import fcntl
import os
import socket
import stat
import struct
import time
import zlib
from collections.abc import Mapping

from ft_profiling.worker import slot
from ft_profiling.worker.placement import placement

# What tells one launch from another, under Slurm, Open MPI and MPICH.
LAUNCH_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_RESTART_COUNT",
    "SLURM_STEP_ID",
    "SLURM_SRUN_COMM_PORT",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PMI_KVSNAME",
)
_SHARED_VARIABLES = (
    *LAUNCH_VARIABLES,
    "MASTER_ADDR",
    "MASTER_PORT",
    "FT_PROFILING_DIR",
    "FT_PROFILING_JOB_ID",
    "FT_PROFILING_NODE_ID",
)
# What ends the monitor's log: it stays for other tasks, or it is about to exit.
DISMISSED, LEAVING = b"\0", b"\0\0"
_CREDENTIALS = struct.Struct("=iII")  # pid, uid, gid
_TRIES, _PAUSE_S = 20, 0.002
_INBOX_BYTES = 1 << 20


class Membership:
    """A task's place at its host's monitor. If it has a `listener`, it must start that monitor."""

    def __init__(self, name: str, rank: int | None) -> None:
        """Raises OSError if the name is another user's, or its monitor has a task of this rank."""
        self.listener, self.connection = _meet(f"\0ft-profiling-{name}")
        first, user = peer_of(self.connection)
        if user != os.geteuid():
            raise PermissionError(errno.EACCES, "another user has our socket")
        self.scratch = _private_folder(f"{slot.SCRATCH_PREFIX}{name}-{first}")
        self.folder = os.path.join(self.scratch, "workers")
        os.makedirs(self.folder, exist_ok=True)
        claim = os.open(os.path.join(self.scratch, f"task-{rank}"), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        inbox = os.path.join(self.folder, slot.INBOX)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(inbox, 0o600)
        pipe = os.open(inbox, os.O_RDWR)  # it keeps what is said before the monitor listens
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _INBOX_BYTES)

    def send(self, kind: str, **facts: object) -> None:
        """Never waits, and never raises OSError."""
        line = ascii({"k": kind, "t": time.monotonic(), "pid": os.getpid(), **facts}) + "\n"
        with contextlib.suppress(OSError):
            self.connection.send(line.encode(), socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)


def join_host(environ: Mapping[str, str]) -> Membership:
    """A command that no launcher has numbered gets a monitor of its own."""
    rank = placement(environ)[0]
    if rank is not None:
        with contextlib.suppress(OSError):
            host = os.geteuid(), socket.gethostname(), os.readlink("/proc/self/ns/pid")
            launch = ascii([host, *map(environ.get, _SHARED_VARIABLES)]).encode()
            return Membership(f"{zlib.crc32(launch):08x}{zlib.adler32(launch):08x}", rank)
    return Membership(os.urandom(8).hex(), rank)


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The pid and the user at the other end."""
    given = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, user, _ = _CREDENTIALS.unpack(given)
    return pid, user


def _meet(address: str) -> tuple[socket.socket | None, socket.socket]:
    for _ in range(_TRIES):
        listener: socket.socket | None = None
        with contextlib.suppress(OSError):
            candidate = socket.socket(socket.AF_UNIX)
            candidate.bind(address)
            candidate.listen(socket.SOMAXCONN)
            listener = candidate
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(_PAUSE_S)
        if connection.connect_ex(address) == 0:
            connection.settimeout(None)
            return listener, connection
        time.sleep(_PAUSE_S)  # the first task has yet to listen, or its monitor is leaving
    raise ConnectionRefusedError(errno.ECONNREFUSED, "the monitor's socket does not answer")


def _private_folder(name: str) -> str:
    places = ("/dev/shm", os.environ.get("TMPDIR") or "/tmp")
    for place in places:
        path = os.path.abspath(os.path.join(place, name))
        with contextlib.suppress(OSError):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path, 0o700)
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                return path
    raise PermissionError(errno.EACCES, f"no folder can be made in {' or '.join(places)}")
