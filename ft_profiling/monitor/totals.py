"""The job's totals, kept fresh for workers once one of them has asked."""

import contextlib
import json
import os
import time
from pathlib import Path

from ft_profiling.model.report import Report
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.system.replacing import replacing
from ft_profiling.worker.totals import ANSWER, QUESTION, VERSION

_REFRESH_S = 0.9  # every other tick


class TotalsServer(Observer):
    """`folder` is node-local, and lasts as long as the agent."""

    def __init__(self, recording: Recording, folder: Path) -> None:
        self._recording, self._folder = recording, folder
        self._question = str(folder / QUESTION)
        self._asked_at: float | None = None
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
        if askers - self._answered or now - self._answered_at >= _REFRESH_S:
            self._asked_at = self._asked_at or time.monotonic()
        if self._asked_at and (status := self._recording.job.status(self._asked_at)):
            self._asked_at, self._answered_at, self._answered = None, now, askers
            self._answer(status.report, askers)

    def _answer(self, report: Report, askers: set[Path]) -> None:
        answer = {
            "version": VERSION,
            "restarts": report.job.restarts,
            "lost_s": report.job.lost_s,
            "goodput": report.goodput.ratio if report.goodput else None,
        }
        for folder in askers:
            with contextlib.suppress(OSError), replacing(folder / ANSWER) as file:
                file.write(json.dumps(answer).encode())
