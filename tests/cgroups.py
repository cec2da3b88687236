"""Real control groups, where we may make them."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.cluster import FT_PROFILE


@contextlib.contextmanager
def confinement(cluster):
    """Yields a function that starts a job of one node in new v1 groups beneath our own."""
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    made = []

    def start(limits, *program, workers=1):
        try:
            for controller in ("cpu", "cpuacct", "memory"):
                group = Path(
                    f"/sys/fs/cgroup/{controller}{own[controller]}", f"ft-test-{os.getpid()}"
                )
                group.mkdir()
                made.append(group)
                for name, value in limits.items():
                    if name.partition(".")[0] == controller:
                        (group / name).write_text(str(value))
        except (KeyError, OSError):
            pytest.skip("needs the right to make cgroup v1 groups")
        enter = "".join(f"echo $$ > {group}/cgroup.procs; " for group in made) + 'exec "$@"'
        run = [*FT_PROFILE, "run", "--profile-dir", cluster.profile, *cluster.alone(workers, 1)]
        return cluster.spawn("sh", "-c", enter, "sh", *run, *program)

    try:
        yield start
    finally:
        for group in made:
            with contextlib.suppress(OSError):
                group.rmdir()
