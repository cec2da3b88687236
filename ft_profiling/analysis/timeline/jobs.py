"""Which histories make a launch, and which launches make a job."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.analysis.timeline.clocks import with_aligned_clocks
from ft_profiling.analysis.timeline.presence import with_presence
from ft_profiling.analysis.timeline.resume_keys import loaded_at_first, saved_by
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.launchers import Launcher
from ft_profiling.model.vocabulary import BlindSpot


@dataclass(eq=False)
class Launch:
    """The nodes that were started together, as by one `srun torchrun`."""

    nodes: list[NodeHistory]
    by_hand: bool = False  # only a checkpoint joins it to its job, and no scheduler is in sight
    of_replicas: bool = False  # it joins the launches of one lighthouse's replica groups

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

    @property
    def entrypoint(self) -> str | None:
        return next(filter(None, (node.settings.get("entrypoint") for node in self.nodes)), None)

    @property
    def launcher(self) -> Launcher:
        return max(
            (node.launcher for node in self.nodes),
            key=lambda own: (bool(own.name), own != Launcher()),
        )

    @property
    def stepped(self) -> bool:
        return any(node.latest_step for node in self.nodes)

    @property
    def succeeded(self) -> bool:
        """By the nodes that were there for its last attempt."""
        last = max((n.attempts[-1].begun_at for n in self.nodes if n.attempts), default=0.0)
        outcomes = {node.outcome for node in self.nodes if node.until >= last}
        return "succeeded" in outcomes and outcomes.isdisjoint(("failed", "interrupted"))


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

    def goes_by(self, name: str) -> bool:
        """Our id, or Slurm's."""
        slurms = (it for node in self.nodes for it in (node.array_task, node.scheduler_job))
        return name == self.id or name in slurms


def group_jobs(nodes: Iterable[NodeHistory]) -> list[JobHistory]:
    """Return the jobs, the one launched last at the end.

    A history whose clock, name or end has to be corrected is replaced by a copy.
    """
    launches = list(_group_launches(_without_copies(nodes)))
    for launch in launches:
        if any(node.unobserved for node in launch.nodes):
            launch.nodes = sorted(with_presence(launch.nodes), key=_start_and_name)
        launch.nodes = _namesakes_told_apart(with_aligned_clocks(launch.nodes))
    jobs = _Jobs()
    for launch in _with_replicas_joined(sorted(launches, key=lambda it: (it.started_at, it.id))):
        jobs.add(launch)
    jobs.warn_of_overlaps()
    return sorted(jobs.all, key=lambda job: job.launches[-1].started_at)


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
    if endpoint is None and node.scheduler_job is not None:
        return ("scheduler", node.scheduler_job, node.requeues)
    return ("alone", node.source)


def _group_launches(nodes: list[NodeHistory]) -> Iterator[Launch]:
    agreed: dict[str, Launch] = {}
    at_place: dict[Hashable, list[Launch]] = defaultdict(list)
    until: dict[Launch, float] = {}
    for node in sorted(nodes, key=lambda node: node.agreed_launch is None):
        neighbours = at_place[meeting_place(node)]
        launch = agreed.get(node.launch)
        if launch is None and node.agreed_launch is None:
            neighbours[:] = [other for other in neighbours if until[other] >= node.started_at]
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


def _setting(launch: Launch, name: str) -> str | None:
    return next((node.settings[name] for node in launch.nodes if name in node.settings), None)


def _with_replicas_joined(launches: list[Launch]) -> Iterator[Launch]:
    """Those of one lighthouse that began while another was at work. The order is kept."""
    sets: list[list[Launch]] = []
    latest: dict[str, tuple[list[Launch], float]] = {}
    for launch in launches:
        lighthouse, name = _setting(launch, "lighthouse"), _setting(launch, "replica")
        if lighthouse is None or (name is None and launch.stepped):
            sets.append([launch])
            continue
        groups, until = latest.get(lighthouse, ([], -math.inf))
        if until < launch.started_at:
            sets.append(groups := [])
        for earlier in (it for it in groups if name and _setting(it, "replica") == name):
            _presume_no_longer(earlier, launch.started_at)
        groups.append(launch)
        ends = (n.until if n.alive and not n.presumed_s else _worked_until(n) for n in launch.nodes)
        latest[lighthouse] = groups, max(until, *ends)
    for groups in sets:
        if len(groups) == 1 or all(_setting(it, "replica") is None for it in groups):
            yield from groups
        else:
            nodes = [node.copy(agreed_launch=it.id) for it in groups for node in it.nodes]
            yield Launch(_namesakes_told_apart(nodes), of_replicas=True)


def _namesakes_told_apart(nodes: list[NodeHistory]) -> list[NodeHistory]:
    """A name that is used again later is a node that came back. Used at once, it is two nodes."""
    taken_until: dict[str, float] = {}
    renamed = {}
    for node in sorted(nodes, key=lambda node: node.started_at):
        name, number = node.id, 1
        while node.started_at < taken_until.get(name, node.started_at):
            number += 1
            name = f"{node.id}-{number}"
        taken_until[name] = node.until
        renamed[node] = node if number == 1 else node.copy(id=name)
    return [renamed[node] for node in nodes]


def _given_id(launch: Launch) -> str | None:
    return next((node.job_id for node in launch.nodes if node.job_id is not None), None)


class _Jobs:
    """Launches are added in order of their start. Each finds its job by look-ups, not a search."""

    def __init__(self) -> None:
        self.all: list[JobHistory] = []
        self._by_given_id: dict[str, list[JobHistory]] = defaultdict(list)
        self._by_scheduler_job: dict[str | None, dict[JobHistory, None]] = defaultdict(dict)
        self._by_last_launch: dict[str, JobHistory] = {}
        self._by_program: dict[Hashable, dict[JobHistory, None]] = defaultdict(dict)
        self._by_checkpoint: dict[str | None, dict[str, JobHistory]] = defaultdict(dict)

    def add(self, launch: Launch) -> None:
        given, node = _given_id(launch), launch.nodes[0]
        if given is not None:
            job = self._named(launch, given)
        elif node.continues:
            job = self._by_last_launch.pop(node.continues, None)
            both = [*job.launches[-1].nodes, *launch.nodes] if job else []
            launch.by_hand = bool(node.unobserved) and not any(it.scheduler_job for it in both)
        elif not (job := self._requeued(launch)) and (job := self._resumed(launch)):
            launch.by_hand = not any(it.scheduler_job for it in launch.nodes)
        if job:
            _presume_no_longer(job.launches[-1], launch.started_at)
            job.launches.append(launch)
        else:
            job = self._begin(launch, given)
        self._by_last_launch[launch.id] = job
        self._by_scheduler_job[node.scheduler_job][job] = None
        self._by_program[node.folder, launch.entrypoint][job] = None
        keys = (key for node in launch.nodes for key in saved_by(node))
        self._by_checkpoint[launch.entrypoint].update(dict.fromkeys(keys, job))

    def warn_of_overlaps(self) -> None:
        for given, jobs in self._by_given_id.items():
            names = ", ".join(job.id for job in jobs[:10]) + ", ..." * (len(jobs) > 10)
            for job in jobs if len(jobs) > 1 else ():
                nodes = job.launches[0].nodes
                nodes[0] = nodes[0].copy()
                nodes[0].warn(
                    f"Launches with the id {given} ran at the same time, so they are "
                    f"{len(jobs)} jobs: {names}. This report is of {job.id} alone."
                )

    def _begin(self, launch: Launch, given: str | None) -> JobHistory:
        job = JobHistory(given or launch.id, [launch])
        self.all.append(job)
        if given is not None:
            namesakes = self._by_given_id[given]
            namesakes.append(job)
            job.id += f"#{len(namesakes)}" * (len(namesakes) > 1)
        return job

    def _named(self, launch: Launch, given: str) -> JobHistory | None:
        """Of jobs that ran side by side, the one that is most like this launch."""
        saver, names = self._saver(launch), {node.id for node in launch.nodes}

        def likeness(job: JobHistory) -> tuple[bool, bool, bool, bool, float]:
            last = job.launches[-1]
            same_place = meeting_place(last.nodes[0]) == meeting_place(launch.nodes[0])
            same_node = any(node.id in names for node in last.nodes)
            return same_place, job is saver, not last.succeeded, same_node, last.until

        over = (job for job in self._by_given_id[given] if _is_over(job.launches[-1], launch))
        return max(over, key=likeness, default=None)

    def _requeued(self, launch: Launch) -> JobHistory | None:
        node = launch.nodes[0]
        if node.scheduler_job is None or not node.requeues:
            return None
        requeued = [
            (last.entrypoint == launch.entrypoint, last.started_at, job)
            for job in self._by_scheduler_job[node.scheduler_job]
            if (earlier := (last := job.launches[-1]).nodes[0]).scheduler_job == node.scheduler_job
            and earlier.requeues < node.requeues
            and earlier.job_id is None
            and not earlier.unobserved
        ]
        # A batch script may launch several programs; each continues its own.
        return max(requeued, key=lambda match: match[:2])[2] if requeued else None

    def _resumed(self, launch: Launch) -> JobHistory | None:
        """A run that succeeded is only the starting point of a job of another name."""
        if (job := self._saver(launch) or self._only_one_to_get_there(launch)) is None:
            return None
        last, name = job.launches[-1], launch.nodes[0].job_name
        chained = name is not None and name == last.nodes[0].job_name
        beside = not {it.folder for it in last.nodes}.isdisjoint(it.folder for it in launch.nodes)
        unfinished = chained or not last.succeeded
        return job if beside and unfinished and _is_over(last, launch) else None

    def _saver(self, launch: Launch) -> JobHistory | None:
        """The job that saved what it loaded. A key of the contents beats one of the path."""
        saved = self._by_checkpoint[launch.entrypoint]
        keys = {key for node in launch.nodes for key in loaded_at_first(node)}
        savers = [
            (key.startswith("f"), job.launches[-1].started_at, job)
            for key in keys
            if (job := saved.get(key))
        ]
        return max(savers, key=lambda match: match[:2])[2] if savers else None

    def _only_one_to_get_there(self, launch: Launch) -> JobHistory | None:
        """Of the unfinished jobs of its program, where only its steps show that it resumed."""
        if not (step := _resumed_unseen(launch)):
            return None
        jobs = [
            job
            for job in self._by_program[launch.nodes[0].folder, launch.entrypoint]
            if not job.launches[-1].succeeded
            and _resumed_unseen(job.launches[0]) < step <= max(map(_got_to, job.launches))
        ]
        return jobs[0] if len(jobs) == 1 else None


def _resumed_unseen(launch: Launch) -> int:
    return int(_setting(launch, "resumed_unseen") or 0)


def _got_to(launch: Launch) -> int:
    """Steps that the probe counts begin at 1, and those that a trainer numbers do not."""
    before = _resumed_unseen(launch)
    last = max((step[0] for node in launch.nodes if (step := node.latest_step)), default=0)
    return last if _is_numbered(launch) else before + last


def _is_numbered(launch: Launch) -> bool:
    return any(a.steps.numbered for node in launch.nodes for a in node.attempts if a.steps)


def _presume_no_longer(launch: Launch, replaced_at: float) -> None:
    """A silent node is taken to be alive for a while, but not once its launch is replaced."""
    for index, node in enumerate(launch.nodes):
        if node.presumed_s and (heard_at := node.last_seen - node.presumed_s) < replaced_at:
            launch.nodes[index] = node.copy(last_seen=heard_at, alive=False, presumed_s=0.0)


def _is_over(earlier: Launch, later: Launch) -> bool:
    """Whether it had stopped working when the later began. It may take long to leave after that."""
    hosts = {node.host for node in (*earlier.nodes, *later.nodes)}
    margin = CLOCKS_DIFFER_S if len(hosts) > 1 else 0.0
    return max(map(_worked_until, earlier.nodes)) <= later.started_at + margin


def _worked_until(node: NodeHistory) -> float:
    """A node that was lost seems alive for a while, so steps are the better sign."""
    last = next((attempt for attempt in reversed(node.attempts) if attempt.started), None)
    if last is None:
        return node.started_at
    ends = [*last.noticed, *filter(None, [last.finished_at, node.ended_at])]
    return min(ends) if ends else last.last_step or node.last_seen
