"""What became of each pod. One that was evicted or preempted is deleted, and only events tell."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ft_profiling.sources.kubernetes.objects import Event, Pod, seconds_of

# `removed` is by a controller that finds the pod's node tainted or gone.
FateKind = Literal["out_of_memory", "preempted", "evicted", "node_failure", "removed"]

_BY_REASON: dict[str, FateKind] = {
    "PreemptionByScheduler": "preempted",
    "Preempted": "preempted",
    "Preempting": "preempted",
    "EvictionByEvictionAPI": "evicted",
    "TerminationByKubelet": "evicted",
    "Evicted": "evicted",
    "NodeNotReady": "node_failure",
    "NodeLost": "node_failure",
    "DeletionByTaintManager": "removed",
    "TaintManagerEviction": "removed",
    "DeletionByPodGC": "removed",
}
_ASSIGNED = re.compile(r"Successfully assigned \S+ to (\S+)")


class Fate(NamedTuple):
    kind: FateKind
    at: float | None
    text: str


class Wait(NamedTuple):
    name: Literal["pod_pending", "image_pull"]
    start: float
    end: float


@dataclass
class PodLife:
    name: str
    hostname: str | None  # None if only events tell of it
    machine: str | None
    began: float | None  # nothing ran in it before
    over: float | None  # and nothing started in it after
    fates: list[Fate]
    waits: list[Wait]


def lives_of(objects: Iterable[Pod | Event]) -> list[PodLife]:
    """Of a pod that was printed several times, each state counts."""
    states: dict[str, list[Pod]] = defaultdict(list)
    events: dict[str, list[Event]] = defaultdict(list)
    for found in objects:
        if isinstance(found, Pod):
            states[found.metadata.uid or found.metadata.name].append(found)
        elif found.subject.kind == "Pod":
            events[found.subject.uid or found.subject.name].append(found)
    return [_life(states[key], events[key]) for key in sorted(states.keys() | events.keys())]


def _life(states: Sequence[Pod], events: Sequence[Event]) -> PodLife:
    pod = max(states, key=lambda state: state.spec.node_name is not None, default=None)
    name = pod.metadata.name if pod else events[0].subject.name
    created, scheduled = _created_and_scheduled(pod, events)
    fates = [fate for state in states for fate in _fates_in(state)]
    for event in events:
        # The taint manager has the same reason for an eviction that it calls off.
        if event.reason in _BY_REASON and not event.text.startswith("Cancelling"):
            fates.append(_fate(name, event.reason, event.text, event.last_at))
    pending = [Wait("pod_pending", created, scheduled)] if created and scheduled else []
    machines = [*(state.spec.node_name for state in states), *map(_machine_in, events)]
    return PodLife(
        name=name,
        hostname=_hostname(pod) if pod else None,
        machine=next(filter(None, machines), None),
        began=scheduled or created,
        over=_over(states, fates),
        fates=fates,
        waits=[wait for wait in (*pending, *_pulls(events)) if wait.end > wait.start],
    )


def _over(states: Sequence[Pod], fates: Sequence[Fate]) -> float | None:
    ends = [fate.at for fate in fates if fate.kind in ("preempted", "evicted", "removed")]
    for status in (pod.status for pod in states if pod.status.phase in ("Failed", "Succeeded")):
        ended = filter(None, (own.state.terminated for own in status.container_statuses))
        ends += sorted(filter(None, (seconds_of(own.finished_at) for own in ended)))[-1:]
    return min(filter(None, ends), default=None)


def _hostname(pod: Pod) -> str:
    own = pod.spec.node_name if pod.spec.host_network else pod.spec.hostname
    return own or pod.metadata.name


def _machine_in(event: Event) -> str | None:
    assigned = _ASSIGNED.match(event.text) if event.reason == "Scheduled" else None
    return assigned[1] if assigned else event.host


def _created_and_scheduled(
    pod: Pod | None, events: Sequence[Event]
) -> tuple[float | None, float | None]:
    def first(reason: str) -> float | None:
        times = (event.first_at for event in events if event.reason == reason)
        return min(filter(None, times), default=None)

    if pod is None:
        return first("FailedScheduling"), first("Scheduled")
    placed = (c for c in pod.status.conditions if (c.type, c.status) == ("PodScheduled", "True"))
    scheduled = next((seconds_of(condition.last_transition_time) for condition in placed), None)
    return seconds_of(pod.metadata.creation_timestamp), scheduled or first("Scheduled")


def _pulls(events: Sequence[Event]) -> Iterator[Wait]:
    pulled = {it.subject.field_path: it.first_at for it in events if _is_a_pulls_end(it)}
    for event in events:
        start, end = event.first_at, pulled.get(event.subject.field_path)
        if event.reason == "Pulling" and start and end:
            yield Wait("image_pull", start, end)


def _is_a_pulls_end(event: Event) -> bool:
    return event.reason == "Pulled" and "already present" not in event.text


def _fates_in(pod: Pod) -> Iterator[Fate]:
    name, status = pod.metadata.name, pod.status
    for container in status.container_statuses:
        for ended in (container.state.terminated, container.last_state.terminated):
            if ended and ended.reason == "OOMKilled":
                text = f"container {container.name} of pod {name} was OOMKilled"
                yield Fate("out_of_memory", seconds_of(ended.finished_at), text)
    for condition in status.conditions:
        disrupted = (condition.type, condition.status) == ("DisruptionTarget", "True")
        if disrupted and condition.reason in _BY_REASON:
            at = seconds_of(condition.last_transition_time)
            yield _fate(name, condition.reason, condition.message, at)
    if status.reason in _BY_REASON:
        yield _fate(name, status.reason, status.message, None)


def _fate(pod: str, reason: str, message: str, at: float | None) -> Fate:
    return Fate(_BY_REASON[reason], at, f"pod {pod}: {reason}: {message}".rstrip(": "))
