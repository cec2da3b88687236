"""The leader of a large job, from its start to its exit, and `report` and `status` afterwards.

The job's journals are written again, piece by piece, and a real sidecar follows them. It looks as
often as an agent would let it, on the job's clock.
"""

import json
import math
import re
import resource
import sys
import tempfile
import time
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from benchmarks.figures import row, timed
from benchmarks.large_job import kept_large_job
from benchmarks.reading import cost_of, job_size, verdict, with_spread
from ft_profiling.journal.outline import read_head
from ft_profiling.recording import own_job
from ft_profiling.recording.live_job import KEEP_UP_S, LONGEST_REST_S, REST
from ft_profiling.render import status
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.status import load_status
from ft_profiling.system.sidecar import Sidecar

_TIME = re.compile(rb'"t":([\d.]+)')
_PEERS_RECORD_S = 2.5  # that the leader leaves the others to record a stall, with one tick


class _Journal:
    def __init__(self, source, folder):
        self._source, self.path, self._offset = source, folder / source.name, 0
        with source.open("rb") as file:
            header = json.loads(file.readline())
        self._id, self.next_at, self.stall = header["journal"], header["started_at"], None

    def write_until(self, now):
        if self.next_at <= now:
            self._append(now)
        if self._offset and self.next_at < math.inf:
            pulse = {"journal": self._id, "t": now, "wall": time.time(), "pending": []}
            self.path.with_suffix(".pulse").write_text(json.dumps({**pulse, "stall": self.stall}))

    def _append(self, now):
        with self._source.open("rb") as source, self.path.open("ab") as copy:
            source.seek(self._offset)
            for line in source:
                self.next_at = float(_TIME.search(line)[1]) if self._offset else now
                if self.next_at > now:
                    return
                self._offset += copy.write(line)
                if b'"alive"' not in line:
                    self.stall = json.loads(line) if b'"stall"' in line else None
        self.next_at, left = math.inf, self._source.with_suffix(".pulse")
        self.path.with_suffix(".pulse").unlink(missing_ok=True)
        if left.exists():
            self.path.with_suffix(".pulse").write_bytes(left.read_bytes())


def _leader(journal, **ending):
    node = replace(read_head(journal.path)[0].primary, attempts=[], **ending)
    return own_job.Leader(node, journal.path, 0, 0, (), False)


def _follow(finished, folder, sidecar):
    """Return each look's CPU time and the peak memory by then, and what is timed by the wall."""
    journals = [_Journal(path, folder) for path in sorted(finished.glob("*.jsonl"))]
    leaders = sorted(
        (it for it in journals if "gpu-0000-" in it.path.name), key=attrgetter("next_at")
    )
    end = json.loads((finished / leaders[-1].path.name).read_text().splitlines()[-1])["t"]
    now, rest, looks, hangs, leads = leaders[0].next_at, KEEP_UP_S, [], [], leaders.pop(0)
    while now + 2 * rest < end:  # so at exit at least a whole rest is left to read
        now += rest
        for journal in journals:
            journal.write_until(now)
        if leaders and leaders[0].path.exists():
            sidecar.call(own_job.let_go, leads.path)
            leads = leaders.pop(0)
        if leads.stall and len(hangs) < 3:
            hangs.append(_wall_s(sidecar, own_job.stall_of_the_job, _leader(leads), [], 99, None))
            assert "The suspect is rank" in hangs[-1][0]
        _, cost = sidecar.call(own_job.look, _leader(leads), math.inf)
        peak_mb = sidecar.call(resource.getrusage, resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        rest = min(LONGEST_REST_S, max(KEEP_UP_S, REST * cost))
        looks.append((cost, rest, peak_mb))
    refreshes = _refreshes(folder)
    for journal in journals:
        journal.write_until(1e11)
    ended = _leader(leads, ended_at=end, outcome="succeeded")
    (found, _), exit_s = _wall_s(sidecar, own_job.look, ended, math.inf)
    assert "the job succeeded" in found.summary
    sidecar.call(own_job.let_go, leads.path)
    return looks, [seconds + _PEERS_RECORD_S for _, seconds in hangs], exit_s, refreshes


def _wall_s(sidecar, work, *arguments):
    began = time.monotonic()
    return sidecar.call(work, *arguments), time.monotonic() - began


def _refreshes(folder):
    follower = Follower()
    shown = lambda: status.render(load_status(str(folder), follower, None).analysis, 0)  # noqa: E731
    return [timed(shown)[1] for _ in range(4)][1:]


def _show(what, value, unit, most, figure=None):
    row(what, f"{figure or f'{value:.2f} {unit}'}; at most {most}: {verdict(value <= most)}")


def main(argv=()):
    given, sidecar = job_size(__doc__, argv), Sidecar(linger_s=0.0)
    finished = kept_large_job(given.nodes, given.restarts, given.steps, given.requeues)
    print(f"{given.nodes:,} nodes, {given.restarts} restarts", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        looks, hangs, exit_s, refreshes = _follow(finished, Path(folder), sidecar)
        _show("the summary at exit", exit_s, "s", 2)
        fifth = max(1, len(looks) // 5)
        for name, some in (("first fifth", looks[:fifth]), ("last fifth", looks[-fifth:])):
            costs, rests, peaks = zip(*some, strict=True)
            _show(f"the leader's CPU, {name}", 100 * sum(costs) / sum(rests), "% of a core", 1)
            _show(f"its peak memory after the {name}", peaks[-1], "MB", 400)
            row(f"one of its looks, {name}", with_spread(costs, "s of CPU"))
        if hangs:
            _show("a hang's suspect, from the stall", max(hangs), "s", 5, with_spread(hangs, "s"))
        row("a refresh of `status --watch`", with_spread(refreshes, "s of CPU"))
        for command in ("report", "status"):
            runs = [cost_of("-m", "ft_profiling", command, folder) for _ in range(given.runs)]
            costs = sorted(run.cpu_s for run in runs)
            figure = with_spread(costs, "s of CPU")
            _show(f"`{command}` afterwards", costs[len(costs) // 2], "s", 3, figure)
        size = sum(path.stat().st_size for path in Path(folder).glob("*.summaries"))
        row("the file of summaries", f"{size / 1e6:.0f} MB")
    sidecar.close()


if __name__ == "__main__":
    main(sys.argv[1:])
