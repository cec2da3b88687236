"""Chrome's trace events, which ui.perfetto.dev opens: a track for the job and one for each node."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import lru_cache
from typing import Any

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.timeline.initialization import laid_out
from ft_profiling.model.report import Cycle
from ft_profiling.render.lanes import MOST_PAUSES, Bar, Lanes, with_pauses
from ft_profiling.render.places import place_in_words
from ft_profiling.render.words import cause_in_words, plain

_JOB_TRACK = 1
_MOST_PAUSES_OF_ALL_NODES = 4096  # in one attempt
_encode = json.JSONEncoder(separators=(",", ":")).encode


def stream(analysis: JobAnalysis) -> Iterator[str]:
    report = analysis.report
    about = {"schema": report.schema, "job": report.job.id, "started_at": report.job.started_at}
    yield f'{{"displayTimeUnit":"ms","otherData":{_encode(about)},"traceEvents":[\n'
    trace = _Trace(analysis)
    yield ",\n".join(trace.track_names())
    for cycle in report.cycles:
        yield ",\n" + ",\n".join(trace.events(cycle, Lanes(analysis, cycle.index)))
    yield "\n]}"


class _Trace:
    """Writes the events. Each track is a process, because viewers sort and fold processes."""

    def __init__(self, analysis: JobAnalysis) -> None:
        self._job = analysis.report.job
        nodes = analysis.report.nodes
        self._tracks = {node.id: track for track, node in enumerate(nodes, _JOB_TRACK + 1)}

    def track_names(self) -> Iterator[str]:
        for name, track in [(f"job {self._job.id}", _JOB_TRACK), *self._tracks.items()]:
            for what, args in (
                ("process_name", {"name": plain(name)}),
                ("thread_name", {"name": plain(name)}),
                ("process_sort_index", {"sort_index": track}),
            ):
                yield _encode({"ph": "M", "name": what, "pid": track, "tid": track, "args": args})

    def events(self, cycle: Cycle, lanes: Lanes) -> Iterator[str]:
        downtime = lanes.downtime
        whole = (f"{cycle.kind} {cycle.index}", downtime.start, downtime.end)
        yield from self._slices(_JOB_TRACK, [whole], f',"args":{_encode(_facts(cycle))}')
        run = with_pauses(lanes.job_run(), lanes.pauses())
        yield from self._slices(_JOB_TRACK, lanes.job_phases())
        for phase in (phase for phase in downtime.phases if phase.name == "initialization"):
            places = laid_out(cycle.initialization_places, phase)
            yield from self._slices(_JOB_TRACK, ((place_in_words(p), a, b) for p, a, b in places))
        yield from self._slices(_JOB_TRACK, run)
        # The report leaves out nameless nodes that may be named ones again.
        nodes = [node for node in lanes.nodes if node in self._tracks]
        pauses = lanes.pauses(min(MOST_PAUSES, _MOST_PAUSES_OF_ALL_NODES // max(1, len(nodes))))
        for node in nodes:
            run = with_pauses(lanes.run(node), pauses)
            yield from self._slices(self._tracks[node], lanes.phases(node) + run)
        if cause := cycle.cause:
            track = self._tracks.get(cause.node or "", _JOB_TRACK)
            mark = {"ph": "i", "s": "t", "name": cause_in_words(cause), "args": _facts(cycle)}
            yield _encode({**mark, "pid": track, "tid": track, "ts": self._micros(downtime.start)})

    def _slices(self, track: int, bars: Iterable[Bar], rest: str = "") -> Iterator[str]:
        for name, start, end in bars:
            # Rounding the ends, and not the lengths, keeps neighbours from overlapping.
            since, until = self._micros(start), self._micros(end)
            yield (
                f'{{"ph":"X","name":{_name(name)},"pid":{track},"tid":{track},'
                f'"ts":{since},"dur":{until - since}{rest}}}'
            )

    def _micros(self, moment: float) -> int:
        return max(0, round((moment - self._job.started_at) * 1e6))


@lru_cache(maxsize=256)
def _name(text: str) -> str:
    return _encode(plain(text))


def _facts(cycle: Cycle) -> dict[str, Any]:
    facts = {"cycle": cycle.index, "round": cycle.round, "lost_s": cycle.lost_s}
    cause = asdict(cycle.cause) if cycle.cause else {}
    return {name: value for name, value in {**facts, **cause}.items() if value is not None}
