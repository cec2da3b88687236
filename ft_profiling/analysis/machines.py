"""Which machine a node ran on, as a name that a scheduler would take."""

from collections.abc import Sequence

from ft_profiling.analysis.time.rounds import Round
from ft_profiling.model.history import NodeHistory

_LOOPBACK = ("localhost", "localhost.localdomain", "127.0.0.1", "::1")


def is_only_a_pod(node: NodeHistory) -> bool:
    """Whether its host's name is that of a pod, whose Kubernetes node is not known."""
    return node.host is not None and (node.host == node.pod or ".svc." in node.host)


def machine_of(node: NodeHistory) -> str | None:
    """None where the name means nothing outside the launch."""
    nameless = is_only_a_pod(node) or node.host in _LOOPBACK or "host" in node.unobserved
    return None if nameless else node.host


def machine_at_fault(summary: Round, nodes: Sequence[NodeHistory]) -> str | None:
    """That of the node which the round's cause names."""
    cause, host = summary.cause, summary.teardown.host
    if cause is None or cause.node is None:
        return None
    named = [node for node in nodes if node.id == cause.node and host in (None, node.host)]
    if not named and cause.reason == "node_failure":
        return cause.node  # the scheduler's own word, on a node that left no record
    machines = set(map(machine_of, named))
    return machines.pop() if len(machines) == 1 else None
