"""What only the job's leader does with other nodes' journals: at exit, and on a stall."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path

from ft_profiling.analysis.blame.hangs import open_stall
from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.timeline.jobs import JobHistory, group_jobs, meeting_place
from ft_profiling.journal.reader import LINE_LIMIT, read_header, read_journal
from ft_profiling.journal.scan import find_journals
from ft_profiling.model.history import NodeHistory, RankState
from ft_profiling.render import text
from ft_profiling.system.sidecar import Executor, result_of

_CLOCKS_DIFFER_S = 600.0
_POLL_S = 0.1
_PEERS_END_WITHIN_S = 1.3


def has_peers(node: NodeHistory) -> bool:
    """Whether other journals can belong to this node's job."""
    return bool(node.job_id or node.slurm_job or node.settings.get("max_nodes", 1) > 1)


def group_rank(node: NodeHistory) -> int | None:
    ranks = (attempt.group_rank for attempt in reversed(node.attempts))
    return next((rank for rank in ranks if rank is not None), None)


def identity_of(node: NodeHistory) -> NodeHistory:
    """A copy with just enough to find the node's job, for another thread or process."""
    return replace(node, attempts=[], spans=[], resources={}, warnings=[])


def read_stalled_ranks(own: NodeHistory, directory: Path, deadline: float) -> list[RankState]:
    """Where the other nodes' ranks stand, in the stall that they are in."""
    job = read_own_job(own, directory, deadline)
    return [
        state
        for peer in (job.launches[-1].nodes if job else [])
        if peer.alive and peer.attempts and peer.source != own.source
        if (stall := open_stall(peer.attempts[-1]))
        for state in stall.ranks
    ]


def read_own_job(
    own: NodeHistory, directory: Path, deadline: float, wait_until: float = 0.0
) -> JobHistory | None:
    """None if it cannot be read in time. Peers that still run are given until `wait_until`."""
    journals: dict[Path, list[NodeHistory]] = {}
    unread = [path for path in find_journals(directory) if _may_belong(path, own)]
    while unread:
        for path in unread:
            if time.monotonic() > deadline:
                return None
            with contextlib.suppress(OSError, ValueError):
                journals[path] = read_journal(path)
        unread = [path for path, nodes in journals.items() if _about_to_end(nodes[0], own)]
        if not unread or time.monotonic() + _POLL_S > wait_until:
            break
        time.sleep(_POLL_S)
    jobs = group_jobs(node for nodes in journals.values() for node in nodes)
    return next((job for job in jobs if any(n.source == own.source for n in job.nodes)), None)


def _about_to_end(peer: NodeHistory, own: NodeHistory) -> bool:
    if peer.agreed_launch is None:
        has_met = peer.settings.get("launcher") == "exec" and peer.settings.get("endpoint")
        return bool(peer.alive and has_met) and meeting_place(peer) == meeting_place(own)
    return peer.alive and peer.launch == own.launch


def _may_belong(path: Path, own: NodeHistory) -> bool:
    try:
        if not own.job_id and not own.slurm_job:
            return path.stat().st_mtime > own.started_at - _CLOCKS_DIFFER_S
        with path.open("rb") as file:
            header = read_header(file.readline(LINE_LIMIT), path.name)
    except (OSError, ValueError):
        return False
    return header.job_id == own.job_id if own.job_id else header.slurm_job == own.slurm_job


def own_summary(own: JobAnalysis, leads: bool) -> str:
    if leads or len(own.job.nodes) > 1 or _saw_a_cause(own):
        return text.render(own.report)
    return text.one_line(own.report, own.job.nodes[0].id)


def job_summary(
    node: NodeHistory, directory: Path, executor: Executor, deadline: float
) -> str | None:
    """None if the node has no peers, or their journals cannot be read in time."""
    if not has_peers(node):
        return None
    reading = executor.submit(_summarise_job, identity_of(node), directory, deadline)
    return result_of(reading, deadline)


def _saw_a_cause(own: JobAnalysis) -> bool:
    causes = [cycle.cause for cycle in own.report.cycles if cycle.cause]
    return any(
        c.is_failure and (c.certain or (c.type == "hang" and c.rank is not None)) for c in causes
    )


def _summarise_job(node: NodeHistory, directory: Path, deadline: float) -> str | None:
    wait_until = min(deadline, time.monotonic() + _PEERS_END_WITHIN_S)
    job = read_own_job(node, directory, deadline, wait_until)
    if job is None:
        return None
    running = [peer for peer in job.nodes if peer.alive]
    for peer in running:  # taken to end as we did
        peer.alive, peer.ended_at, peer.outcome = False, peer.last_seen, node.outcome
    note = f"{len(running)} node(s) had not ended yet; `ft-profile report` will have the rest."
    return text.render(analyse_job(job, [note] if running else []).report)
