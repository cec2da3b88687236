"""Finds where a worker stands that is slow to leave once it has been told to."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ft_profiling.analysis.blame import stacks
from ft_profiling.journal.records import LastToExitRecord
from ft_profiling.monitor.questions import StackQuestion
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.system.sidecar import Executor

_LOOK_EVERY_S = 1.0


class SlowExits:
    """For one stop of a node's workers."""

    def __init__(self, executor: Executor, began: float) -> None:
        self._executor, self._looked_at = executor, began
        self._asked: dict[int, StackQuestion] = {}
        self._seen: dict[int, Counter[str]] = defaultdict(Counter)

    def tick(self, workers: Sequence[WorkerProcess], now: float) -> None:
        for rank, question in list(self._asked.items()):
            if (answer := question.answer(now)) is not None:
                del self._asked[rank]
                threads = answer.get("threads") or ()
                places = filter(None, (stacks.where(thread["stack"]) for thread in threads))
                if place := next(places, None):
                    self._seen[rank][place] += 1
        if not self._asked and now - self._looked_at >= _LOOK_EVERY_S:
            self._looked_at = now
            for worker in workers:
                if worker.died_at is None and (python := worker.python) and python.listens:
                    self._asked[worker.rank] = StackQuestion(python, now, self._executor)

    def record(self, workers: Sequence[WorkerProcess], at: float) -> LastToExitRecord | None:
        last = max(workers, key=lambda worker: worker.died_at or at, default=None)
        if last is None or not self._seen[last.rank]:
            return None
        return LastToExitRecord(at, last.rank, self._seen[last.rank].most_common(1)[0][0])
