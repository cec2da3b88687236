"""Jobs under `ft-profile exec`."""

import contextlib
import os
import sys
from pathlib import Path

from tests.cluster import FT_PROFILE, PROGRAMS

LAUNCHED = PROGRAMS / "launched.py"
WITH_OUR_COMMANDS = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
SUMMARY = "Fault tolerance summary"


def exec_words(cluster):
    return [*FT_PROFILE, "exec", "--profile-dir", cluster.profile, "--"]


def processes_in(cluster):
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == cluster.root.resolve():
                found[int(process.name)] = (process / "comm").read_text().strip()
    return found


def monitors(cluster):
    return [pid for pid, name in processes_in(cluster).items() if name == "ft-monitor"]


def usual_settings(cluster):
    """On a busy machine a startup can last long enough to pass for a stall."""
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": cluster.port, "FT_PROFILING_HANG_S": 600}


def start(cluster, *command, **env):
    return cluster.spawn(*exec_words(cluster), *command, **{**usual_settings(cluster), **env})


def run(cluster, *command, **env):
    job = start(cluster, *command, **env)
    job.wait()
    return job


def launched(cluster, style, *options):
    return [sys.executable, LAUNCHED, style, cluster.state, *options]


def trainer(cluster, *options):
    """It needs no torch, and so starts at once."""
    return [sys.executable, *cluster.trainer("--annotate", *options)]


def tasks(cluster, *command, ranks=(0, 1), world_size=2, **env):
    """One `exec` for each rank, as a launcher would start them."""
    sizes = {"WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": len(ranks)}
    return [start(cluster, *command, RANK=rank, **sizes, **env) for rank in ranks]
