"""`ft-profile report` on a large job with no summaries kept, and on a tenth of its nodes.

Each run is a process of its own, and its cost is its CPU time, start and exit included.
"""

import argparse
import os
import statistics
import subprocess
import sys
from typing import NamedTuple

from benchmarks.large_job import kept_large_job


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float


def cost_of(*arguments):
    """Of Python with these arguments."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)


def with_spread(values, unit, decimals=2):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{decimals}f} {unit} ({low:,.{decimals}f} to {high:,.{decimals}f})"


def verdict(holds):
    return "holds" if holds else "MISSED"


def job_size(description, argv):
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("--nodes", type=int, default=2048)
    parser.add_argument("--restarts", type=int, default=100)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--steps", type=int, nargs=2, default=(10, 110), help="in an attempt")
    parser.add_argument("--requeues", action="store_true", help="in place of restarts")
    return parser.parse_args(argv)


def main(argv=()):
    given = job_size(__doc__, argv)
    fewer = max(1, round(given.nodes / 10))
    whole, tenth = (
        kept_large_job(nodes, given.restarts, given.steps, given.requeues)
        for nodes in (given.nodes, fewer)
    )
    size = sum(path.stat().st_size for path in whole.iterdir())
    print(f"{given.nodes:,} nodes, {given.restarts} restarts, {size / 1e6:,.0f} MB of journals")
    print(f"The median of {given.runs} runs in turn, and their range:")
    report = ("-m", "ft_profiling", "report")
    runs = [(cost_of(*report, whole), cost_of(*report, tenth)) for _ in range(given.runs)]
    names = ("report", f"report, {fewer} nodes")
    for name, costs in zip(names, zip(*runs, strict=True), strict=True):
        print(f"  {name:<22}{with_spread([cost.cpu_s for cost in costs], 's of CPU')}")
    for name, values, unit, most in (
        ("against a tenth", [ours.cpu_s / small.cpu_s for ours, small in runs], "times", 12),
        ("peak memory", [ours.peak_mb / 1000 for ours, _ in runs], "GB", 0.7),
    ):
        holds = statistics.median(values) <= most
        print(f"  {name:<22}{with_spread(values, unit)}; at most {most}: {verdict(holds)}")


if __name__ == "__main__":
    main(sys.argv[1:])
