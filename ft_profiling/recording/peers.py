"""What only the job's leader does with other nodes' journals: at exit, and on a stall."""

import contextlib
import json
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ft_profiling.analysis.blame.hangs import open_stall
from ft_profiling.analysis.job import JobAnalysis, analyse_job
from ft_profiling.analysis.timeline.jobs import (
    JobHistory,
    group_jobs,
    loaded_at_first,
    meeting_place,
)
from ft_profiling.journal.reader import LINE_LIMIT, read_header, read_journal
from ft_profiling.journal.scan import find_journals
from ft_profiling.model.history import Load, NodeHistory, RankState
from ft_profiling.model.report import Report
from ft_profiling.model.splits import Lag
from ft_profiling.render import text
from ft_profiling.system.sidecar import Executor, result_of

_CLOCKS_DIFFER_S = 600.0
_SETTINGS_WITHIN_BYTES = 1 << 16
_POLL_S = 0.1
_PEERS_END_WITHIN_S = 1.3


class Summary(NamedTuple):
    text: str
    verdict: str | None  # one line, for below the launcher's own account of a failure

    @classmethod
    def of(cls, report: Report) -> "Summary":
        return cls(text.render(report), text.verdict(report))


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


def read_lags(own: NodeHistory, directory: Path, deadline: float) -> tuple[list[Lag], float]:
    """What slows the job's present steps, and the CPU time that it took to find out."""
    began = time.thread_time()
    job = read_own_job(own, directory, deadline)
    runs = analyse_job(job).runs if job else []
    present = runs and runs[-1].ended_by is None
    return runs[-1].lags if present else [], time.thread_time() - began


def read_own_job(
    own: NodeHistory,
    directory: Path,
    deadline: float,
    wait_until: float = 0.0,
    loaded: tuple[str, ...] = (),
) -> JobHistory | None:
    """None if it cannot be read in time. Peers that still run are given until `wait_until`.

    With the keys of what the node has `loaded`, the launches that saved it are found too.
    """
    journals: dict[Path, list[NodeHistory]] = {}
    unread = [
        path
        for path in find_journals(directory)
        if _may_belong(path, own) or (loaded and _has_entry_point(path, own))
    ]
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
    found = [node for nodes in journals.values() for node in nodes]
    for node in found:
        if loaded and node.source == own.source and node.attempts and not loaded_at_first(node):
            node.attempts[0].loaded = Load(loaded, False)  # that record is still on its way
    jobs = group_jobs(found)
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


def _has_entry_point(path: Path, own: NodeHistory) -> bool:
    wanted = b'"entrypoint":' + json.dumps(own.settings.get("entrypoint")).encode()
    try:
        with path.open("rb") as file:
            return wanted in file.read(_SETTINGS_WITHIN_BYTES)
    except OSError:
        return False


def own_summary(own: JobAnalysis, leads: bool) -> Summary:
    if leads or len(own.job.nodes) > 1 or _saw_a_cause(own):
        return Summary.of(own.report)
    return Summary(text.one_line(own.report, own.job.nodes[0].id), None)


def job_summary(
    node: NodeHistory, directory: Path, executor: Executor, deadline: float
) -> Summary | None:
    """None if the node has no peers, or their journals cannot be read in time."""
    own, summary = identity_of(node), None
    if has_peers(node):
        whole = executor.submit(_summarise_job, own, directory, deadline)
        summary = result_of(whole, deadline) or None
    # A chain of launches may be too long for the time that is left.
    if (loaded := loaded_at_first(node)) and node.job_id is None:
        chain = executor.submit(_summarise_job, own, directory, deadline, loaded)
        summary = result_of(chain, deadline) or summary
    return summary


def _saw_a_cause(own: JobAnalysis) -> bool:
    causes = [cycle.cause for cycle in own.report.cycles if cycle.cause]
    return any(
        c.is_failure and (c.certain or (c.type == "hang" and c.rank is not None)) for c in causes
    )


def _summarise_job(
    node: NodeHistory, directory: Path, deadline: float, loaded: tuple[str, ...] = ()
) -> Summary | None:
    wait_until = 0.0 if loaded else min(deadline, time.monotonic() + _PEERS_END_WITHIN_S)
    job = read_own_job(node, directory, deadline, wait_until, loaded)
    if job is None:
        return None
    running = [peer for peer in job.nodes if peer.alive]
    for peer in running:  # taken to end as we did
        peer.alive, peer.ended_at, peer.outcome = False, peer.last_seen, node.outcome
    note = f"{len(running)} node(s) had not ended yet; `ft-profile report` will have the rest."
    return Summary.of(analyse_job(job, [note] if running else []).report)
