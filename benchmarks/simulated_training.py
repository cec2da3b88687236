"""What an agent records of its workers' steps, thinned and summed up by the agent's own code."""

import random
from dataclasses import dataclass, field

from ft_profiling.journal.records import CollectionRecord
from ft_profiling.journal.writer import as_lines
from ft_profiling.monitor.event_logs import SaveLog, SideWorkLog, load_record
from ft_profiling.monitor.probed_process import Event, StepSplit
from ft_profiling.monitor.split_log import SplitLog
from ft_profiling.recording.step_log import StepLog
from ft_profiling.worker import slot

WORKERS = 8
STEP_S, SAVE_S, SAVE_EVERY = 10.0, 12.0, 40
_EVALUATION_S, _EVALUATE_EVERY = 20.0, 100
_COLLECTION_S, _COLLECT_EVERY = 0.4, 150
# Many nodes share each set of lines, in which these stand for a node's own ranks and files.
_RANKS, _NODE = range(-WORKERS, 0), "NNNNN"


def step_times(chance, numbers, at):
    steps = []
    for number in numbers:
        steps.append((number, at))
        at += STEP_S * chance.uniform(0.99, 1.02) + time_after(number)
    return steps


def time_after(number):
    """What follows this step, before the next one begins."""
    return SAVE_S * (number % SAVE_EVERY == 0) + _EVALUATION_S * (number % _EVALUATE_EVERY == 0)


def for_node(lines, index):
    ranks = range(index * WORKERS, (index + 1) * WORKERS)
    lines = lines.replace(",".join(map(str, _RANKS)), ",".join(map(str, ranks)))
    lines = lines.replace(f'"rank":{_RANKS[0]},', f'"rank":{ranks[0]},')
    return lines.replace(f"[{_RANKS[0]}]", f"[{ranks[0]}]").replace(_NODE, f"{index:05}")


@dataclass(eq=False)
class _Worker:
    """What the agent reads from a probed process."""

    rank: int
    first_step_at: float
    splits: list = field(default_factory=list)
    waited_for_cpu: tuple = (0.0, 0.0)
    stage = None
    on_device = on_accelerator = False

    def new_splits(self):
        splits, self.splits = self.splits, []
        return splits


class Training:
    """One kind of node, through all attempts. Its ranks work for `busy` of a step."""

    def __init__(self, seed, leads=False, busy=0.85):
        self._chance, self._leads, self._busy = random.Random(seed), leads, busy
        self._records = []
        self._steps, self._splits = StepLog(self._records.append), SplitLog(self._records.append)
        self._saves, self._side_work = [SaveLog(True), SaveLog(False)], SideWorkLog()

    def lines(self, steps):
        """Those of one attempt, from its load on."""
        (first, began), workers = steps[0], [_Worker(rank, steps[0][1]) for rank in _RANKS]
        self._records.clear()
        self._steps.restart(_RANKS[0], "script", self._leads)
        self._splits.begin_attempt()
        if first > 1:
            self._records.append(
                load_record(_files(first - 1, began - 12, began - 36, slot.LOADED))
            )
        for (number, at), (_, before) in zip(steps, [steps[0], *steps], strict=False):
            self._step(number, at, at - before, workers)
        self._steps.flush()
        self._splits.flush()
        self._records += filter(None, (saves.take(everything=True) for saves in self._saves))
        return as_lines(self._records).decode().rstrip()

    def _step(self, number, at, took, workers):
        evaluated = self._side_work.end_step(long=True)
        self._records += self._side_work.take(at, everything=False)
        self._steps.add(number, at, both_ends=evaluated)
        for worker in workers:
            work, data = STEP_S * self._busy * self._chance.uniform(0.99, 1.01), STEP_S / 500
            worker.waited_for_cpu = at, worker.waited_for_cpu[1] + self._chance.uniform(0, 0.02)
            worker.splits.append(StepSplit(number - 1, at, took, data, 0.001, took - work))
        self._splits.sample(workers, 1.5 * STEP_S)
        self._steps.flush(everything=False)
        if number % _COLLECT_EVERY == 0:
            self._records.append(CollectionRecord(round(at, 6), _COLLECTION_S, [_RANKS[0]]))
        if number % SAVE_EVERY == 0:
            self._save(number, at)
        if number % _EVALUATE_EVERY == 0:
            end = at + time_after(number)
            for rank in _RANKS:
                work = Event(end, end - _EVALUATION_S, slot.SIDE_WORK, text=slot.EVALUATION)
                self._side_work.add(work, rank)

    def _save(self, number, at):
        self._steps.keep_latest()
        for worker, save in enumerate(_files(number, at + SAVE_S, at + 0.01, slot.SAVED_FOR_TORCH)):
            self._saves[bool(worker)].add(save, number, _RANKS[worker])
        self._records += filter(None, (saves.take(everything=False) for saves in self._saves))


def _files(step, end, start, kind):
    """Each rank has a shard of its own, which is known by its path and by its contents."""
    keys = (f"p{_NODE}{worker}{step:06}f{_NODE}{worker}{step:06}" for worker in range(WORKERS))
    made = kind, step, 7 << 30
    path = f"/checkpoints/llama/step-{step}"
    return [Event(end - 0.4 + n / 20, start, *made, key, path) for n, key in enumerate(keys)]
