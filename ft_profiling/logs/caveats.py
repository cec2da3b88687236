"""Takes out of a report what is true only of journals, and says what a log cannot show."""

from collections.abc import Iterator
from dataclasses import replace

from ft_profiling.analysis.account import Account
from ft_profiling.analysis.caveats import some_of
from ft_profiling.analysis.cycles import Downtime
from ft_profiling.analysis.nodes import describe_nodes
from ft_profiling.logs.blame import LoggedFailure
from ft_profiling.logs.launches import LoggedLaunch
from ft_profiling.report import Advice, Cycle

_OF_JOURNALS = ("No end record from", "No attempt reached a step", "Slow, not lost")


def amend(account: Account, launch: LoggedLaunch) -> Account:
    report = account.report
    cycles = [
        _cycle(c, downtime, launch)
        for c, downtime in zip(report.cycles, account.downtimes, strict=True)
    ]
    lost = {c.cause.node for c in cycles if c.cause and c.cause.type == "node_lost"}
    nodes = [
        replace(node, state="unknown") if node.state == "lost" and node.id not in lost else node
        for node in describe_nodes(account.job.nodes, cycles)
    ]
    kept = [
        text.replace("journals", "logs")
        for text in report.warnings
        if not text.startswith(_OF_JOURNALS) and " is missing in cycle " not in text
    ]
    warnings = [*_unseen(account, launch), *_doubts(account, launch), *kept]
    advice = [item for item in report.advice if _holds(item, cycles)]
    report = replace(report, cycles=cycles, nodes=nodes, warnings=warnings, advice=advice)
    return replace(account, report=report)


def _cycle(cycle: Cycle, downtime: Downtime, launch: LoggedLaunch) -> Cycle:
    # A phase of no length lies between two moments that one line stood for.
    phases = {name: spent or None for name, spent in cycle.phases_s.items()}
    if phases["rendezvous"] is not None:
        phases["other"] = cycle.phases_s["other"]
    cause, failure = cycle.cause, _failure(downtime)
    if cause and failure and failure.doubtful:
        cause = replace(cause, certain=False)
    elif cause and cause.type == "node_lost":
        cause = replace(cause, message="Its log stops, and it missed the next rendezvous.")
    number = None if launch.counted_rounds else cycle.round
    return replace(cycle, total_s=cycle.total_s or None, phases_s=phases, cause=cause, round=number)


def _failure(downtime: Downtime) -> LoggedFailure | None:
    failure = downtime.diagnosis.failure if downtime.diagnosis else None
    return failure if isinstance(failure, LoggedFailure) else None


def _holds(advice: Advice, cycles: list[Cycle]) -> bool:
    """A log has no steps, so failures that are days apart look like ones in the same place."""
    if advice.id != "repeated_failure":
        return True
    before, last = cycles[-2:]
    return last.kind == "final" and last.started_at - before.started_at - before.length_s < 600


def _unseen(account: Account, launch: LoggedLaunch) -> Iterator[str]:
    yield (
        "A log shows no steps, and a failure only once it was noticed. So goodput, initialization "
        "and the time to notice are null, and the time lost is a lower bound. For those, launch "
        "with `ft-profile run` in place of torchrun."
    )
    if not all(agent.logs_starts or agent.node.settings for agent in launch.agents):
        yield (
            "At its default level a log shows no rendezvous, worker start or success, so a cycle "
            "runs from its first line to its last, and with one line is null. "
            "Set LOGLEVEL=INFO to get them."
        )
    if not all(agent.openings for agent in launch.agents):
        yield "The launcher's start is not in the log, so the job is timed from its first line."
    if account.report.job.outcome == "unknown":
        yield "The log does not show how the job ended, so it is timed to the launcher's last line."


def _doubts(account: Account, launch: LoggedLaunch) -> Iterator[str]:
    failures = [
        (index, f) for index, downtime in enumerate(account.downtimes) if (f := _failure(downtime))
    ]
    local = [
        f"local rank {failure.local_rank} in cycle {index}"
        for index, failure in failures
        if failure.rank is None and failure.local_rank is not None
    ]
    if local:
        yield (
            f"Ranks are null where the log has only local ones: {some_of(local)}. On a single node "
            "they are the same. LOGLEVEL=INFO gives global ranks."
        )
    if doubtful := [str(index) for index, failure in failures if failure.doubtful]:
        yield (
            f"In cycle {some_of(doubtful)}, several workers failed and the log does not show which "
            "was first. Label each node's lines (srun --label), or use `ft-profile run`."
        )
    if forced := sum(agent.forced for agent in launch.agents):
        yield f"{forced} worker(s) outlasted the launcher's grace period and got its SIGKILL."
    if len(launch.agents) > 1 and not all(agent.node.settings for agent in launch.agents):
        yield (
            f"{len(launch.agents)} launchers were taken as the nodes of one job, by their times "
            "alone, and their clocks as equal. If they are not, report on them one by one."
        )
