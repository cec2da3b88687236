"""Which histories make a launch, and which launches make a job."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from ft_profiling.analysis.timeline.clocks import align_clocks
from ft_profiling.analysis.timeline.presence import infer_presence
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.vocabulary import BlindSpot


@dataclass(eq=False)
class Launch:
    """The nodes that were started together, as by one `srun torchrun`."""

    nodes: list[NodeHistory]

    @property
    def id(self) -> str:
        agreed = [node for node in self.nodes if node.agreed_launch]
        return min(agreed or self.nodes, key=lambda node: (node.started_at, node.source)).launch

    @property
    def started_at(self) -> float:
        return min(node.started_at for node in self.nodes)

    @property
    def start_seen(self) -> bool:
        """False if the first that its source shows of it is its failure."""
        if any("launcher_start" not in node.unobserved for node in self.nodes):
            return True
        attempts = [attempt for node in self.nodes for attempt in node.attempts]
        trouble = [at for a in attempts for at in (*a.noticed, *(it.began for it in a.failures))]
        return self.started_at < min(trouble, default=float("inf"))

    @property
    def until(self) -> float:
        return max(node.until for node in self.nodes)


@dataclass(eq=False)
class JobHistory:
    """A launch and those that continued it, as after a requeue."""

    id: str
    launches: list[Launch]

    @property
    def nodes(self) -> list[NodeHistory]:
        return [node for launch in self.launches for node in launch.nodes]

    @property
    def unobserved(self) -> dict[BlindSpot, str | None]:
        """What the source of any of its nodes cannot show."""
        spots = (item for node in self.nodes for item in node.unobserved.items())
        return dict(sorted(spots, key=lambda item: item[1] is not None))


def group_jobs(nodes: Iterable[NodeHistory]) -> list[JobHistory]:
    """Return the jobs, the one launched last at the end.

    Changes the histories in place: their clocks, their names, and how long each node was there.
    """
    launches = list(_group_launches(_without_copies(nodes)))
    for launch in launches:
        if any(node.unobserved for node in launch.nodes):
            infer_presence(launch.nodes)
            launch.nodes.sort(key=_start_and_name)
        align_clocks(launch.nodes)
        _tell_namesakes_apart(launch)
    jobs: list[JobHistory] = []
    for launch in sorted(launches, key=lambda launch: (launch.started_at, launch.id)):
        if job := _job_continued_by(launch, jobs):
            job.launches.append(launch)
        else:
            jobs.append(JobHistory(_given_id(launch) or launch.id, [launch]))
    return sorted(jobs, key=lambda job: job.launches[-1].started_at)


def _without_copies(nodes: Iterable[NodeHistory]) -> list[NodeHistory]:
    longest: dict[tuple[str, str], NodeHistory] = {}
    for node in nodes:
        known = longest.get((node.source, node.id), node)
        longest[node.source, node.id] = max(known, node, key=_completeness)
    return sorted(longest.values(), key=_start_and_name)


def _completeness(node: NodeHistory) -> tuple[bool, float]:
    return node.ended_at is not None, node.last_seen


def _start_and_name(node: NodeHistory) -> tuple[float, str, str]:
    return node.started_at, node.id, node.source


def meeting_place(node: NodeHistory) -> Hashable:
    """Return a key that is equal for nodes that would be one launch if they ran at once."""
    endpoint = node.settings.get("endpoint")
    if endpoint and not endpoint.endswith(":0"):
        return ("endpoint", endpoint, node.settings.get("run_id"), node.job_id)
    if endpoint is None and node.job_id is not None:
        return ("job", node.job_id)
    if endpoint is None and node.slurm_job is not None:
        return ("slurm", node.slurm_job, node.slurm_restarts)
    return ("alone", node.source)


def _group_launches(nodes: list[NodeHistory]) -> Iterator[Launch]:
    agreed: dict[str, Launch] = {}
    at_place: dict[Hashable, list[Launch]] = defaultdict(list)
    until: dict[Launch, float] = {}
    for node in sorted(nodes, key=lambda node: node.agreed_launch is None):
        neighbours = at_place[meeting_place(node)]
        launch = agreed.get(node.launch)
        if launch is None and node.agreed_launch is None:
            launch = next((other for other in neighbours if _overlap(node, other, until)), None)
        if launch is None:
            launch = Launch([])
            neighbours.append(launch)
        agreed[node.launch] = launch
        launch.nodes.append(node)
        until[launch] = max(until.get(launch, node.until), node.until)
    yield from until


def _overlap(node: NodeHistory, launch: Launch, until: dict[Launch, float]) -> bool:
    first = launch.nodes[0]
    if node.started_at == first.started_at:
        return True
    return node.started_at < until[launch] and first.started_at < node.until


def _tell_namesakes_apart(launch: Launch) -> None:
    """A name that is used again later is a node that came back. Used at once, it is two nodes."""
    taken_until: dict[str, float] = {}
    for node in sorted(launch.nodes, key=lambda node: node.started_at):
        name, number = node.id, 1
        while node.started_at < taken_until.get(node.id, node.started_at):
            number += 1
            node.id = f"{name}-{number}"
        taken_until[node.id] = node.until
        for used in node.resources.values() if number > 1 else ():
            used.node = node.id


def _given_id(launch: Launch) -> str | None:
    return next((node.job_id for node in launch.nodes if node.job_id is not None), None)


def _job_continued_by(launch: Launch, jobs: list[JobHistory]) -> JobHistory | None:
    if (given := _given_id(launch)) is not None:
        return next((job for job in jobs if job.id == given), None)
    node = launch.nodes[0]
    if node.continues:
        return next((job for job in reversed(jobs) if job.launches[-1].id == node.continues), None)
    if node.slurm_job is None:
        return None
    requeued = [
        (earlier.settings.get("entrypoint") == node.settings.get("entrypoint"), earlier, job)
        for job in jobs
        if (earlier := job.launches[-1].nodes[0]).slurm_job == node.slurm_job
        and earlier.slurm_restarts < node.slurm_restarts
        and earlier.job_id is None
    ]
    # A batch script may launch several programs; each continues its own.
    best = max(requeued, key=lambda match: (match[0], match[1].started_at), default=None)
    return best[2] if best else None
