"""What a job's leader does with the other nodes' journals and pulses. It runs in the sidecar."""

import contextlib
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ft_profiling.analysis.fold import JobFold
from ft_profiling.analysis.job import analyse_job, with_nodes_ended
from ft_profiling.analysis.timeline.jobs import meeting_place
from ft_profiling.journal.builder import HistoryBuilder
from ft_profiling.journal.outline import read_head
from ft_profiling.journal.pulse import read_pulse
from ft_profiling.journal.scan import find_journals
from ft_profiling.journal.stalls import ranks_in
from ft_profiling.model.history import NodeHistory, RankState
from ft_profiling.model.quantities import counted
from ft_profiling.recording.job_status import JobStatus, status_of
from ft_profiling.render.stalls import stall_text
from ft_profiling.sources.fleet.join_keys import families, read_join_keys
from ft_profiling.sources.follower import WORTH_SETTLING_BYTES, Follower
from ft_profiling.system.sidecar import result_of
from ft_profiling.system.sidecar_main import in_thread

_STALE_AFTER_S = 600.0  # by clocks that have not been compared yet
_OWN_JOURNAL_S, _POLL_S = 0.5, 0.05
_PEERS_END_WITHIN_S = 1.3
_TO_ANSWER_S = 0.7  # what a wait leaves before the deadline, to analyse the job and send it back
_NODES_WITH_KEYS = 8


class Leader(NamedTuple):
    node: NodeHistory  # without its attempts
    journal: Path
    size: int  # that the journal has once all its records so far are stored
    first_round: int | None
    loaded: tuple[str, ...]  # the keys of a checkpoint, which may join it to earlier launches
    replay: bool


class _OwnJob:
    def __init__(self) -> None:
        self.lock, self.follower = threading.Lock(), Follower(in_the_job=True)
        self.job: JobFold | None = None
        self._known: dict[Path, HistoryBuilder] = {}
        self._chain: Future[set[str]] | None = None

    def heads(self, folder: Path) -> dict[Path, HistoryBuilder]:
        heads = {}
        for path in find_journals(folder):
            with contextlib.suppress(OSError, ValueError):
                heads[path], open_ = (h, False) if (h := self._known.get(path)) else read_head(path)
                if not open_ or heads[path].primary.agreed_launch:
                    self._known[path] = heads[path]
        return heads

    def read(self, leader: Leader, deadline: float) -> JobFold:
        own, heads = leader.node, self.heads(leader.journal.parent)
        nodes = {path: head.primary for path, head in heads.items()}
        if leader.loaded and not own.job_id and not self._chain:
            self._chain = in_thread(_launches_of_the_chain, leader, nodes)
        chain = result_of(self._chain, deadline - _TO_ANSWER_S) or ()
        paths = [p for p, node in nodes.items() if node.launch in chain or _belongs(p, node, own)]
        jobs = self.follower.jobs(list(dict.fromkeys([*paths, *_other_replicas(nodes, own)])))
        return next(job for job in jobs if any(node.source == own.source for node in job.nodes))


_jobs: dict[Path, _OwnJob] = {}


def look(leader: Leader, deadline: float) -> tuple[JobStatus, float]:
    """The job so far, and the CPU time that it took to find out. Once the leader has ended, it is
    the whole job, and peers that still run are given a moment."""
    began, own = time.thread_time(), leader.node
    followed = _jobs.setdefault(leader.journal, _OwnJob())
    with followed.lock:
        _await_own_records(leader)
        wait_until = time.monotonic() + _PEERS_END_WITHIN_S * (own.ended_at is not None)
        wait_until = min(wait_until, deadline - _TO_ANSWER_S)
        while True:
            asked_at, job = time.monotonic(), followed.read(leader, deadline)
            running = [node for node in job.launches[-1].nodes if node.alive]
            again = 2 * time.monotonic() - asked_at + _POLL_S  # when another reading would end
            if not running or again > wait_until:
                break
            time.sleep(_POLL_S)
        note = f"{counted(len(running), 'node')} had not ended; `ft-profile report` has the rest."
        notes = [note] if running and own.ended_at is not None else []
        analysis = analyse_job(_as_the_leader_is(job, own), notes)
        if own.ended_at is None and followed.follower.has_settled_more and not leader.replay:
            followed.follower.save(job)
        followed.job = job
    return status_of(analysis, own, leader.first_round), time.thread_time() - began


def let_go(journal: Path) -> None:
    """What is left to read after the last summaries is worth saving only of a large job."""
    if followed := _jobs.pop(journal, None):
        with followed.lock:
            if followed.job and followed.follower.unsaved_bytes > WORTH_SETTLING_BYTES:
                followed.follower.save(followed.job)


def stall_of_the_job(leader: Leader, own: list[RankState], idle_s: float, size: int | None) -> str:
    """The pulses alone say where the other nodes' ranks stand."""
    states, node = list(own), leader.node
    heads = _jobs.setdefault(leader.journal, _OwnJob()).heads(leader.journal.parent)
    for path, head in heads.items():
        if (
            path != leader.journal
            and _is_a_peer(head.primary, node)
            and (pulse := read_pulse(path))
        ):
            stall = pulse.record and pulse.record.stall
            states += ranks_in(stall) if stall and pulse.sign_of_life(head.header)[0] else ()
    return stall_text(states, idle_s, size)


def _await_own_records(leader: Leader) -> None:
    deadline = time.monotonic() + _OWN_JOURNAL_S
    while not leader.journal.exists() or leader.journal.stat().st_size < leader.size:
        if time.monotonic() > deadline:
            raise FileNotFoundError(leader.journal)
        time.sleep(_POLL_S / 5)


def _is_a_peer(node: NodeHistory, own: NodeHistory) -> bool:
    if node.agreed_launch and own.agreed_launch:
        return node.launch == own.launch
    return meeting_place(node) == meeting_place(own)


def _belongs(path: Path, node: NodeHistory, own: NodeHistory) -> bool:
    if own.job_id or own.scheduler_job:
        return node.job_id == own.job_id if own.job_id else node.scheduler_job == own.scheduler_job
    if node.launch == own.launch or node.source == own.source:
        return True
    return _is_a_peer(node, own) and path.stat().st_mtime > own.started_at - _STALE_AFTER_S


def _other_replicas(nodes: dict[Path, NodeHistory], own: NodeHistory) -> Iterator[Path]:
    """A journal's head may not show its lighthouse yet, so the same script will do."""
    if "lighthouse" not in own.settings:
        return
    marks = {(name, own.settings.get(name)) for name in ("lighthouse", "entrypoint")}
    alike = (path for path, node in nodes.items() if marks & node.settings.items())
    since = own.started_at
    for written_at, path in sorted(((it.stat().st_mtime, it) for it in alike), reverse=True):
        if written_at > since - _STALE_AFTER_S:
            since = min(since, nodes[path].started_at)
            yield path


def _launches_of_the_chain(leader: Leader, nodes: dict[Path, NodeHistory]) -> set[str]:
    """Those that checkpoints join to ours. A few nodes of each are enough to tell."""
    own, keys = leader.node, {}
    for path, node in nodes.items():
        alike = node.settings.get("entrypoint") == own.settings.get("entrypoint")
        earlier = node.started_at < own.started_at and (node.group_rank or 0) < _NODES_WITH_KEYS
        if path == leader.journal or (alike and earlier):
            with contextlib.suppress(OSError, ValueError):
                keys[str(path)] = read_join_keys(str(path))
    keys[str(leader.journal)].seeks += leader.loaded  # their record may not be stored yet
    family = next(own for own in families(keys, lambda path: "") if str(leader.journal) in own)
    return {nodes[Path(path)].launch for path in family}


def _as_the_leader_is(job: JobFold, own: NodeHistory) -> JobFold:
    """Peers that still run are taken to end as it did. In a replay it only seems gone."""
    if own.ended_at is not None and job.launches[-1].of_replicas and own.outcome != "succeeded":
        return job  # the other groups may train on
    if own.ended_at is not None:
        return with_nodes_ended(job, own.outcome)
    unseen = [node for node in job.nodes if node.source == own.source and not node.alive]
    launches = [
        replace(launch, nodes=[n.copy(alive=True) if n in unseen else n for n in launch.nodes])
        for launch in job.launches
    ]
    return JobFold(job.id, launches, job.state) if unseen else job
