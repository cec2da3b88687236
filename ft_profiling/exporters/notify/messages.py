"""Which messages a job's news calls for, and what they say."""

import re
from typing import Literal, NamedTuple

from ft_profiling.exporters.notify.ledger import THEN_EVERY_S, Ledger
from ft_profiling.model.news import News, Setback
from ft_profiling.model.redaction import redact

_ENDINGS = {"succeeded": "succeeded", "failed": "failed", "interrupted": "was interrupted"}
# No chat service sees a mention or a tag where a space of no width follows its first sign.
_INERT = str.maketrans({"`": "'", "@": "@\u200b", "<": "<\u200b"})
_NOT_IN_A_TITLE = re.compile(r"(?:[^A-Za-z0-9._-]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9]))+")

Severity = Literal["success", "warning", "failure"]


class Message(NamedTuple):
    title: str
    body: str
    severity: Severity


def due_messages(news: News, ledger: Ledger) -> list[Message]:
    """They are entered in the ledger. Failures that it holds back are told with the next."""
    untold = [it for it in news.setbacks if it.is_failure and it.start > ledger.failures_until]
    if news.job.outcome != "running":
        due = [_end(news, ledger, untold)]
    else:
        due = [_failure(news, ledger, untold), _stall(news, ledger)]
    return list(filter(None, due))


def _failure(news: News, ledger: Ledger, untold: list[Setback]) -> Message | None:
    if not untold or not ledger.allows("failure", news.at):
        return None
    last = untold[-1]
    lines = [f"Cause: {_quoted(last.cause)}", *_step(last.step), *_others(news, ledger, untold, 1)]
    return _message(news, ledger, "failure", "had a failure", "warning", lines)


def _stall(news: News, ledger: Ledger) -> Message | None:
    stall = news.stall
    if stall is None or stall.since <= ledger.stalls_until or not ledger.allows("stall", news.at):
        return None
    ledger.stalls_until = news.at
    lines = [f"Cause: {_quoted(stall.text)}", *_step(news.job.step)]
    return _message(news, ledger, "stall", "has stalled", "warning", lines)


def _end(news: News, ledger: Ledger, untold: list[Setback]) -> Message | None:
    """A job that is requeued ends many times. A verdict that is new is always told."""
    job, action = news.job, news.job.verdict.action
    if job.outcome == "unknown" and job.step is None and job.end_cause is None:
        return None  # perhaps only the profile has ended, of an agent that we cannot hook
    if action in ledger.actions and not ledger.allows("end", news.at):
        return None
    ledger.actions = sorted({*ledger.actions, action})
    ending = job.end_cause
    lines = [f"Cause: {_quoted(news.end_cause)}"] if news.end_cause else []
    lines += _step(job.step if ending is None or ending.step is None else ending.step)
    lines += _others(news, ledger, untold, int(ending is not None and ending.is_failure))
    severity: Severity = "success" if action == "done" else "failure"
    return _message(news, ledger, "end", _ENDINGS.get(job.outcome, "ended"), severity, lines)


def _others(news: News, ledger: Ledger, untold: list[Setback], named: int) -> list[str]:
    """Of the untold failures but the last `named`. They all count as told now."""
    if untold:  # by its middle, since late records may yet move its start
        ledger.failures_until = (untold[-1].start + untold[-1].end) / 2
    others = untold[: max(0, len(untold) - named)]
    if not others:
        return []
    least = "at least " * (others[0] is news.setbacks[0] and others[0].restarts > 1)
    return [f"Earlier failures: {least}{len(others)}, the last {_quoted(others[-1].cause)}"]


def _step(step: int | None) -> list[str]:
    return [] if step is None else [f"After step: {step}"]


def _message(
    news: News, ledger: Ledger, kind: str, what: str, severity: Severity, lines: list[str]
) -> Message:
    ledger.spend(kind, news.at)
    job = news.job
    lines += [f"Verdict: {job.verdict.action}", _quoted(news.next_step), f"So far: {news.lost}"]
    if not ledger.allows(kind, news.at):
        lines.append(f"More like this are held back, to one in {THEN_EVERY_S / 60:.0f} minutes.")
    name = _NOT_IN_A_TITLE.sub(" ", redact(f"{job.name or ''} {job.id}")).strip()
    return Message(f"Job {name} {what}", "\n".join(lines), severity)


def _quoted(line: str) -> str:
    """Some services read Markdown whatever they are told, and in it a span of code stays text."""
    return f"`{redact(line).translate(_INERT)}`"
