"""The scheduler's word on why a launch ended. To the job itself, every reason is a SIGTERM."""

import math
from dataclasses import replace

from ft_profiling.analysis.blame.evidence import silent_attempts
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.machine import SchedulerVerdict
from ft_profiling.model.report import Cause, EvidenceItem


def with_verdict(cause: Cause | None, transition: Transition) -> Cause | None:
    """Return the cause as the verdict corrects it. A rank's own failure stays what it is."""
    verdicts = (a.node.verdict for a in transition.ended if a.node.verdict)
    verdict = min(verdicts, key=lambda verdict: verdict.at or math.inf, default=None)
    if verdict is None or transition.restarted:
        return cause
    if cause is None and not silent_attempts(transition):
        return None  # the launch was over by then
    told = EvidenceItem(source=verdict.source, text=verdict.text)
    evidence = [told, *(cause.evidence if cause else ())]
    unexplained = cause is None or (cause.rank is None and cause.type in ("unknown", "interrupted"))
    if verdict.out_of_memory:
        if cause and (cause.signal == "SIGKILL" or cause.exit_code == 137):
            return replace(cause, category="out_of_memory", message=verdict.text, evidence=evidence)
        if unexplained or (cause and cause.type == "node_lost"):
            killed = Cause(type="signal", signal="SIGKILL", node=cause.node if cause else None)
            return replace(killed, category="out_of_memory", evidence=evidence)
        return cause
    signalled = unexplained or (cause is not None and cause.signal == "SIGTERM")
    if verdict.reason == "node_failure":
        if signalled or (cause and (cause.type == "node_lost" or cause.category == "peer_lost")):
            return _failed_node(verdict, transition, evidence)
    elif signalled:
        signal = cause.signal if cause else None
        stopped = Cause(type="interrupted", certain=True, signal=signal, reason=verdict.reason)
        return replace(stopped, evidence=evidence)
    return cause


def runs_on(node: NodeHistory, host: str) -> bool:
    """Schedulers and syslog may name a host without its domain."""
    return host.partition(".")[0] in (
        node.id.partition(".")[0],
        (node.host or "").partition(".")[0],
    )


def _failed_node(
    verdict: SchedulerVerdict, transition: Transition, evidence: list[EvidenceItem]
) -> Cause:
    lost = Cause(type="node_lost", reason="node_failure", evidence=evidence)
    silent = silent_attempts(transition)
    if host := verdict.host or (verdict.replaced if len(silent) != 1 else None):
        nodes = sorted((a.node for a in transition.ended), key=lambda it: it.id != host)
        name = next((node.id for node in nodes if runs_on(node, host)), host)
        return replace(lost, node=name, certain=bool(verdict.host))
    if len(silent) == 1 or len(transition.ended) == 1:
        return replace(lost, node=(silent or transition.ended)[0].node.id, certain=bool(silent))
    return lost
