"""The analysis of a job that may be ending just now, for `verdict`.

Each pod or task asks as soon as its own part is over, when its peers may still be writing.
"""

import time
from collections.abc import Sequence
from pathlib import Path

from ft_profiling.analysis.job import JobAnalysis, analyse_job, with_nodes_ended
from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.loading import analyse_chosen, narrowed
from ft_profiling.sources.registry import read_paths

PATIENCE_S = 30.0
_POLL_S = 0.25
_SILENT_S = 5.0  # ten pulses; a peer that was killed seems alive for far longer
_JUST_ENDED_S = 120.0


def load_when_settled(paths: Sequence[str], job_id: str | None, here: str) -> JobAnalysis:
    """`here` is the asker's own host name."""
    deadline, follower = time.monotonic() + PATIENCE_S, Follower()
    can_read_again = all(Path(path).is_dir() or Path(path).is_file() for path in paths)
    while True:
        asked_at = time.monotonic()
        collected = read_paths(narrowed(paths, job_id), False, None, follower)
        analysis = analyse_chosen(jobs := collected.jobs(), collected, job_id)
        if job_id is None:
            _refuse_to_guess(jobs, analysis.job)
        if not _is_ending(analysis):
            return analysis
        nodes = analysis.job.launches[-1].nodes
        writing = any(node.alive and node.presumed_s < _SILENT_S for node in nodes)
        next_answer_at = 2 * time.monotonic() - asked_at + _POLL_S
        time_is_up = next_answer_at > deadline or not can_read_again
        # For one whose own part has failed, the job is over. Others may see a slow restart.
        over = [node for node in nodes_at(analysis, here) if _is_cut_short(node)]
        if over and (time_is_up or not writing):
            return analyse_job(with_nodes_ended(analysis.job, over[-1].outcome or "failed"))
        if time_is_up:
            return analysis
        time.sleep(_POLL_S)


def _refuse_to_guess(jobs: Sequence[JobHistory], latest: JobHistory) -> None:
    """A script acts on the answer, so it must not get that of a job beside its own."""
    since = latest.launches[-1].started_at + CLOCKS_DIFFER_S
    beside = [
        job.id
        for job in jobs
        if job.id != latest.id and not job.unobserved
        if any(node.until - node.presumed_s > since for node in job.nodes)
    ]
    if beside and not latest.unobserved:
        named = ", ".join([latest.id, *beside[-5:]])
        raise InputError(f"several jobs ran here at once; name one with --job: {named}")


def nodes_at(analysis: JobAnalysis, here: str) -> list[NodeHistory]:
    return [node for node in analysis.job.launches[-1].nodes if here == (node.pod or node.host)]


def _is_ending(analysis: JobAnalysis) -> bool:
    """Whether it runs, but some of its nodes have stopped training and none has begun again."""
    last = analysis.downtimes[-1]
    if analysis.overview.job.outcome != "running":
        return False
    transition = last.transition
    attempts = transition.latest
    nodes = [attempt.node for attempt in attempts] or analysis.job.launches[-1].nodes
    return any(a.stops or a.failures for a in attempts) or not all(node.alive for node in nodes)


def _is_cut_short(node: NodeHistory) -> bool:
    """Without an agent, a host's journal goes on until the last of its tasks has ended."""
    if node.alive:
        return not node.launcher.has_agents and any(a.failures for a in node.attempts[-1:])
    return node.outcome != "succeeded" and time.time() - node.until < _JUST_ENDED_S
