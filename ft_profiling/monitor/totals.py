"""The job's totals, kept fresh for workers once one of them has asked."""

import contextlib
import json
import os
from pathlib import Path

from ft_profiling.model.report import Report
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.worker.totals import ANSWER, QUESTION, VERSION

_REFRESH_S = 0.9  # every other tick


class TotalsServer(Observer):
    """`folder` is node-local, and lasts as long as the agent."""

    def __init__(self, recording: Recording, folder: Path) -> None:
        self._recording, self._folder = recording, folder
        self._question = str(folder / QUESTION)
        self._answered_at = float("-inf")
        self._answered: set[Path] = set()

    def tick(self, now: float) -> None:
        if not os.path.exists(self._question):
            return
        # An answer lies in its attempt's folder, so the next attempt cannot take it for its own.
        askers = {path.parent for path in self._folder.glob(f"*/{QUESTION}")}
        node = self._recording.node
        if not askers or not node.attempts or not node.attempts[-1].started:
            return
        new = bool(askers - self._answered)
        due = new or now - self._answered_at >= _REFRESH_S
        if due and (report := self._recording.job.report(node, fresh=new)):
            self._answered_at, self._answered = now, askers
            self._answer(report, askers)

    def _answer(self, report: Report, askers: set[Path]) -> None:
        answer = {
            "version": VERSION,
            "restarts": report.job.restarts,
            "lost_s": report.job.lost_s,
            "goodput": report.goodput.ratio if report.goodput else None,
        }
        for folder in askers:
            draft = folder / f"{ANSWER}.draft"
            with contextlib.suppress(OSError):
                draft.write_text(json.dumps(answer))
                draft.replace(folder / ANSWER)
