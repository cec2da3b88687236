"""The job's totals, kept fresh for workers once one of them has asked."""

import contextlib
import json
import os
from pathlib import Path

from ft_profiling.live.job_so_far import JobSoFar
from ft_profiling.live.recorder import Recorder
from ft_profiling.report import Report
from ft_profiling.worker.totals import ANSWER, QUESTION, VERSION

_REFRESH_S = 0.9  # every other tick


def share_totals(recorder: Recorder, folder: Path) -> None:
    """On the recorder's thread. `folder` is node-local, and lasts as long as the agent."""
    recorder.tickers.append(_Answerer(recorder, folder).tick)


class _Answerer:
    def __init__(self, recorder: Recorder, folder: Path) -> None:
        self._recorder, self._folder = recorder, folder
        self._question = str(folder / QUESTION)
        self._so_far = JobSoFar(recorder.settings.directory, recorder.executor)
        self._answered_at = float("-inf")
        self._answered: set[Path] = set()

    def tick(self, now: float) -> None:
        if not os.path.exists(self._question):
            return
        # An answer lies in its attempt's folder, so the next attempt cannot take it for its own.
        askers = {path.parent for path in self._folder.glob(f"*/{QUESTION}")}
        node = self._recorder.fold.primary
        if not askers or not node.attempts or not node.attempts[-1].started:
            return
        self._so_far.predecessors.look(node)
        due = now - self._answered_at >= _REFRESH_S and self._so_far.affordable
        if (due or askers - self._answered) and not self._so_far.predecessors.pending:
            self._answered_at, self._answered = now, askers
            self._answer(self._so_far.report(node, self._recorder.account), askers)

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
