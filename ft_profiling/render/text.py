"""The summary: the answer first, and as much else as one screen holds."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.model.events import shorten
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.report import Advice, Cycle, Report
from ft_profiling.render import figures
from ft_profiling.render.answer import (
    Answer,
    Finding,
    answer_of,
    cost_in_words,
    is_a_restart,
    outcome_in_words,
    saving,
)
from ft_profiling.render.causes import reasons, with_message
from ft_profiling.render.cycle_table import cycle_table, restart_table
from ft_profiling.render.losses import shares_in_words, with_its_cost
from ft_profiling.render.places import largest_places, part_in_words
from ft_profiling.render.words import plain, remarks

WIDTH = 100
_INDENT = 9
_MOST_LINES, _MOST_WHEN_HEALTHY = 30, 5
_MOST_OF_A_KIND = 3
_PLACES = 3
_MOST_EVIDENCE = 4
_THE_WHOLE = "The node of rank 0 logs the whole job's, as does `ft-profile report`."


class _Entry(NamedTuple):
    """Where lines are short, those of the lowest `rank` are kept."""

    lines: list[str]
    rank: float = 0
    counts_as: str | None = None  # in the line that says what was left out


def stream(analysis: JobAnalysis, details: bool = False) -> Iterator[str]:
    yield render(analysis.overview, details, analysis.all_jobs)


def headline(report: Report) -> str:
    return f"Fault tolerance summary: {outcome_in_words(report)}; {cost_in_words(report)}"


def render(report: Report, details: bool = False, all_jobs: Sequence[Report] = ()) -> str:
    answer = answer_of(report)
    sections = [
        [_Entry([headline(report)])],
        list(_answer(answer)),
        list(_figures(report, details)),
        [_Entry(list(_every_cycle(report)) if details else restart_table(report), 0.15)],
        [*_advice(report.advice if details else answer.advice), *_notes(report, all_jobs)],
    ]
    if details:
        return _joined(sections, "\n\n")
    unshown = ["piece of advice"] * (answer.more_advice)
    costly = any(slowdown.kind != "side_work" for slowdown in report.slowdowns)
    if answer.findings or answer.next_step or answer.advice or costly or all_jobs:
        return _joined(_fitted(sections, _MOST_LINES - len(sections) + 1, unshown), "\n\n")
    return _joined(_fitted(sections, _MOST_WHEN_HEALTHY, []), "\n")


def part_of_a_node(report: Report, node: str, with_cause: bool) -> str:
    """Where to resume and what to do depend on the other nodes too."""
    told = headline(report).replace("the job succeeded", "the job's part here succeeded")
    lines = [f"{told}, as {plain(node)} saw it. {_THE_WHOLE}"]
    for finding in answer_of(report).findings[:1] if with_cause else ():
        lines += _entry("Cause", *_told(finding)).lines
    return "\n".join(lines)


def _fitted(sections: list[list[_Entry]], room: int, unshown: list[str]) -> list[list[_Entry]]:
    entries = [entry for section in sections for entry in section]
    left_out = _beyond(entries, room - bool(unshown))
    if any(entry.counts_as for entry in left_out):
        left_out = _beyond(entries, room - 1)
    kept = [[e for e in section if not any(e is out for out in left_out)] for section in sections]
    if kinds := Counter(filter(None, [*(entry.counts_as for entry in left_out), *unshown])):
        more = ", ".join(counted(count, kind) for kind, count in kinds.items())
        kept[-1].append(_entry("More", f"{more}, in `ft-profile report` with --details"))
    return kept


def _beyond(entries: Iterable[_Entry], room: int) -> list[_Entry]:
    left_out = []
    for entry in sorted(entries, key=lambda entry: entry.rank):
        if len(entry.lines) <= room and entry.rank < _MOST_OF_A_KIND:
            room -= len(entry.lines)
        else:
            left_out.append(entry)
    return left_out


def _joined(sections: Iterable[list[_Entry]], gap: str) -> str:
    texts = ("\n".join(line for entry in own for line in entry.lines) for own in sections)
    return gap.join(filter(None, texts))


def _answer(answer: Answer) -> Iterator[_Entry]:
    first = answer.findings[:1] if answer.silent_cause is None else []
    for finding in first:
        yield _entry("Cause", *_told(finding))
    for label, words in (
        ("Cause", answer.silent_cause),
        ("Resume", answer.resume),
        ("Next", answer.next_step),
    ):
        if words:
            yield _entry(label, words)
    for rank, finding in enumerate(answer.findings[len(first) :]):
        yield _entry("Also", *_told(finding), rank=1.5 * rank + 0.12, counts_as="cause")


def _told(finding: Finding) -> Iterator[str]:
    if finding.cause.type != "exception" and finding.error[:1].islower():
        yield f"{finding.what}: {finding.error}"
    else:
        yield from filter(None, [finding.what, finding.error])
    yield from finding.evidence[:_MOST_EVIDENCE]
    if finding.times > 1:
        cost = f", and cost {finding.lost} in all" if finding.lost.known else ""
        yield f"It happened {finding.times:,} times{cost}."


def _figures(report: Report, details: bool) -> Iterator[_Entry]:
    yield _entry("Job", ", ".join(_about_the_job(report)), rank=0.3)
    if report.goodput:
        shares = _unbroken(shares_in_words(report, details))
        yield _entry("Goodput", f"{figures.goodput_of(report)}: {shares}", rank=0.1)
    restarts = [cycle for cycle in report.cycles if is_a_restart(cycle, report.job)]
    starts = restarts if any(cycle.initialization_s for cycle in restarts) else report.cycles[:1]
    if places := largest_places(starts, 8 if details else _PLACES):
        label, took = (
            "Restarts" if starts is restarts else "Startup",
            map(figures.length_of, starts),
        )
        yield _entry(label, f"{figures.total(took)}, of which {_unbroken(places)}", rank=0.9)
    for rank, slowdown in enumerate(report.slowdowns):
        words = with_its_cost(slowdown, report.job)
        if slowdown.kind != "side_work":
            yield _entry("Slow", words, rank=rank + 0.4, counts_as="slowdown")
        elif details:
            yield _entry("Other", words)
    if details:
        by_node = Counter({node.id: node.failures_caused for node in report.nodes})
        for label, counts in (
            ("Kinds", Counter(report.job.failures_by_category)),
            ("Nodes", +by_node),
        ):
            if sum(counts.values()) > _MOST_OF_A_KIND:
                listed = (f"{plain(name)} {count:,}" for name, count in counts.most_common())
                yield _entry(label, _unbroken(listed))


def _about_the_job(report: Report) -> Iterator[str]:
    job = report.job
    yield plain(f"{job.entrypoint} ({job.id})" if job.entrypoint else job.id)
    if any(node.host for node in report.nodes) or len(report.nodes) > 1:
        yield counted(len(report.nodes), "node")
    if job.world_size:
        yield counted(job.world_size, "rank")
    ending = report.cycles[-1].cause
    if job.step is not None and (ending is None or ending.step != job.step):
        yield f"last step {job.step:,}"
    if job.step_s is not None:
        yield f"median step {duration(job.step_s)}"
    if (between := figures.time_between_failures(job)).known:
        yield f"a failure every {between}"
    if (job.device_hours_lost or 0) >= 0.1:
        yield f"{figures.device_hours_lost(job)} device-hours lost"


def _every_cycle(report: Report) -> Iterator[str]:
    heading, *rows = cycle_table(report)
    yield heading
    before = None
    for cycle, row in zip(report.cycles, rows, strict=False):
        yield row
        for line in _story(cycle, before):
            yield from _wrapped(line, " " * _INDENT)
        before = cycle.world_size
    yield from rows[len(report.cycles) :]


def _story(cycle: Cycle, world_size_before: int | None) -> Iterator[str]:
    if cause := cycle.cause:
        yield from (with_message(cause), *reasons(cause))
    found = remarks(cycle, world_size_before)
    found += [
        f"{plain(part_in_words(name))} {duration(spent)}" for name, spent in cycle.spans_s.items()
    ]
    if found:
        yield "; ".join(found)


def _advice(pieces: Iterable[Advice]) -> Iterator[_Entry]:
    for rank, advice in enumerate(pieces):
        words = f"{plain(advice.text)} {saving(advice)}"
        yield _entry("Advice", words, rank=rank + 0.4, counts_as="piece of advice")


def _notes(report: Report, all_jobs: Sequence[Report]) -> Iterator[_Entry]:
    for rank, warning in enumerate(report.warnings):
        yield _entry("Note", shorten(plain(warning), 600), rank=1.5 * rank + 0.2, counts_as="note")
    troubled = [own for own in all_jobs if own.job.failures_by_category]
    for rank, other in enumerate(own for own in troubled[::-1] if own.job.id != report.job.id):
        cause = [c.cause for c in other.cycles if c.cause and c.cause.is_failure][-1]
        words = f"{plain(other.job.id)}: {with_message(cause, 100)}"
        yield _entry("Others", words, rank=rank / 2 + 0.4, counts_as="failed job")


def _unbroken(terms: Iterable[str]) -> str:
    """No-break spaces keep a name and its figure on one line."""
    return ", ".join(term.replace(" ", "\xa0") for term in terms)


def _entry(label: str, *paragraphs: str, rank: float = 0, counts_as: str | None = None) -> _Entry:
    first, *rest = (line for words in paragraphs for line in _wrapped(words, " " * _INDENT))
    return _Entry([label + first[len(label) :], *rest], rank, counts_as)


def _wrapped(text: str, indent: str) -> list[str]:
    """A path is never broken, so that it can be copied."""
    lines = textwrap.wrap(
        text,
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [line.replace("\xa0", " ") for line in lines]
