"""Picks one of a job's profilers to act as group rank 0 would, where none was given a rank.

Whoever creates the file KEY-N.leader leads, until its journal stops and another creates the next.
"""

import hashlib
import math
import time
from concurrent.futures import Future
from pathlib import Path

from ft_profiling.analysis.timeline.jobs import meeting_place
from ft_profiling.journal.pulse import SILENCE_LIMIT_S, read_pulse
from ft_profiling.journal.reader import read_journal
from ft_profiling.model.history import NodeHistory
from ft_profiling.recording.live_job import has_peers
from ft_profiling.system.sidecar import Executor, NoResult, result_of


class Election:
    """Used on the recorder's thread."""

    def __init__(self, journal: Path, executor: Executor, replay: bool) -> None:
        self._journal, self._executor, self._replay = journal, executor, replay
        self._claim: Future[float | None] | None = None
        self._next_claim: tuple[str, float] | None = None  # its key and its time
        self._answered = False
        self._leads_after: float | None = None

    @property
    def leads_after(self) -> float | None:
        """The time from which this node leads. None while it does not."""
        self._advance()
        return self._leads_after

    def stand(self, node: NodeHistory) -> None:
        """A claim that is still under way is about an earlier time, so this one follows it."""
        if not has_peers(node):
            self._leads_after = -math.inf
            return
        key = hashlib.sha256(ascii(meeting_place(node)).encode()).hexdigest()[:16]
        # Replayed nodes do not keep pace with each other, so one that lags may only seem gone.
        since = node.attempts[-1].begun_at if node.attempts and not self._replay else None
        self._next_claim = key, since or node.started_at
        self._advance()

    def conclude(self, node: NodeHistory, deadline: float) -> None:
        """A node that could never ask the folder takes itself to be alone."""
        self.stand(node)
        while self._claim and result_of(self._claim, deadline) is not NoResult.NOT_YET:
            self._advance()
        if self._leads_after is None and not self._answered:
            self._leads_after = -math.inf

    def _advance(self) -> None:
        if self._claim and self._claim.done():
            claim, self._claim = self._claim, None
            if not claim.exception():
                self._answered, self._leads_after = True, claim.result()
        if self._next_claim and not self._claim and self._leads_after is None:
            self._claim = self._executor.submit(_claim, self._journal, *self._next_claim)
            self._next_claim = None


def _claim(journal: Path, key: str, since: float) -> float | None:
    """None if the present leader still ran at `since`. Otherwise, when the last one stopped."""
    journal.parent.mkdir(parents=True, exist_ok=True)
    term = 0
    while (claim := journal.with_name(f"{key}-{term}.leader")).exists():
        term += 1
    vacant_from = -math.inf
    if term:
        vacant_from = _held_until(journal.with_name(f"{key}-{term - 1}.leader"), since)
    if vacant_from > since:
        return None
    try:
        with claim.open("x") as file:
            file.write(journal.name)
    except FileExistsError:
        return None
    return vacant_from


def _held_until(claim: Path, since: float) -> float:
    """Infinite if it is still held, or was at `since`."""
    journal = claim.with_name(Path(claim.read_text(errors="replace")).name or claim.name)
    pulse = read_pulse(journal)  # it spares every node the leader's whole journal
    if pulse and pulse.record and pulse.record.t > since:
        return math.inf
    try:
        leader = read_journal(journal)[0]
    except (FileNotFoundError, ValueError):
        claimed_at = claim.stat().st_mtime
        return math.inf if time.time() - claimed_at < SILENCE_LIMIT_S else claimed_at
    return math.inf if leader.alive else leader.until
