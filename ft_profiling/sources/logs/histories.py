"""From what the logs say of one launch, to the histories of its nodes."""

from collections import defaultdict
from dataclasses import replace

from ft_profiling.model.history import Failure, NodeHistory, Stall, Stop
from ft_profiling.model.vocabulary import Outcome
from ft_profiling.sources.logs import endings
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.crashes import follows_the_end
from ft_profiling.sources.logs.launches import LoggedLaunch
from ft_profiling.sources.logs.placement import place_errors
from ft_profiling.sources.logs.run import Run, merged
from ft_profiling.sources.logs.without_agents import failures_in, tasks_are_ranks

_NO_ORDER = (
    "the failure has no time, and the training in another file finished. "
    "So it may be that of an earlier try."
)


def finish(launch: LoggedLaunch, followed: bool) -> tuple[Run, list[NodeHistory]]:
    """Complete the agents' histories. Return what the runs say, and the nodes without agents."""
    agents, until = launch.agents, launch.until
    run = merged(launch.runs) if launch.runs else Run(agents[0].file)
    _name_hosts(agents, run)
    _start_earlier(agents, launch.started_at)
    run.trainings = launch.trainings
    for agent in agents:
        if agent.node.outcome is None and agent.trained_again(run.trainings):
            agent.trains()
    told = any(agent.teardown and agent.teardown.deaths for agent in agents)
    errors = run.errors if told else run.fatal_errors
    if not told and not errors and not run.ended and not any(agent.teardown for agent in agents):
        run.succeeded = _came_to_its_end(launch)
    if agents:
        errors = place_errors(agents, errors, until)
    stops = (agent.teardown.at for agent in agents if agent.teardown)
    at = min(stops, default=min(until, run.noticed_at or until))
    if run.cancel and not agents:
        at = min(at, run.cancel.at)
    ended_by_agents = told or any(agent.node.outcome for agent in agents)
    unseen = replace(run, exits=[], slurm=replace(run.slurm, exits={})) if ended_by_agents else run
    loose = failures_in(unseen, errors, at)
    for agent in agents:
        _end(agent, run, until, died=bool(loose and unseen.reports_a_death))
    if run.slurm.failed_node or (run.cancel and run.cancel.reason == "node_failure"):
        at = min([at, *(endings.lost_its_peers(agent, until) for agent in agents)])
    for earlier in launch.earlier_attempts:
        _add_words(agents[0], earlier)
    failures = [*loose, *(it for a in agents for t in a.node.attempts[-1:] for it in t.failures)]
    outcome = _outcome(agents, unseen, loose)
    endings.add_broken_link(failures, run)
    if outcome == "interrupted":
        opened = run.opened_at is not None or launch.started_at < at
        endings.time_outlived_errors(failures, launch.started_at if opened else None, run)
    loose += endings.outside_failures(run, failures, at)
    if run.cancel and not agents:
        loose.append(endings.interruption(run, max(at, min(until, run.cancel.at))))
    outcome = outcome or ("failed" if loose else None)
    others = _nodes_without_agents(launch, run, loose, at, outcome)
    unordered = outcome == "failed" and _may_precede_the_end(launch)
    for failure in (it for it in loose if it.type != "interrupted"):
        failure.doubt = _NO_ORDER if unordered else failure.doubt or run.doubt
    for node in others if unordered else ():
        node.outcome = None
    _close(launch, run, others, followed)
    return run, others


def _came_to_its_end(launch: LoggedLaunch) -> bool:
    seems = {run.seems for run in launch.runs}
    counted = any(training.logged_its_last for training in launch.trainings[-1:])
    return "cut" not in seems and (counted or "finished" in seems)


def _may_precede_the_end(launch: LoggedLaunch) -> bool:
    """Say whether its training finished, and only another file tells of a failure, but not when."""
    if launch.agents or not any(training.finished for training in launch.trainings[-1:]):
        return False
    trained = next(run for run in launch.runs if launch.trainings[-1] in run.trainings)
    failed = [run for run in launch.runs if run.ended or run.fatal_errors]
    return not any(run.sure_trainings or follows_the_end(run, trained) for run in failed)


def _name_hosts(agents: list[LoggedAgent], run: Run) -> None:
    for agent in agents:
        task = run.slurm.hosts.get(int(agent.label)) if agent.label.isdecimal() else None
        agent.node.host = agent.node.host or run.host_of_label.get(agent.label) or task
    nameless = [agent for agent in agents if not agent.node.host]
    taken = {host for agent in agents if (host := agent.node.host)}
    named = run.named_hosts - {run.slurm.failed_node}
    left = named - taken - {host.partition(".")[0] for host in taken}
    if len(nameless) == len(left) == 1 and len(named) <= len(agents):
        nameless[0].node.host = left.pop()


def _start_earlier(agents: list[LoggedAgent], started_at: float) -> None:
    """An agent whose start is not in the log has run since the first line of its run."""
    for agent in agents:
        if agent.leads and not agent.openings and agent.run.first is not None:
            agent.node.started_at = min(agent.node.started_at, agent.run.first, started_at)


def _end(agent: LoggedAgent, run: Run, until: float, died: bool) -> None:
    node, teardown = agent.node, agent.teardown
    unnoticed = teardown is not None and teardown.errors and not teardown.deaths
    if node.outcome is None and (run.succeeded or run.cancel or died or unnoticed):
        node.last_seen = max(node.last_seen, until)
        if run.succeeded:
            agent.finished(until)
        elif run.cancel and not died:
            agent.interrupted(until, None)
        else:
            node.outcome = "failed"
    if run.trainings and not any(attempt.started for attempt in node.attempts):
        agent.trains()
    agent.close_teardown()
    for failure in node.attempts[-1].failures if node.attempts else ():
        if failure.type == "interrupted":
            endings.explain(failure, run)


def _add_words(agent: LoggedAgent, run: Run) -> None:
    """Explain the exit of a worker whose output went to a file, in an attempt before the last."""
    assert run.attempt
    attempts = agent.node.attempts[run.attempt[1] :][:1]
    for error in run.fatal_errors[-1:]:
        for failure in (failure for attempt in attempts for failure in attempt.failures):
            if failure.local_rank == run.worker and not failure.message:
                failure.message, failure.traceback = error.message, error.traceback
                failure.type = error.type if failure.type == "exit" else failure.type
                failure.rank = error.rank if failure.rank is None else failure.rank


def _outcome(agents: list[LoggedAgent], run: Run, loose: list[Failure]) -> Outcome | None:
    outcomes = {agent.node.outcome for agent in agents}
    if "failed" in outcomes or run.reports_a_death:
        return "failed"
    if "interrupted" in outcomes or run.cancel:
        return "interrupted"
    return "succeeded" if run.succeeded or "succeeded" in outcomes else None


def _nodes_without_agents(
    launch: LoggedLaunch, run: Run, failures: list[Failure], at: float, outcome: Outcome | None
) -> list[NodeHistory]:
    """Return one for each host that only other lines name, and one for what is on no known host."""
    hosts = {**(run.slurm.hosts if tasks_are_ranks(run) else {}), **run.hosts}
    of_agents = {(agent.node.host or "").partition(".")[0] for agent in launch.agents}
    by_host: dict[str | None, list[Failure]] = defaultdict(list)
    if not launch.agents:
        by_host.update({host: [] for host in sorted({*hosts.values(), *run.named_hosts})})
    only = next(iter(by_host)) if len(by_host) == 1 and run.slurm.exits else None
    for failure in [] if outcome == "succeeded" else failures:
        host = hosts.get(-1 if failure.rank is None else failure.rank, only)
        by_host[None if host in of_agents else host].append(failure)
    if lost := run.slurm.failed_node:
        message = f"Slurm reported a node failure on {lost}."
        lost_at = min(at, run.cancel.at) if run.cancel else at
        failure = Failure("node_lost", lost_at, False, message=message, reason="node_failure")
        failure.scheduler = "slurm"
        by_host[lost].append(failure)
    if not by_host and not launch.agents:
        by_host[None] = []
    ranks: dict[str | None, list[int]] = defaultdict(list)
    for rank, host in hosts.items():
        ranks[host].append(rank)
    ranks[None] += run.workers
    return [
        _node(launch, run, host, found, ranks[host], at, outcome) for host, found in by_host.items()
    ]


def _node(
    launch: LoggedLaunch,
    run: Run,
    host: str | None,
    failures: list[Failure],
    ranks: list[int],
    at: float,
    outcome: Outcome | None,
) -> NodeHistory:
    node = NodeHistory("", "", launch.started_at, launch.until, host, source_kind="log")
    node.outcome = outcome or ("failed" if failures else None)
    attempt = node.begin_attempt()
    attempt.start_unseen, attempt.world_size = True, run.world_size
    attempt.failures, attempt.ranks = tuple(failures), frozenset(ranks)
    if failures and not launch.agents:
        attempt.stops = (Stop(at),)
    return node


def _close(launch: LoggedLaunch, run: Run, others: list[NodeHistory], followed: bool) -> None:
    agents = launch.agents
    nodes = [*(agent.node for agent in agents), *others]
    attempts = [node.attempts[-1] for node in nodes if node.attempts]
    failures = [failure for attempt in attempts for failure in attempt.failures]
    began = min((failure.began for failure in failures), default=launch.until)
    if run.collectives and any(failure.waited_s for failure in failures):
        states = list(run.collectives.values())
        attempts[0].stalls = (Stall(began, launch.until, False, states),)
    # A launcher that restarts its workers says nothing of it, but they go on writing.
    went_on = any(agent.output_followed or len(agent.node.attempts) > 1 for agent in agents)
    cut_short = bool(failures) and not went_on and not any(agent.logs_starts for agent in agents)
    last_heard = max(node.last_seen for node in nodes)
    for node in nodes:
        if run.opened_at is None:
            node.started_at = min(node.started_at, began)
        if not failures and not node.outcome and node.last_seen == last_heard:
            node.last_seen = max(node.last_seen, launch.until)
        # That training was taken up again shows that it had ended, and not that its node was lost.
        ended = node.outcome or cut_short or (followed and (launch.trainings or not run.slurm.job))
        node.ended_at = node.last_seen if ended else None
