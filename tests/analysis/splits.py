"""Jobs whose ranks spend their steps as they are told, summed up by the agent's own code."""

import tempfile
from typing import NamedTuple

import msgspec

from ft_profiling.monitor.probed_process import StepSplit
from ft_profiling.monitor.split_log import SplitLog
from ft_profiling.recording.step_log import StepLog
from ft_profiling.sources.loading import load_analysis
from tests.replay import write_journals

FIRST_STEP_AT = 10.0


class Spent(NamedTuple):
    work: float
    data: float = 0.0
    gc: float = 0.0
    starved: float = 0.0


class Worker:
    """What the agent reads from a probed process."""

    def __init__(self, rank, first_step_at, stage=None, on_device=False, on_accelerator=False):
        self.on_accelerator = on_device or on_accelerator
        self.rank, self.first_step_at = rank, first_step_at
        self.waited_for_cpu = first_step_at, 0.0
        self.stage, self.on_device, self.splits = stage, on_device, []

    def new_splits(self):
        splits, self.splits = self.splits, []
        return splits


def records_of(steps, lengths, workers):
    """The steps and splits of one node, and the time of its last step."""
    written, at = [], workers[0].first_step_at
    log, splits = StepLog(written.append), SplitLog(written.append)
    log.restart(workers[0].rank, "script", leads=workers[0].rank == 0)
    log.on_accelerator = workers[0].on_accelerator
    log.add(0, at)
    for number, (ranks, length) in enumerate(zip(steps, lengths, strict=True)):
        at += length
        log.add(number + 1, at)
        for worker in workers:
            spent = ranks[worker.rank]
            worker.waited_for_cpu = at, worker.waited_for_cpu[1] + spent.starved
            waited = length - sum(spent)
            worker.splits.append(StepSplit(number, at, length, spent.data, spent.gc, waited))
        splits.sample(workers, log.long_after)
        log.flush(everything=False)
    log.flush(), splits.flush()
    return written, at


def report_on(steps, *layout, **options):
    return analysis_of(steps, *layout, **options).report


def analysis_of(
    steps, per_node=None, lengths=None, stages=None, skew=0.0, on_device=(), untimed=False
):
    """Each step maps ranks to a Spent. A step lasts as long as its last rank needs.

    `on_device` has the ranks that CUDA events time. With `untimed`, the others use a GPU too.
    """
    names, size = list(steps[0]), len(steps[0])
    per_node, stage_of = per_node or size, dict(zip(names, stages or [None] * size, strict=True))
    lengths = lengths or [max(map(sum, ranks.values())) for ranks in steps]
    journals = []
    for node, first in enumerate(range(0, size, per_node)):
        began, ranks = node * skew, names[first : first + per_node]
        workers = [
            Worker(it, began + FIRST_STEP_AT, stage_of[it], it in on_device, untimed)
            for it in ranks
        ]
        written, end = records_of(steps, lengths, workers)
        met = {"round": 0, "world_size": size, "node_count": size // per_node, "group_rank": node}
        lines = [(it.pop("t"), it.pop("k"), it) for it in msgspec.to_builtins(written)]
        journals.append(
            [
                (began, "rendezvous_started", {}),
                (began + 1, "rendezvous_completed", met),
                (began + 1, "worker_start_started", {}),
                (began + 1, "worker_start_completed", {}),
                *lines,
                (end, "finished", {}),
                (end, "end", {"outcome": "succeeded"}),
            ]
        )
    with tempfile.TemporaryDirectory() as folder:
        write_journals(folder, journals, {"backend": "c10d", "endpoint": "n0", "run_id": "run"})
        return load_analysis([folder], progress=False)
