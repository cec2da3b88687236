"""What to do with a job now.

`stop` costs its owner a night and `exclude` a node, so both take certain evidence. All else is
`restart`.
"""

from ft_profiling.analysis.advice.checkpoints import failed_in_loading, mending_a_checkpoint
from ft_profiling.analysis.advice.facts import JobFacts
from ft_profiling.analysis.advice.relaunch import (
    after_a_flawed_success,
    before_a_relaunch,
    relaunching,
)
from ft_profiling.analysis.advice.repetition import cannot_run, repetition
from ft_profiling.analysis.machines import machine_at_fault, machine_of
from ft_profiling.analysis.recurrence import failures_in_a_row
from ft_profiling.model.report import Cause, Verdict
from ft_profiling.model.vocabulary import WORKER_FAILURES

_BROKEN = {True: "had a hardware error", False: "failed, as the scheduler reports"}
_HANGS = (
    "The job still runs, but makes no step. If that does not pass, stop it and launch it again, "
    "or it waits until a timeout ends it."
)


def verdict_on(facts: JobFacts) -> Verdict:
    job = facts.report.job
    if job.outcome == "succeeded":
        return Verdict(action="done", why=after_a_flawed_success(facts) or "The job succeeded.")
    repeats = repetition(facts)
    if job.outcome == "running":
        if facts.rounds[-1].only_hangs:
            return Verdict(action="wait", why=_HANGS)
        but = f", but it has failed {repeats.how}" if repeats else ""
        return Verdict(action="wait", why=f"The job is still running{but}.")
    ending = job.end_cause
    if ending and (how := _stopped_by_a_person(facts, ending)):
        return Verdict(action="stop", why=how)
    broken = _broken_machines(facts)
    if hosts := sorted(filter(None, broken)):
        why = "; ".join(f"{host} {broken[host]}" for host in hosts)
        return Verdict(action="exclude", hosts=hosts, why=f"{why}.")
    if broken:
        return Verdict(why=f"A node {broken[None]}, but its name is not known. Launch it again.")
    if ending and ending.is_failure:
        # Not at the first failure to load, since a script may fall back at its next try.
        if repeats and failed_in_loading(ending) and mending_a_checkpoint(facts):
            return Verdict(action="stop", why=" ".join(before_a_relaunch(facts, ending)))
        if repeats and repeats.certain:
            why = f"The job failed {repeats.how}, and would again."
            return Verdict(action="stop", why=" ".join([why, *before_a_relaunch(facts, ending)]))
        if cannot_run(facts, ending):
            return Verdict(action="stop", why="The program cannot run as it is, or as installed.")
    return Verdict(why=relaunching(facts, ending, repeats.how if repeats else None))


def _stopped_by_a_person(facts: JobFacts, ending: Cause) -> str | None:
    if ending.type != "interrupted":
        return None
    if ending.reason == "cancelled":
        # srun cancels the step of a task that failed, in the same words.
        first = facts.report.cycles[-1].cause
        failed = first is not None and first.type in WORKER_FAILURES
        by_srun = failed and any(item.text.startswith("STEP ") for item in ending.evidence)
        return None if by_srun else "The job was cancelled."
    # A batch job has no terminal. There SIGINT is the warning of a time limit, by --signal.
    scheduled = any(node.scheduler_job for node in facts.job.launches[-1].nodes)
    by_hand = ending.signal == "SIGINT" and not ending.reason and not scheduled
    return "The job was stopped with Ctrl-C." if by_hand else None


def _broken_machines(facts: JobFacts) -> dict[str | None, str]:
    """Those of the last launch on which the job has not got further since, and what befell them.

    A node that only fell silent is none of them, since its agent may have been killed.
    """
    in_a_row = failures_in_a_row(facts.rounds, facts.breakdown.run_after)
    recent = max(in_a_row, int(facts.rounds[-1].failed))
    *earlier, last = facts.job.launches
    left_out = {machine_of(node) for launch in earlier for node in launch.nodes}
    left_out -= {None, *map(machine_of, last.nodes)}
    broken = {}
    for cycle, cause in facts.failures[::-1][:recent]:
        hardware = cause.category == "hardware"
        if cause.certain and (hardware or cause.reason == "node_failure"):
            machine = machine_at_fault(facts.rounds[cycle.index], facts.job.nodes)
            if machine not in left_out and (machine or cycle.started_at >= last.started_at):
                broken[machine] = _BROKEN[hardware]
    return broken
