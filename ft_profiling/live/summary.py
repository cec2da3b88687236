"""Which summary an agent logs as it ends, so that thousands do not bury the true one."""

import time
from pathlib import Path

from ft_profiling.analysis.account import Account, account_for
from ft_profiling.analysis.jobs import JobHistory
from ft_profiling.history import NodeHistory
from ft_profiling.live.peers import has_peers, identity_of, read_own_job
from ft_profiling.reports import text
from ft_profiling.system.sidecar import Executor, result_of
from ft_profiling.vocabulary import Outcome

_PEERS_END_WITHIN_S = 1.3


def own_summary(own: Account, leads: bool) -> str:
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


def _saw_a_cause(own: Account) -> bool:
    causes = [cycle.cause for cycle in own.report.cycles if cycle.cause]
    return any(
        c.is_failure and (c.certain or (c.type == "hang" and c.rank is not None)) for c in causes
    )


def _summarise_job(node: NodeHistory, directory: Path, deadline: float) -> str | None:
    wait_until = min(deadline, time.monotonic() + _PEERS_END_WITHIN_S)
    job = read_own_job(node, directory, deadline, wait_until)
    if job is None:
        return None
    unfinished = _end_with_us(job, node.outcome)
    note = f"{unfinished} node(s) had not ended yet; `ft-profile report` will have the rest."
    return text.render(account_for(job, [note] if unfinished else []).report)


def _end_with_us(job: JobHistory, outcome: Outcome | None) -> int:
    running = [node for node in job.nodes if node.alive]
    for node in running:
        node.alive, node.ended_at, node.outcome = False, node.last_seen, outcome
    return len(running)
