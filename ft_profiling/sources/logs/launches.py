"""Which of the agents and runs that were found in logs make one launch."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.run import Run
from ft_profiling.sources.logs.steps import trainings_in
from ft_profiling.sources.logs.training import LoggedTraining
from ft_profiling.sources.logs.untimed import time_by_its_other_files

_STARTS_APART_S = 60.0
_COLLECTIVE_TIMEOUT_S = 1800.0
_SHORTEST_REQUEUE_S = 10.0
_SEARCHED = 8  # launches that a worker's file may belong to, the latest first


@dataclass(eq=False)
class LoggedLaunch:
    agents: list[LoggedAgent] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # the first is that of the launcher, if any
    earlier_attempts: list[Run] = field(default_factory=list)  # of its one agent's --log-dir
    follows: "LoggedLaunch | None" = None
    name: str = ""
    trainings: list[LoggedTraining] = field(default_factory=list)

    @property
    def started_at(self) -> float:
        starts = [agent.node.started_at for agent in self.agents]
        starts += (run.first or 0.0 for run in self.runs if starts and run.trainings)
        return min(starts or [run.first or 0.0 for run in self.runs])

    @property
    def until(self) -> float:
        ends = (agent.node.last_seen for agent in self.agents)
        return max([*ends, *(run.last or 0.0 for run in self.runs)])

    @property
    def all_runs(self) -> list[Run]:
        """With those that it shares with a later launch."""
        return self.runs or [self.agents[0].run]


def group(
    agents: Sequence[LoggedAgent], runs: Sequence[Run], twins: Mapping[str, str]
) -> list[LoggedLaunch]:
    """Return the launches in order. `runs` are those without agents, and `twins` as in twins.py."""
    distinct = {_identity(agent): agent for agent in agents}.values()
    launches = _group_agents(sorted(distinct, key=lambda agent: agent.node.started_at))
    # What a run says of its end is about its last launch.
    for run, launch in {agent.run: it for it in launches for agent in it.agents}.items():
        launch.runs.append(run)
    paired = {*twins, *twins.values()}
    of_workers = dict.fromkeys(
        run
        for run in runs
        if run.is_a_workers and (run.worker is not None or run.file not in paired)
    )
    launches += [LoggedLaunch(runs=_with_its_end(run)) for run in runs if run not in of_workers]
    launches.sort(key=lambda launch: launch.started_at)
    launches = _join_outputs(launches, twins)
    _add_workers_files(launches, list(of_workers))
    for launch in launches:
        time_by_its_other_files(launch.runs, launch.agents)
        launch.trainings = trainings_in(launch.runs)
    launches = [it for it in _join_attempts(launches) if it.agents or _has_a_story(it)]
    launches.sort(key=_order)
    _link(launches)
    return [it for it in launches if it.agents or it.follows or _is_eventful(it)]


def _with_its_end(run: Run) -> list[Run]:
    return sorted([run, *run.beside], key=lambda it: (it.opened_at is None, not it.ended))


def _is_eventful(launch: LoggedLaunch) -> bool:
    return bool(launch.trainings) or any(run.eventful for run in launch.runs)


def _join_outputs(launches: list[LoggedLaunch], twins: Mapping[str, str]) -> list[LoggedLaunch]:
    """Join what a job wrote to stdout with what it wrote to stderr, launch by launch."""
    by_file: dict[str, list[LoggedLaunch]] = defaultdict(list)
    for launch in launches:
        for file in {run.file for run in launch.runs}:
            by_file[file].append(launch)
    joined: set[LoggedLaunch] = set()
    for out, err in twins.items():
        if any(run.beside for launch in by_file[out] for run in launch.runs):
            continue  # they are joined already
        for pair in _at_one_time(by_file[out], by_file[err]):
            lead, other = sorted(pair, key=_tells_of_its_launcher, reverse=True)
            if lead is not other and not other.agents and joined.isdisjoint(pair):
                lead.runs += other.runs
                joined.add(other)
    return [launch for launch in launches if launch not in joined]


def _tells_of_its_launcher(launch: LoggedLaunch) -> tuple[bool, bool, bool]:
    return bool(launch.agents), launch.runs[0].opened_at is not None, launch.runs[0].ended


def _at_one_time(
    outs: list[LoggedLaunch], errs: list[LoggedLaunch]
) -> Iterator[tuple[LoggedLaunch, LoggedLaunch]]:
    """Pair by order, the last first, unless their numbers differ and there are times to go by."""
    if len(outs) == len(errs) or not errs or not all(it.runs[0].dated for it in (*outs, *errs)):
        yield from zip(reversed(outs), reversed(errs), strict=False)
        return
    ends = [err.until for err in errs]
    for out in outs:
        index = bisect_left(ends, out.until - _STARTS_APART_S)
        if index < len(errs):
            yield out, errs[index]
        elif not (errs[-1].runs[0].over or errs[-1].runs[0].fatal_errors):
            yield out, errs[-1]


def _order(launch: LoggedLaunch) -> tuple[float, int]:
    attempt = launch.all_runs[0].attempt
    return launch.started_at, attempt[1] if attempt else 0


def _has_a_story(launch: LoggedLaunch) -> bool:
    return _is_eventful(launch) or any(run.attempt or run.number for run in launch.runs)


def _identity(agent: LoggedAgent) -> Hashable:
    """Return a key that is equal for the same log given twice."""
    node = agent.node
    ranks = tuple(attempt.group_rank for attempt in node.attempts)
    deaths = tuple(agent.teardown.deaths) if agent.teardown else ()
    return agent.label, agent.pid, node.host, node.started_at, node.last_seen, ranks, deaths


@dataclass
class _OpenLaunch:
    launch: LoggedLaunch = field(default_factory=LoggedLaunch)
    last_seen: float = float("-inf")
    ended: bool = True
    outputs: set[tuple[str, str]] = field(default_factory=set)
    runs: dict[str, Run] = field(default_factory=dict)  # the latest of each file
    first_ranks: set[int] = field(default_factory=set)
    slurm_job: str | None = None

    def add(self, agent: LoggedAgent) -> None:
        self.launch.agents.append(agent)
        self.last_seen = max(self.last_seen, agent.node.last_seen)
        self.ended = self.ended and agent.node.outcome is not None
        self.outputs.add((agent.file, agent.label))
        self.runs[agent.file] = agent.run
        self.slurm_job = self.slurm_job or agent.run.slurm.job
        if agent.first_rank is not None and not agent.logs_starts:
            self.first_ranks.add(agent.first_rank)

    def takes(self, agent: LoggedAgent) -> bool:
        jobs = {self.slurm_job, agent.run.slurm.job} - {None}
        if agent.first_rank in self.first_ranks or len(jobs) > 1:
            return False
        gap, before = agent.node.started_at - self.last_seen, self.runs.get(agent.file)
        if gap < 0 or before is agent.run:
            return True
        if before and (before.cancel or before.slurm.step_ended or before.restarted):
            return False
        if before and before.sure_trainings and agent.run.sure_trainings:
            return False
        elsewhere = (agent.file, agent.label) not in self.outputs
        has_peers = agent.first_rank or any(agent.run.slurm.hosts)
        if agent.openings:
            return not self.ended and gap < _STARTS_APART_S and bool(elsewhere or has_peers)
        # Its first line is about a failure, which may be the echo of one elsewhere.
        if elsewhere or has_peers:
            return not self.ended or gap < _COLLECTIVE_TIMEOUT_S
        return False


def _group_agents(agents: list[LoggedAgent]) -> list[LoggedLaunch]:
    launches = []
    latest: dict[Hashable, _OpenLaunch] = {}
    for agent in agents:
        settings = agent.node.settings
        alone = settings.get("max_nodes") == 1 or settings.get("endpoint", "").endswith(":0")
        # Nodes may spell the store's host in different ways.
        port = settings.get("endpoint", "").rpartition(":")[2]
        place = agent if alone else (port, settings.get("run_id"))
        current = latest.get(place)
        if current is None or not current.takes(agent):
            current = latest[place] = _OpenLaunch()
            launches.append(current.launch)
        current.add(agent)
    return launches


def _add_workers_files(launches: list[LoggedLaunch], runs: list[Run]) -> None:
    """Join the files that hold the output of some workers only, with each other or a launcher's."""
    ranks: dict[LoggedLaunch, set[int]] = defaultdict(set)
    by_attempt: dict[tuple[str, int], LoggedLaunch] = {}
    last_attempts = dict(sorted(run.attempt for run in runs if run.attempt))
    for run in sorted(runs, key=lambda run: run.first or 0.0):
        launch = by_attempt.get(run.attempt) if run.attempt else None
        if launch is None and (not run.attempt or last_attempts[run.attempt[0]] == run.attempt[1]):
            fitting = (it for it in launches[: -_SEARCHED - 1 : -1] if _fits(run, it, ranks[it]))
            launch = next(fitting, None)
        if launch is None:
            launches.append(launch := LoggedLaunch())
        launch.runs.append(run)
        ranks[launch] |= run.failed_ranks
        if run.attempt:
            by_attempt[run.attempt] = launch


def _join_attempts(launches: list[LoggedLaunch]) -> Iterator[LoggedLaunch]:
    """Where its launcher's log is there too, that tells of a --log-dir's earlier attempts."""
    told = {
        run.attempt[0]: launch
        for launch in launches
        for run in launch.runs
        if run.attempt and len(launch.agents) == 1
        if len(launch.agents[0].node.attempts) >= run.attempt[1]
    }
    for launch in launches:
        attempt = None if launch.agents else launch.runs[0].attempt
        if attempt and attempt[0] in told:
            told[attempt[0]].earlier_attempts += launch.runs
        else:
            yield launch


def _fits(run: Run, launch: LoggedLaunch, failed: set[int]) -> bool:
    first = launch.all_runs[0]
    if len({run.slurm.job, first.slurm.job} - {None}) > 1 or first.file == run.file:
        return False
    if first.is_a_workers and (run.attempt or first.attempt or run.failed_ranks & failed):
        return False
    has_errors = first.errors or any(a.teardown and a.teardown.errors for a in launch.agents)
    if run.worker is None and not first.is_a_workers and has_errors:
        return False
    if run.dated and first.dated:
        gap = max((run.first or 0.0) - launch.until, launch.started_at - (run.last or 0.0))
    else:
        gap = abs(run.written_at - first.written_at)
    return gap < 2 * _COLLECTIVE_TIMEOUT_S


def _link(launches: list[LoggedLaunch]) -> None:
    """Find the launch that each took over from, as after a requeue."""
    latest: dict[Hashable, LoggedLaunch] = {}
    for launch in launches:
        keys = list(_series(launch))
        earlier = next((latest[key] for key in keys if key in latest), None)
        if earlier and earlier.runs and launch.runs and _follows(launch.runs[0], earlier):
            launch.follows = earlier
        latest.update(dict.fromkeys(keys, launch))


def _series(launch: LoggedLaunch) -> Iterator[Hashable]:
    for run in launch.all_runs:
        yield from (("job", run.slurm.job),) if run.slurm.job else ()
        yield ("folder", run.attempt[0]) if run.attempt else ("file", run.file)


def _follows(run: Run, earlier: LoggedLaunch) -> bool:
    before = next((it for it in earlier.runs if it.slurm.job), earlier.runs[0])
    old, new = before.slurm, run.slurm
    if run.attempt or before.attempt:
        return bool(run.attempt and before.attempt)
    if old.job and new.job and old.job != new.job:
        return False
    if before.restarted or (new.job and old.job_ended):
        return True
    if old.step is not None and new.step is not None:
        return new.step <= old.step  # steps are numbered afresh after a requeue
    # A batch script that requeues itself and ends leaves no line about it.
    waited = (run.first or 0.0) - earlier.until >= _SHORTEST_REQUEUE_S
    if old.step_ended and waited and not (run.has_agents or run.eventful):
        run.notes["requeue"] = (
            f"Workers started again after step {old.job}.{old.step} had ended. "
            "That was taken as a requeue; sacct -D shows whether it was."
        )
        return True
    return False
