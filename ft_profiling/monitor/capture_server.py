"""Takes capture requests from the profile folder, and hands them to this node's ranks.

All but `tick` and `finish` runs on a thread of its own, which waits for the sidecar. Times are
`time.monotonic()`, which the workers share.
"""

import contextlib
import logging
import math
import time

from ft_profiling.capture.folder import CaptureFolder, Status, pending
from ft_profiling.capture.listing import refusal
from ft_profiling.monitor.rank_capture import Errand, StackErrand, Ticket, TraceErrand
from ft_profiling.monitor.worker_process import Member
from ft_profiling.monitor.workers import Crew
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.system.notices import describe_error
from ft_profiling.system.threads import Background

LOOK_EVERY_S = 2.0
_STAMPS_DIFFER_S = 1.0
_EXIT_S = 0.3


def trusted_age(stamped_s: float, at_most_s: float) -> float:
    """A request is no older than our last look, which did not find it.

    Where each node stamps files by its own clock, as on Lustre, the stamps can say otherwise.
    """
    possible = -_STAMPS_DIFFER_S < stamped_s < at_most_s + _STAMPS_DIFFER_S
    return max(0.0, stamped_s) if possible else at_most_s


class CaptureDesk(Observer):
    def __init__(self, recording: Recording, crew: Crew) -> None:
        self._recording, self._crew, self._executor = recording, crew, recording.executor
        self._thread = Background("captures", self._complain)
        self._looked_at = self._listed_at = -math.inf
        self._seen: set[str] = set()
        self._tickets: list[Ticket] = []
        self._errands: list[Errand] = []
        self._members: list[Member] = []
        self._complaint = ""

    def tick(self, now: float) -> None:
        if self._thread.idle:
            self._thread.post(self._serve)

    def finish(self, at: float) -> None:
        """What is not written in time, a reader concludes from our journal's end."""
        self._thread.post(self._close)
        self._thread.finish(time.monotonic() + (_EXIT_S if self._errands else 0.0))

    def _complain(self, error: Exception) -> None:
        text = f"A capture cannot be served: {describe_error(error)}"
        if text != self._complaint:
            self._complaint = text
            self._recording.say(text, logging.WARNING)

    def _serve(self) -> None:
        if time.monotonic() - self._looked_at >= LOOK_EVERY_S:
            self._look()
        self._hand_out()
        for errand in list(self._errands):
            if outcome := errand.outcome():
                self._errands.remove(errand)
                self._store(errand, outcome)

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        try:
            folders = self._executor.submit(pending, self._recording.settings.directory).result()
        except OSError:
            return  # the journal's writer speaks of a folder that cannot be used
        previous, self._listed_at = self._listed_at, self._looked_at
        seen, self._seen = self._seen, {folder.id for folder in folders}
        for folder in folders:
            if folder.id not in seen:
                self._read(folder, previous)
        waiting = (ticket for ticket in self._tickets if ticket.folder.id in self._seen)
        self._tickets = sorted(waiting, key=lambda ticket: ticket.request.requested_at)

    def _read(self, folder: CaptureFolder, absent_at: float) -> None:
        try:
            request = self._executor.submit(folder.request).result()
            stamped_s = self._executor.submit(folder.age).result()
            age_s = trusted_age(stamped_s, time.monotonic() - absent_at)
        except (OSError, ValueError) as error:
            self._recording.say(f"Capture: {refusal(folder, error)}.", logging.WARNING)
            return
        self._tickets.append(Ticket(folder, request, time.monotonic() + request.timeout_s - age_s))

    def _hand_out(self) -> None:
        node = self._recording.node
        members = self._crew.members
        self._members = members or self._members
        if not members and node.attempts and node.attempts[-1].finished_at is not None:
            members = self._members  # they are done, and no others will come
        for ticket in list(self._tickets):
            expired = time.monotonic() >= ticket.deadline
            if expired or (members and ticket.request.is_for(node)):
                self._tickets.remove(ticket)
                for member in [] if expired else members:
                    self._take_on(ticket, member)

    def _take_on(self, ticket: Ticket, member: Member) -> None:
        folder, request = ticket.folder, ticket.request
        asked = not request.ranks or member.rank in request.ranks
        if not asked or not self._executor.submit(folder.claim, member.rank).result():
            return
        kind = StackErrand if request.kind == "stacks" else TraceErrand
        errand = kind(ticket, member, self._executor)
        traces = (other for other in self._errands if isinstance(other, TraceErrand))
        first = next((other for other in traces if other.member is member), None)
        if first and kind is TraceErrand:
            reason = f"the trace {first.folder.id} is under way in this worker"
            self._store(errand, Status("failed", reason))
        else:
            self._store(errand, Status("in_progress", agent=self._recording.node.source))
            self._errands.append(errand)

    def _store(self, errand: Errand, status: Status) -> None:
        self._executor.submit(errand.folder.set_status, errand.member.rank, status).result()

    def _close(self) -> None:
        while self._errands:
            errand = self._errands.pop()
            with contextlib.suppress(OSError):
                self._store(errand, errand.outcome(job_ended=True) or Status("failed"))
