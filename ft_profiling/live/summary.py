"""Which summary an agent logs as it ends, so that thousands do not bury the true one."""

import time

from ft_profiling.analysis.account import Account, account_for
from ft_profiling.analysis.jobs import JobHistory
from ft_profiling.history import NodeHistory
from ft_profiling.live.peers import has_peers, read_own_job
from ft_profiling.live.shelf import Shelf
from ft_profiling.reports import text

_PEERS_END_WITHIN_S = 1.3


def closing_summary(own: Account, shelf: Shelf, deadline: float) -> str:
    node = own.job.nodes[0]
    if group_rank(node) and len(own.job.nodes) == 1:
        return text.render(own.report) if _saw_a_cause(own) else text.one_line(own.report, node.id)
    whole = None
    if has_peers(node) and not shelf.failure:
        whole = shelf.thread.ask(lambda: _whole_job(node, shelf, deadline), deadline)
    return text.render((whole or own).report)


def group_rank(node: NodeHistory) -> int | None:
    ranks = (attempt.group_rank for attempt in reversed(node.attempts))
    return next((rank for rank in ranks if rank is not None), None)


def _saw_a_cause(own: Account) -> bool:
    causes = [cycle.cause for cycle in own.report.cycles if cycle.cause]
    return any(
        c.is_failure and (c.certain or (c.type == "hang" and c.rank is not None)) for c in causes
    )


def _whole_job(node: NodeHistory, shelf: Shelf, deadline: float) -> Account | None:
    wait_until = min(deadline, time.monotonic() + _PEERS_END_WITHIN_S)
    job = read_own_job(node, shelf.directory, deadline, wait_until)
    if job is None:
        return None
    unfinished = _end_with_us(job, node.outcome)
    note = f"{unfinished} node(s) had not ended yet; `ft-profile report` will have the rest."
    return account_for(job).with_warnings([note] if unfinished else [])


def _end_with_us(job: JobHistory, outcome: str | None) -> int:
    running = [node for node in job.nodes if node.alive]
    for node in running:
        node.alive, node.ended_at, node.outcome = False, node.last_seen, outcome
    return len(running)
