"""What a running agent sends: its cycles, and from group rank 0 the job's totals."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ft_profiling.analysis.node_cycles import NodeCycle
from ft_profiling.exporters import LIBRARIES, OF_THE_LEADER
from ft_profiling.exporters.export_queue import WAITING_LIMIT, ExportQueue
from ft_profiling.exporters.telemetry import Batch, JournalCycle, Totals
from ft_profiling.journal.records import Header
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.quantities import counted
from ft_profiling.model.report import Cause, Cycle
from ft_profiling.recording.continuation import Continuation, ContinuationSearch
from ft_profiling.recording.election import Election
from ft_profiling.recording.job_status import JobStatus
from ft_profiling.recording.live_job import LiveJob, first_round, has_peers
from ft_profiling.settings import Settings
from ft_profiling.system.notices import debug, describe_error
from ft_profiling.system.sidecar import Executor, has_room_for_sidecar, start_sidecar

REFRESH_S = 60.0  # Prometheus forgets a series after five minutes
_PREDECESSORS_BY_EXIT_S = 0.5
_PEERS_NOTE_A_STALL_S = 2.0
_LAST_MESSAGE_S = 60.0  # at most, for which the sidecar sees to it once the agent has left


class ExportFeed:
    """Used on the recorder's thread."""

    def __init__(
        self,
        settings: Settings,
        header: Header,
        job: LiveJob,
        search: ContinuationSearch,
        election: Election,
        warn: Callable[[str], None],
    ) -> None:
        self._warn, self._job, self._search, self._election = warn, job, search, election
        self._journal = header.journal
        owner = f"{header.node[:40]}-{self._journal}"
        limit = sys.maxsize if header.replay else WAITING_LIMIT
        in_process = header.replay or not any(LIBRARIES[name] for name in settings.export)
        linger_s = _LAST_MESSAGE_S if "notify" in settings.export else 0.0
        self._executor = Executor() if in_process else start_sidecar(linger_s)
        self._queues = [
            ExportQueue((name, settings.directory, owner), self._executor, self._warn, limit)
            for name in settings.export
        ]
        self._led: Counter[str] = Counter()  # cycles, by their kind
        self._unranked: list[Cycle] = []  # they count once this node is elected
        self._failures: Counter[str] = Counter()  # by category
        self._stall_s = 0.0
        self._sends_totals = self._stall_sent = False
        self._sent_at: float | None = None
        self._news_at: float | None = None  # of what the totals that were sent do not hold
        self._losses: list[str] = []
        self._continuation: Continuation | None = None
        self._held: list[NodeCycle] = []  # until it is known whose job this is

    def update(self, nodes: Sequence[NodeHistory], ended: list[NodeCycle], stall_s: float) -> None:
        """`ended` are the cycles that are new since the last call. `stall_s` is 0 if none."""
        node = nodes[0]
        if stall_s and not self._stall_s:
            self._news_at = time.monotonic() + _PEERS_NOTE_A_STALL_S * has_peers(node)
        self._stall_s = stall_s
        self._failures.update(filter(None, (_own_failure(view, node) for view in ended)))
        self._count(ended, node)
        self._news_at = time.monotonic() if ended else self._news_at
        just_elected = self._count_unranked()
        if node.attempts and node.attempts[-1].start_completed is not None:
            # Imports take a core's time, and now the agent has nothing to do but wait.
            for queue in self._listening() if has_room_for_sidecar() else ():
                queue.open()
        if ended or self._held or just_elected or self._refresh_is_due(node):
            self._post(nodes, ended)
        if losses := self.losses():
            node.warnings[:] = [*(w for w in node.warnings if w not in self._losses), *losses]
            self._losses = losses

    def losses(self) -> list[str]:
        return [
            f"{queue.name} missed {counted(queue.dropped, 'cycle')}, because its queue was full."
            for queue in self._queues
            if queue.dropped
        ]

    def finish(self, nodes: Sequence[NodeHistory], deadline: float) -> None:
        try:
            leads = self._count_unranked() or self._leads(nodes[0]) or self._has_news()
            if leads or self._held:
                self._post(nodes, [], min(deadline - 1, time.monotonic() + _PREDECESSORS_BY_EXIT_S))
        except Exception as error:  # the summary has yet to be written out
            debug(error)
            self._warn(f"The job's totals were not sent: {describe_error(error)}")
        self.close(deadline)

    def close(self, deadline: float) -> None:
        for queue in self._queues:
            queue.begin_closing()
        for queue in self._queues:
            queue.finish(deadline)
        self._executor.close()

    def _listening(self) -> list[ExportQueue]:
        leads = self._job.leads()
        return [q for q in self._queues if q.listening and (leads or q.name not in OF_THE_LEADER)]

    def _has_news(self) -> bool:
        return any(queue.name in OF_THE_LEADER for queue in self._listening())

    def _leads(self, node: NodeHistory) -> bool:
        """A job may stall in its startup, before any cycle has been counted."""
        self._sends_totals |= bool(self._led) or (bool(self._stall_s) and node.group_rank == 0)
        return self._sends_totals

    def _count(self, ended: list[NodeCycle], node: NodeHistory) -> None:
        """A restart is counted by whoever is group rank 0 after it."""
        # A launcher need not give group ranks. One of several agents has none until it has joined.
        gives_no_ranks = node.settings.get("max_nodes", 1) == 1
        for view in ended:
            if view.group_rank == 0:
                self._led[view.cycle.kind] += 1
            elif view.group_rank is None and gives_no_ranks and view.node_id == node.id:
                self._unranked.append(view.cycle)
                self._election.stand(node)

    def _count_unranked(self) -> bool:
        """Whether there were any to count."""
        if not self._unranked or (after := self._election.leads_after) is None:
            return False
        cycles, self._unranked = self._unranked, []
        self._led.update(c.kind for c in cycles if c.started_at + c.length_s >= after)
        return True

    def _refresh_is_due(self, node: NodeHistory) -> bool:
        if self._leads(node) and bool(self._stall_s) != self._stall_sent:
            return True
        if self._sent_at is None or not self._leads(node):
            return False
        now, since = time.monotonic(), self._news_at
        now_known = since is not None and since <= now and self._job.status(since) is not None
        return now_known or now - self._sent_at >= REFRESH_S

    def _post(
        self, nodes: Sequence[NodeHistory], ended: list[NodeCycle], last_by: float | None = None
    ) -> None:
        """`last_by` is given for the last batch, which waits until then for the predecessors."""
        queues, node = self._listening(), nodes[0]
        if not queues:
            return
        self._held += ended
        self._continuation = self._continuation or self._search.result(node, last_by)
        if (known := self._continuation) is None:
            return
        self._sent_at, self._stall_sent = time.monotonic(), bool(self._stall_s)
        late = _joined_a_running_launch(node) or node.started_at > known.known_at
        views = [replace(_as_seen_here(view), job_id=known.job_id) for view in self._held]
        if known.requeue and not late:
            views = [v.after(known.requeue) if v.cycle.kind == "startup" else v for v in views]
        self._held.clear()
        cycles = [JournalCycle(self._journal, view) for view in views]
        fresh = self._fresh_status(last_by) if self._leads(node) or self._has_news() else None
        totals = self._totals(node, last_by) if self._leads(node) else None
        batch = Batch(known.job_id, self._journal, node.id, cycles, totals, dict(self._failures))
        for queue in queues:
            if queue.name not in OF_THE_LEADER:
                queue.post(batch)
            elif fresh and fresh.news and (last_by or node.ended_at is None):
                queue.post(replace(batch, cycles=(), news=fresh.news))

    def _fresh_status(self, last_by: float | None) -> JobStatus | None:
        """None while it is awaited. The batch is then sent again, once the latest news is in it."""
        if last_by:
            return self._job.final(last_by)
        now = time.monotonic()
        since = self._news_at or now - REFRESH_S / 2
        fresh = self._job.status(since) if since <= now else None
        self._news_at = None if fresh else since
        return fresh

    def _totals(self, node: NodeHistory, last_by: float | None) -> Totals:
        """Those that are known by now."""
        status = self._job.latest
        # What was a startup for this agent may have been a restart for the job.
        came_later = (status is not None and status.came_later) or _joined_a_running_launch(node)
        restarts = self._led["restart"] + (bool(self._led["startup"]) and came_later)
        totals = Totals.of(status and status.report, restarts, node.until, last_by is not None)
        in_a_row = status.failures_in_a_row if status else None
        return totals._replace(failures_in_a_row=in_a_row, stall_s=self._stall_s)


def _own_failure(view: NodeCycle, node: NodeHistory) -> str | None:
    """Return the category of a failure that this node counts, so that not all nodes count it."""
    cause = view.cycle.cause
    if cause is None or not cause.is_failure:
        return None
    if node.attempts and node.attempts[-1].node_count == 1:
        counts = True
    elif cause.type == "hang":
        counts = view.group_rank == 0
    else:
        counts = cause.certain and cause.category not in ("peer_lost", "collective_timeout")
    return (cause.category or "unknown") if counts else None


def _joined_a_running_launch(node: NodeHistory) -> bool:
    """This holds also where nodes share no folder."""
    return bool(first_round(node)) and node.launch != node.own_launch


def _as_seen_here(view: NodeCycle) -> NodeCycle:
    """A node whose ranks only lost a peer did not see the cause."""
    cause = view.cycle.cause
    if cause is None or cause.certain or cause.category != "peer_lost":
        return view
    unknown = Cause(type="unknown", message="This node's ranks lost a peer.")
    return replace(view, cycle=replace(view.cycle, cause=unknown))
