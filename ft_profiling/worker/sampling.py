"""Samples where a worker stands on its way to a step, and stops there."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from _thread import get_ident
from time import monotonic, process_time, sleep

from ft_profiling.system.guard import catching
from ft_profiling.worker import bytecode, frames, late_imports, phases, places, slot
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.threads import start_thread

_Where = tuple[str, str | None, str | None]  # a place without its line

_EVERY_S = 0.05
_MOST_SAMPLES = 400  # about; a long way is sampled less and less often
_PUBLISH_EVERY = 40  # samples, for a worker that never gets there
_NEW_VISIT_AFTER = 20  # samples elsewhere
_IDLE_SHARE = 0.1


class _Visit:
    def __init__(self, start: float) -> None:
        self.start = self.end = start
        self.seconds, self.last_sample = 0.0, 0
        self.lines: dict[int, int] = {}  # with their counts of samples
        self.chains: dict[late_imports.Chain, float] = {}  # with their seconds


class Sampler:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._steps = progress, progress.count
        self._began = self._sampled_at = monotonic()
        self._cpu_s, self._count = process_time(), 0
        self._compiled_s = bytecode.seconds_of(progress.training_thread)
        self._visits: dict[_Where, list[_Visit]] = {}
        self._done = False

    def run(self) -> None:
        with catching(Exception, then=debug):
            _signal.pthread_sigmask(_signal.SIG_SETMASK, _signal.valid_signals())
            while True:
                sleep(max(_EVERY_S, (monotonic() - self._began) / _MOST_SAMPLES))
                if self._done or self._progress.count != self._steps:
                    break
                self._sample()
                if self._count % _PUBLISH_EVERY == 0:
                    self._publish(slot.PLACES_SO_FAR, [])
        bytecode.stop_timing()

    def _sample(self) -> None:
        """It stands for all the time since the last, which native code may have stretched."""
        thread = self._progress.training_thread
        calls, timed = frames.calls_of(thread), phases.present()
        since, now, cpu_s = self._sampled_at, monotonic(), self._cpu_s
        self._sampled_at, self._cpu_s, self._count = now, process_time(), self._count + 1
        compiled_s, self._compiled_s = self._compiled_s, bytecode.seconds_of(thread)
        since = min(now, max(since, phases.last_left_at))
        if not calls or any(frame.f_code.co_name == "reloading" for frame in calls):
            return
        bytecode.time_if_seen_in(calls)
        idle = self._cpu_s - cpu_s < _IDLE_SHARE * (now - since)
        part, where, detail, line = (
            (timed, None, None, 0) if timed else places.place_of(calls, idle)
        )
        compiling_s = min(now - since, self._compiled_s - compiled_s)
        if compiling_s > 0 and timed in (None, "import_torch"):
            self._visit((part, where, "bytecode", line), since, compiling_s)
        if not timed:
            seconds = now - since - compiling_s
            visit = self._visit((part, where, detail, line), since, seconds)
            if chain := late_imports.chain_of(calls):
                visit.chains[chain] = visit.chains.get(chain, 0.0) + seconds

    def _visit(self, place: places.Place, since: float, seconds: float) -> _Visit:
        visits, line = self._visits.setdefault(place[:3], []), place[3]
        most_elsewhere = 1 if place[0] == "waiting" else _NEW_VISIT_AFTER
        if not visits or self._count - visits[-1].last_sample > most_elsewhere:
            visits.append(_Visit(since))
        visit = visits[-1]
        visit.end, visit.last_sample = self._sampled_at, self._count
        visit.seconds += seconds
        visit.lines[line] = visit.lines.get(line, 0) + 1
        return visit

    def finish(self) -> None:
        """As the step completes, so that its agent finds both together."""
        if not self._done:
            self._done, late = True, []
            with catching(Exception, then=debug):
                late = late_imports.spared(self._chains(), frames.calls_of(get_ident()))
            with catching(Exception, then=debug):
                self._publish(slot.PLACES, late)

    def _chains(self) -> dict[late_imports.Chain, float]:
        spent: dict[late_imports.Chain, float] = {}
        for _, visit in self._all_visits():
            for chain, seconds in list(visit.chains.items()):
                spent[chain] = spent.get(chain, 0.0) + seconds
        return spent

    def _all_visits(self) -> list[tuple[_Where, _Visit]]:
        """The sampling thread may be adding to them."""
        return [(place, visit) for place, own in list(self._visits.items()) for visit in own]

    def _publish(self, suffix: str, late: list[late_imports.Chain]) -> None:
        found = []
        for (part, where, detail), visit in self._all_visits():
            line = max(lines := dict(visit.lines), key=lines.__getitem__, default=0)
            shown = where and where.replace(":{} in ", f":{line} in ")
            span, late_s = (visit.start, visit.end), sum(visit.chains.get(c, 0.0) for c in late)
            found.append((part, shown, *span, max(0.0, visit.seconds - late_s), detail))
            if late_s:
                found.append(("imports", late[0][0], *span, late_s, "late_import"))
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
