"""`ft-profile jobs` on thousands of finished jobs in one folder, and `report` on one of them.

Each job is a simulated one of 2 nodes and 2 restarts. Each run is a process of its own, and its
cost is its CPU time, start and exit included.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.large_job import write_large_job
from benchmarks.reading import cost_of, verdict, with_spread

_KINDS = 50


def write_jobs(root, count):
    """Copies of a few jobs, each under ids and on hosts of its own."""
    kinds = [write_large_job(root / f"kind-{seed}", 2, 2, seed) for seed in range(_KINDS)]
    for name in ("all", "alone"):
        (root / name).mkdir()
    for index in range(count):
        for path in kinds[index % _KINDS].iterdir():
            journal, text = path.stem[-12:], path.read_text().replace("simulated", f"job-{index}")
            own = f"{index:08x}{journal[:4]}"
            text = text.replace(journal, own).replace("5eed5eed", f"{index:08x}")
            text = text.replace(journal[:8], own).replace("gpu-000", f"gpu-{index % 997:03}")
            written = root / "all" / path.name.replace(journal, own)
            written.write_text(text)
            if index == 0:
                shutil.copy(written, root / "alone")


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        write_jobs(Path(folder), given.jobs)
        runs = [_run(Path(folder), index) for index in range(given.runs)]
    print(f"{given.jobs:,} finished jobs. The median of {given.runs} runs, and their range:")
    names = ("report, nothing cached", "jobs, first", "jobs, again", "report", "report, alone")
    for name, costs in zip(names, zip(*runs, strict=True), strict=True):
        print(f"  {name:<28}{with_spread(costs, 's of CPU')}")
    for name, values, most in (
        ("jobs, again against first", [again / first for _, first, again, _, _ in runs], 0.1),
        ("report against alone", [among / alone for *_, among, alone in runs], 2),
    ):
        holds = statistics.median(values) <= most
        print(f"  {name:<28}{with_spread(values, 'times', 3)}; at most {most}: {verdict(holds)}")


def _run(root, index):
    os.environ["XDG_CACHE_HOME"] = str(root / f"cache-{index}")
    jobs, report = ("jobs", root / "all"), ("report", root / "all", "--job=job-0")
    commands = (report, jobs, jobs, report, ("report", root / "alone"))
    return [cost_of("-m", "ft_profiling", *words).cpu_s for words in commands]


if __name__ == "__main__":
    main(sys.argv[1:])
