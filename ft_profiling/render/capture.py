"""Captures, for a person or a program."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from ft_profiling.capture.routing import TraceAnalysis
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import Capture, CapturedRank
from ft_profiling.render.words import plain

_MOST_PATHS, _MOST_STACKS, _MOST_FRAMES = 8, 8, 12


def as_json(capture: Capture, analyses: Mapping[int, TraceAnalysis]) -> str:
    shown = asdict(capture)
    for rank in shown["ranks"]:
        if analysis := analyses.get(rank["rank"]):
            rank["analysis"] = asdict(analysis)
    return json.dumps(shown, indent=2)


def as_text(capture: Capture, analyses: Mapping[int, TraceAnalysis]) -> str:
    lines = [f"Capture {capture.id} ({capture.kind}): {capture.status}"]
    done = [rank for rank in capture.ranks if rank.path]
    lines += [f"  rank {rank.rank}: {rank.path}" for rank in done[:_MOST_PATHS]]
    if rest := done[_MOST_PATHS:]:
        lines.append(f"  {ranks_in_words(rank.rank for rank in rest)}: likewise")
    others = defaultdict(list)
    for rank in capture.ranks:
        if not rank.path:
            others[rank.status + (f": {rank.error}" if rank.error else "")].append(rank.rank)
        elif rank.warning:
            others[f"warning: {rank.warning}"].append(rank.rank)
    lines += [f"  {ranks_in_words(ranks)}: {what}" for what, ranks in others.items()]
    if capture.kind == "stacks":
        lines += _where_ranks_are(done)
    for number, analysis in analyses.items():
        lines += ["", f"Rank {number}: {analysis.note}", *_result_of(analysis)]
    return "\n".join(map(plain, lines))


def as_list(captures: Sequence[Capture]) -> str:
    lines = [
        f"{it.id}  {it.kind:<6}  {it.status:<11}  {ranks_in_words(rank.rank for rank in it.ranks)}"
        for it in captures
    ]
    return "\n".join(lines) or "No captures."


def _result_of(analysis: TraceAnalysis) -> list[str]:
    if analysis.output:
        return [f"  tables: {analysis.output}"]
    failure = [f"  the analysis failed: {analysis.error}"] if analysis.error else []
    return [*failure, f"  {analysis.command}"]


def _where_ranks_are(done: Sequence[CapturedRank]) -> list[str]:
    """The training thread's stack, the rarest first: the odd rank out is the one to look at."""
    places = defaultdict(list)
    for rank in done:
        with contextlib.suppress(OSError, IndexError):
            thread = Path(rank.path or "").read_text(errors="replace").split("\n\n")[1]
            places[tuple(thread.splitlines()[1:][-_MOST_FRAMES:])].append(rank.rank)
    lines = []
    for frames, ranks in sorted(places.items(), key=lambda place: len(place[1]))[:_MOST_STACKS]:
        lines += ["", f"The training thread of {ranks_in_words(ranks)}:", *frames]
    return lines
