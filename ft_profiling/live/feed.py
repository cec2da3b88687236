"""What a running agent sends: its cycles, and from group rank 0 the job's totals."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from ft_profiling.analysis.node_view import NodeCycle
from ft_profiling.exporters.outlet import WAITING_LIMIT, Outlet
from ft_profiling.exporters.telemetry import Batch, Sighting, Totals
from ft_profiling.history import NodeHistory
from ft_profiling.journal import Record
from ft_profiling.live.job_so_far import AccountUpTo, JobSoFar
from ft_profiling.live.predecessors import first_round
from ft_profiling.live.summary import group_rank
from ft_profiling.notices import describe_error
from ft_profiling.report import Cause
from ft_profiling.settings import Settings

REFRESH_S = 60.0  # Prometheus forgets a series after five minutes
_PREDECESSORS_BY_EXIT_S = 0.5
_DROPPED = "because its queue was full."


class Feed:
    """Used on the recorder's thread."""

    def __init__(self, settings: Settings, header: Record, say: Callable[[str, int], None]) -> None:
        self._say = say
        self._journal: str = header["journal"]
        owner = f"{header['node'][:40]}-{self._journal}"
        limit = sys.maxsize if header["replay"] else WAITING_LIMIT
        self._outlets = [
            Outlet(name, settings.directory, owner, lambda text: say(text, logging.WARNING), limit)
            for name in settings.export
        ]
        self._so_far = JobSoFar(settings.directory)
        self._led_restarts = 0
        self._led_startup = self._has_led = False
        self._sent_at: float | None = None
        self._awaits_predecessors = False
        self._last_call: tuple[Sequence[NodeHistory], AccountUpTo] | None = None

    def update(
        self, nodes: Sequence[NodeHistory], ended: list[NodeCycle], account: AccountUpTo
    ) -> None:
        """`ended` are the cycles that are new since the last call."""
        node, self._last_call = nodes[0], (nodes, account)
        self._count(ended, node)
        if node.attempts and node.attempts[-1].start_completed is not None:
            # Imports take the agent's time, and now it has nothing to do but wait.
            for outlet in self._listening():
                outlet.open()
        if ended or self._refresh_is_due():
            self._post(nodes, ended, account, final=False)
        if losses := self.losses():
            node.warnings[:] = [*(w for w in node.warnings if not w.endswith(_DROPPED)), *losses]

    def losses(self) -> list[str]:
        return [
            f"{outlet.dropped} cycle(s) were not sent to {outlet.name}, {_DROPPED}"
            for outlet in self._outlets
            if outlet.dropped
        ]

    def finish(self, deadline: float) -> None:
        wait_until = min(deadline - 1, time.monotonic() + _PREDECESSORS_BY_EXIT_S)
        try:
            self._so_far.predecessors.wait(wait_until)
            if self._last_call and self._has_led:
                nodes, account = self._last_call
                self._post(nodes, [], account, final=True)
        except Exception as error:  # the summary has yet to be written out
            self._say(f"The job's totals were not sent: {describe_error(error)}", logging.WARNING)
        for outlet in self._outlets:
            outlet.begin_closing()
        for outlet in self._outlets:
            outlet.finish(deadline)

    def _listening(self) -> list[Outlet]:
        return [outlet for outlet in self._outlets if outlet.listening]

    def _count(self, ended: list[NodeCycle], node: NodeHistory) -> None:
        """A restart is counted by whoever is group rank 0 after it."""
        # A launcher need not give group ranks. One of several agents has none until it has joined.
        alone = node.settings.get("max_nodes", 1) == 1
        for view in ended:
            unranked = view.group_rank is None and alone and view.node_id == node.id
            if view.group_rank == 0 or unranked:
                self._has_led = True
                self._led_restarts += view.cycle.kind == "restart"
                self._led_startup |= view.cycle.kind == "startup"

    def _refresh_is_due(self) -> bool:
        if self._sent_at is None or not self._has_led:
            return False
        now_known = self._awaits_predecessors and not self._so_far.predecessors.pending
        return now_known or time.monotonic() - self._sent_at >= REFRESH_S

    def _post(
        self,
        nodes: Sequence[NodeHistory],
        ended: list[NodeCycle],
        account: AccountUpTo,
        final: bool,
    ) -> None:
        outlets, node = self._listening(), nodes[0]
        if not outlets:
            return
        self._sent_at = time.monotonic()
        sightings = [Sighting(self._journal, _as_seen_here(view)) for view in ended]
        totals = self._totals(nodes, account, final) if self._has_led else None
        batch = Batch(node.job_id or node.launch, self._journal, node.id, sightings, totals)
        for outlet in outlets:
            outlet.post(batch)

    def _totals(self, nodes: Sequence[NodeHistory], account: AccountUpTo, final: bool) -> Totals:
        leader = next((node for node in nodes if not group_rank(node)), None)
        predecessors, goodput = self._so_far.predecessors, None
        if leader:
            predecessors.look(leader)
        self._awaits_predecessors = predecessors.pending
        if leader and not predecessors.pending and (final or self._so_far.affordable):
            goodput = self._so_far.report(leader, account).goodput
        # What was a startup for this agent may have been a restart for the job.
        came_later = predecessors.found or _joined_a_running_launch(nodes[0])
        restarts = self._led_restarts + (self._led_startup and came_later)
        return Totals(restarts, goodput.ratio if goodput else None, nodes[0].until, final)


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
