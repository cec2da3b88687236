"""Samples where a worker stands on its way to a step, and stops there."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from time import monotonic, process_time, sleep

from ft_profiling.system.guard import catching
from ft_profiling.worker import frames, phases, places, slot
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.threads import start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EVERY_S = 0.05
_MOST_SAMPLES = 400  # about; a long way is sampled less and less often
_PUBLISH_EVERY = 40  # samples, for a worker that never gets there
_NEW_VISIT_AFTER = 20  # samples elsewhere
_IDLE_SHARE = 0.1


class Sampler:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._steps = progress, progress.count
        self._began = self._sampled_at = monotonic()
        self._cpu_s, self._count = process_time(), 0
        # Each is a place's start, end and seconds, the sample that last met it, and its lines.
        self._visits: dict[tuple[Any, ...], list[list[Any]]] = {}
        self._done = False

    def run(self) -> None:
        with catching(Exception, then=debug):
            _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals())
            while True:
                sleep(max(_EVERY_S, (monotonic() - self._began) / _MOST_SAMPLES))
                if self._done or self._progress.count != self._steps:
                    return
                self._sample()
                if self._count % _PUBLISH_EVERY == 0:
                    self._publish(slot.PLACES_SO_FAR)

    def _sample(self) -> None:
        """It stands for all the time since the last, which native code may have stretched."""
        calls, timed = frames.calls_of(self._progress.training_thread), phases.present()
        since, now, cpu_s = self._sampled_at, monotonic(), self._cpu_s
        self._sampled_at, self._cpu_s, self._count = now, process_time(), self._count + 1
        since = max(since, phases.last_left_at)
        if not calls or any(frame.f_code.co_name == "reloading" for frame in calls):
            return
        *place, line = places.place_of(calls, self._cpu_s - cpu_s < _IDLE_SHARE * (now - since))
        if timed:
            if (timed, place[2]) != ("import_torch", "bytecode"):
                return
            place = [timed, None, "bytecode"]
        visits = self._visits.setdefault(tuple(place), [])
        if not visits or self._count - visits[-1][3] > (
            1 if place[0] == "waiting" else _NEW_VISIT_AFTER
        ):
            visits.append([since, now, 0.0, 0, {}])
        visit = visits[-1]
        visit[1:4] = now, visit[2] + max(0.0, now - since), self._count
        visit[4][line] = visit[4].get(line, 0) + 1

    def finish(self) -> None:
        """As the step completes, so that its agent finds both together."""
        if not self._done:
            self._done = True
            with catching(Exception, then=debug):
                self._publish(slot.PLACES)

    def _publish(self, suffix: str) -> None:
        found = []
        for (part, where, detail), visits in list(self._visits.items()):
            for start, end, seconds, _, lines in list(visits):
                line = max(lines := dict(lines), key=lines.__getitem__, default=0)
                shown = where and where.replace(":{} in ", f":{line} in ")
                found.append((part, shown, start, end, seconds, detail))
        self._progress.write_whole(suffix, ascii((self._steps, found)))


def begin(progress: Progress) -> None:
    """Unless it has begun since the last step."""
    if progress.end_sampling is None:
        sampler = Sampler(progress)
        progress.end_sampling = sampler.finish
        with catching(RuntimeError):
            start_thread(sampler.run)


def begin_at_the_start(progress: Progress | None) -> None:
    if progress and not progress.source:
        begin(progress)
