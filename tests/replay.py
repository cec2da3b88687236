"""Jobs played on a fake clock, through the public profiler."""

import json
import tempfile
from pathlib import Path

import ft_profiling
from ft_profiling import FaultToleranceProfiler
from ft_profiling import ProfilingEvent as Event

EPOCH = 1_800_000_000.0


class Node:
    """Times are seconds after EPOCH on the true clock; the node's own is `skew` ahead."""

    def __init__(self, folder, name="a", start=0.0, job_id="job", skew=0.0, group_rank=None):
        self.now, self.skew, self.group_rank = start, skew, group_rank
        self.profiler = FaultToleranceProfiler(folder, job_id, name, self.clock)

    def clock(self):
        return EPOCH + self.now + self.skew

    def at(self, moment, event, **details):
        self.now = moment
        self.profiler.record_event(event, group_rank=self.group_rank, **details)
        return self

    def start(self, began, met, started, **details):
        """A rendezvous from `began` to `met`, and a worker start from there to `started`."""
        self.at(began, Event.RENDEZVOUS_STARTED).at(met, Event.RENDEZVOUS_COMPLETED, **details)
        return self.at(met, Event.WORKER_START_STARTED).at(started, Event.WORKER_START_COMPLETED)

    def fail(self, detected, terminated, failed_at=None, **details):
        if failed_at is not None:
            details["failed_at"] = EPOCH + failed_at + self.skew
        self.at(detected, Event.FAILURE_DETECTED, **details)
        return self.at(terminated, Event.WORKER_TERMINATED)

    def steps(self, numbers, first_at, every):
        for index, number in enumerate(numbers):
            self.now = first_at + index * every
            self.profiler.record_step(number)
        return self

    def close(self, moment, outcome="succeeded"):
        self.now = moment
        self.profiler.close(outcome)
        return self

    def vanish(self):
        """Everything so far is in the journal, and no end record will follow."""
        self.profiler.report()


def report_of(folder, **options):
    return ft_profiling.load(folder, **options)


def write_journals(folder, journals, settings=None):
    """Each is a list of (time, kind, fields). Their nodes are n0, n1 and so on."""
    for index, entries in enumerate(journals):
        name = f"n{index}"
        header = {"format": "ft_profiling.journal", "version": 1, "started_at": 0}
        header |= {"node": name, "journal": name, "launch": name, "job_id": "job"}
        entries = [(0, "settings", settings or {}), *entries]
        lines = [header, *({"t": at, "k": kind, **fields} for at, kind, fields in entries)]
        Path(folder, f"{name}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))


def play(*journals, settings=None):
    with tempfile.TemporaryDirectory() as folder:
        write_journals(folder, journals, settings)
        report = report_of(folder)
    assert not any("damaged" in text for text in report.warnings)
    return report
