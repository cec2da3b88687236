"""How benchmarks print what they measured."""

import contextlib
import statistics
import tempfile
import time

from tests.cluster import TORCHRUN, Cluster


def timed(work, *arguments):
    """What the work returns, and the processor time that it took."""
    began = time.process_time()
    return work(*arguments), time.process_time() - began


def spread(values, unit, scale=1.0, digits=2):
    """The median, with the least and the most."""
    middle, low, high = (scale * f(values) for f in (statistics.median, min, max))
    return f"{middle:.{digits}f} {unit} ({low:.{digits}f} to {high:.{digits}f}, n={len(values)})"


def row(what, figure):
    print(f"  {what:<58}{figure}", flush=True)


def verdict(target, holds, figure=""):
    print(f"  {'holds' if holds else 'MISSED'}: {target}{figure and f' ({figure})'}\n", flush=True)


@contextlib.contextmanager
def fresh_cluster():
    with tempfile.TemporaryDirectory() as root, Cluster(root) as cluster:
        yield cluster


def start(cluster, program, profiled, workers=2, **env):
    """The static back end, as c10d sleeps at random, which would drown the difference."""
    flags = ["--master-addr=127.0.0.1", f"--master-port={cluster.port}", "--max-restarts=2000"]
    flags += [f"--nproc-per-node={workers}"]
    folder = {"FT_PROFILING_DIR": cluster.profile} if profiled else {}
    return cluster.spawn(*TORCHRUN, *flags, *program, **folder, **env)
