"""A refresh of `status --watch` on a large live job, and that job's summary at its exit.

Both are CPU time in this process. The job is that of `reading`, without its last two records.
"""

import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.figures import timed
from benchmarks.large_job import kept_large_job
from benchmarks.reading import job_size, verdict, with_spread
from ft_profiling.journal.reader import read_journal
from ft_profiling.recording.peers import job_summary
from ft_profiling.render import status
from ft_profiling.sources.watch import FolderWatch
from ft_profiling.system.processes import own_identity
from ft_profiling.system.sidecar import Executor

_REFRESHES = 9
_SUMMARY_S = 2.0


def bring_to_life(finished, folder):
    """Return each live journal with its id and its last steps. This process is their agent."""
    live = {}
    for path in finished.iterdir():
        first, *lines = path.read_bytes().splitlines(keepends=True)
        header, ended = json.loads(first), b'"k":"end"' in lines[-1]
        if ended:
            first = json.dumps({**header, "process": own_identity()}).encode() + b"\n"
            steps = next(line for line in reversed(lines) if b'"k":"steps"' in line)
            live[folder / path.name] = header["journal"], json.loads(steps)
        (folder / path.name).write_bytes(b"".join([first, *lines[: -2 if ended else None]]))
    return live


def step_on(live, step):
    """Every node's journal grows, where a real one's does once a minute."""
    for path, (journal, last) in live.items():
        at = last["times"][-1] + 10 * step
        record = {**last, "t": at, "numbers": [last["numbers"][-1] + step], "times": [at]}
        with path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        pulse = {"journal": journal, "t": at, "wall": time.time(), "pending": []}
        path.with_suffix(".pulse").write_text(json.dumps(pulse))


def watch_costs(finished):
    with tempfile.TemporaryDirectory() as folder:
        live, watch, costs = bring_to_life(finished, Path(folder)), FolderWatch(folder), []
        for step in range(1, _REFRESHES + 3):
            step_on(live, step)
            costs.append(timed(lambda: status.render(watch.status().analysis, 0.0))[1])
    return costs


def summary_cost(finished):
    [leader] = read_journal(max(finished.glob("gpu-0000-*")))
    deadline = time.monotonic() + 3600
    return timed(job_summary, leader, finished, Executor(), deadline)[1]


def main(argv=()):
    given = job_size(__doc__, argv)
    sizes = (given.nodes, math.ceil(given.nodes / 10))
    whole, tenth = (kept_large_job(nodes, given.restarts) for nodes in sizes)
    print(f"{given.nodes:,} nodes, {given.restarts} restarts")
    for nodes, folder in zip(sizes[::-1], (tenth, whole), strict=True):
        cost = summary_cost(folder)
        figure = f"{cost:.1f} s of CPU; at most {_SUMMARY_S:g}: {verdict(cost <= _SUMMARY_S)}"
        print(f"  {f'summary at exit, {nodes:,} nodes':<32}{figure}", flush=True)
    first, second, *later = watch_costs(whole)
    part = first / statistics.median(later)
    print(f"  {'status, first read':<32}{first:.1f} s of CPU")
    print(f"  {'first refresh':<32}{second:.2f} s of CPU")
    print(f"  {'later refreshes':<32}{with_spread(later, 's of CPU')}")
    print(f"  {'against the first read':<32}1/{part:.0f}; at most 1/20: {verdict(part >= 20)}")


if __name__ == "__main__":
    main(sys.argv[1:])
