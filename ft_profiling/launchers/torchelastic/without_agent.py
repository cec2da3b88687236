"""A launcher that starts its workers with torch's `start_processes`, but in no agent we know."""

import atexit
from collections.abc import Callable
from typing import Any

from ft_profiling.journal import records
from ft_profiling.launchers.torchelastic.workers import WorkerHooks, guard_for
from ft_profiling.model.launchers import WITHOUT_AGENT
from ft_profiling.model.vocabulary import Ending
from ft_profiling.monitor.supervisor import Supervisor
from ft_profiling.recording.recorder import Recorder
from ft_profiling.worker.placement import number

_UNSEEN = (
    "The workers were started by no torchelastic agent that we know, so only they are watched. "
    "The launcher's rendezvous, its own errors and the signals that it gets are not seen."
)


def starts_ranks(context: Any) -> bool:
    ranks = [number(environment, "RANK") for environment in context.envs.values()]
    return bool(ranks) and None not in ranks


class WorkerProfile:
    """Each process context is an attempt, and the last one decides the outcome."""

    def __init__(self, recorder: Recorder, supervisor: Supervisor) -> None:
        self._recorder, self._supervisor = recorder, supervisor
        self._hooks = WorkerHooks(recorder, supervisor)
        recorder.record(records.SettingsRecord(recorder.now(), launcher=str(WITHOUT_AGENT.name)))
        recorder.warn(_UNSEEN)
        atexit.register(self._close)

    def start(self, context: Any, start: Callable[[], Any]) -> Any:
        recorder = self._recorder
        with guard_for(recorder):
            self._hooks.end_unclosed()
        recorder.record(records.WorkerStartStarted(recorder.now()))
        self._hooks.prepare(context)
        result = start()
        with guard_for(recorder):
            ranks = {local: int(own["RANK"]) for local, own in context.envs.items()}
            size = number(context.envs[min(ranks)], "WORLD_SIZE")
            group_rank = min(ranks.values()) // len(ranks)
            now = recorder.now()
            recorder.record(
                records.WorkerStartCompleted(now, world_size=size, group_rank=group_rank)
            )
            self._hooks.started(ranks)
        return result

    def _close(self) -> None:
        outcome: Ending = "unknown"
        with guard_for(self._recorder):
            outcome = self._hooks.outcome()
            self._hooks.end_unclosed()
        self._supervisor.end(outcome)
        self._recorder.close(outcome)
