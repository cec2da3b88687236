"""Finds each node's pod, and adds what Kubernetes knows of it to the node's history."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.model.errors import InputError
from ft_profiling.model.events import MESSAGE_LIMIT, shorten
from ft_profiling.model.history import Failure, LauncherSpan, NodeHistory, Observation
from ft_profiling.model.quantities import duration
from ft_profiling.model.redaction import redact
from ft_profiling.model.vocabulary import Reason
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.kubernetes.objects import Event, Pod, objects_in
from ft_profiling.sources.kubernetes.pods import Fate, PodLife, lives_of
from ft_profiling.sources.reader import Collected, Reader

_JSON = re.compile(r'\s*\{\s*"(apiVersion|kind|items|type)"\s*:')
_API = re.compile(r'"apiVersion"\s*:\s*"([\w.]+/)?v1"')
_OTHER_OUTPUT = re.compile(
    r"apiVersion: (\S+/)?v1\r?\n|(NAMESPACE +)?(NAME +READY +STATUS |LAST SEEN +TYPE +REASON )"
)
_WAITS = {"image_pull": "pulling an image", "pod_pending": "waiting for a node"}
_SIZE_LIMIT = 512 << 20
_GRACE_S = 900.0  # a pod may take so long to go, and Kubernetes minutes to give a node up
_SEEN_EARLY_S = 60.0  # a node that is cut off from Kubernetes may still reach the folder


class KubernetesReader(Reader):
    def __init__(self) -> None:
        self._objects: list[Pod | Event] = []
        self._name: str | None = None

    def recognises(self, beginning: bytes) -> bool:
        text = beginning[:4096].decode("utf-8-sig", errors="replace")
        return bool((_JSON.match(text) and _API.search(text)) or _OTHER_OUTPUT.match(text))

    def read(self, file: InputFile, collected: Collected) -> None:
        content = file.stream.read(_SIZE_LIMIT + 1)
        if len(content) > _SIZE_LIMIT:
            raise InputError(f"{file.name}: kubectl's JSON may be at most {_SIZE_LIMIT >> 20} MiB")
        self._name, text = file.name, content.decode("utf-8-sig", errors="replace")
        if _OTHER_OUTPUT.match(text):
            raise InputError(f"{file.name}: ask kubectl for pods and events with -o json")
        try:
            self._objects += objects_in(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file.name}: kubectl's JSON is cut or damaged: {error}") from None

    def finish(self, collected: Collected) -> None:
        if self._name is None:
            return
        if not collected.nodes:
            raise InputError(
                f"{self._name}: give kubectl's output with the job's journals or its log"
            )
        pairs = _paired(collected.nodes, lives_of(self._objects))
        if not pairs:
            collected.warn("kubectl's output has none of these nodes' pods.")
        fates: dict[NodeHistory, list[Fate]] = defaultdict(list)
        for node, pod in pairs:
            _name_its_machine(node, pod)
            fates[node] += (fate for fate in pod.fates if _may_have_ended(node, pod, fate))
            node.spans += (LauncherSpan(*wait) for wait in pod.waits)
        for node, own in fates.items():
            _add_fate(node, own)
        _note_first_waits(collected, pairs)


def _paired(nodes: Sequence[NodeHistory], pods: list[PodLife]) -> list[tuple[NodeHistory, PodLife]]:
    """The pods that replace one another have one host name, so time tells them apart."""
    by_name: dict[str, list[PodLife]] = defaultdict(list)
    for pod in pods:
        # A Job's pod has its host name, a dash and five letters.
        for name in [pod.hostname] if pod.hostname else [pod.name, pod.name.rpartition("-")[0]]:
            by_name[name.partition(".")[0]].append(pod)
    by_own_name: dict[str, list[PodLife]] = defaultdict(list)
    for pod in pods:
        by_own_name[pod.name].append(pod)
    pairs = []
    for node in nodes:
        # Under hostNetwork a pod has its machine's host name, which need not be the node's.
        names = (name.partition(".")[0] for name in (node.pod, node.host) if name)
        named = next(filter(None, map(by_name.get, names)), [])
        if node.pod and node.pod != node.host:
            named = [pod for pod in named if pod.machine in (None, node.host)]
        # kubectl's prefix gives a pod's own name. Without launchers, a node stands for them all.
        labelled = [by_own_name[it] for it in node.labelled_pods if it in by_own_name]
        for alike in [named] if named else labelled:
            before = [pod for pod in alike if _was_there(pod, node.started_at)]
            if "date" in node.unobserved and len(alike) == 1:
                before = alike
            if before:
                pairs.append((node, max(before, key=lambda pod: pod.began or 0.0)))
    return pairs


def _was_there(pod: PodLife, at: float) -> bool:
    return (pod.began or at) - CLOCKS_DIFFER_S <= at <= (pod.over or at) + CLOCKS_DIFFER_S


def _note_first_waits(collected: Collected, pairs: list[tuple[NodeHistory, PodLife]]) -> None:
    """Those before a restart are spans of its cycle. Those before a job's start are in none."""
    by_source = {node.source: (node, pod) for node, pod in pairs}
    for job in collected.jobs():
        launch = job.launches[0]
        first = [by_source[node.source] for node in launch.nodes if node.source in by_source]
        waits = [wait for _, pod in first for wait in pod.waits if wait.start < launch.started_at]
        longest = dict(sorted((wait.name, wait.end - wait.start) for wait in waits))
        if said := [f"{duration(spent)} {_WAITS[name]}" for name, spent in longest.items()]:
            first[0][0].warn(f"Before the job began, its pods spent up to {' and '.join(said)}.")


def _name_its_machine(node: NodeHistory, pod: PodLife) -> None:
    if not node.host:
        if pod.machine and node.labelled_pods == [pod.name]:
            node.id, node.host, node.pod = pod.machine, pod.machine, pod.name
            node.unobserved.pop("host", None)
            node.unobserved.pop("placement", None)
    elif pod.machine and pod.machine != node.host:
        own_name = node.host.partition(".")[0]
        node.id = pod.machine if node.id.partition(".")[0] == own_name else node.id
        node.pod, node.host = node.pod or node.host, pod.machine


def _add_fate(node: NodeHistory, fates: list[Fate]) -> None:
    """A rank's own error stays first."""
    if node.outcome == "succeeded" or not node.attempts:
        return
    at = node.until - node.presumed_s
    # A node's failure is why its pods are removed, and a pod that is evicted may run out of time.
    order = ("node_failure", "preempted", "evicted", "out_of_memory", "removed")
    for fate in sorted(fates, key=lambda fate: order.index(fate.kind)):
        if _explains(node, fate, at):
            return


def _may_have_ended(node: NodeHistory, pod: PodLife, fate: Fate) -> bool:
    """A log's guessed date may be off. But one that merely stops may be of a pod that runs on."""
    if _befell_then(fate, node.until - node.presumed_s):
        return True
    ended_the_pod = pod.over is not None and _befell_then(fate, pod.over)
    return "date" in node.unobserved and (node.ended_at is not None or ended_the_pod)


def _befell_then(fate: Fate, at: float) -> bool:
    earliest = at - (_GRACE_S if fate.kind in ("preempted", "evicted") else _SEEN_EARLY_S)
    return fate.at is None or earliest <= fate.at <= at + _GRACE_S


def _explains(node: NodeHistory, fate: Fate, at: float) -> bool:
    """Add the fate to the node's last attempt, if it fits the way in which that ended."""
    attempt, text = node.attempts[-1], shorten(redact(fate.text), MESSAGE_LIMIT)
    silent = node.ended_at is None and (not node.alive or node.presumed_s > CLOCKS_DIFFER_S)
    signalled = [it for it in attempt.failures if it.type == "interrupted"]
    if fate.kind == "out_of_memory":
        killed = [it for it in attempt.failures if it.signal == "SIGKILL" or it.exit_code == 137]
        found = killed or [Failure("signal", at, signal="SIGKILL")] * silent
        for failure in found:
            failure.observations += (Observation(text, "out_of_memory", "kubernetes"),)
    elif fate.kind in ("node_failure", "removed") and silent and not signalled:
        found = [Failure("node_lost", at)]
        _give_reason(found, "node_failure", text)
    elif fate.kind == "node_failure":
        return False  # it came back, or there would be no later record
    else:
        stopped = silent or node.outcome == "interrupted"
        found = signalled or [Failure("interrupted", at)] * stopped
        _give_reason(found, "preempted" if fate.kind == "preempted" else "evicted", text)
    attempt.failures += tuple(it for it in found if it not in attempt.failures)
    if found and silent:
        _end(node, found[0], at)
    return bool(found)


def _give_reason(failures: list[Failure], reason: Reason, text: str) -> None:
    for failure in failures:
        failure.reason, failure.scheduler, failure.message = reason, "kubernetes", text


def _end(node: NodeHistory, failure: Failure, at: float) -> None:
    node.alive, node.presumed_s, node.last_seen = False, 0.0, at
    if failure.type != "node_lost":
        node.ended_at = at
        node.outcome = "interrupted" if failure.type == "interrupted" else "failed"
