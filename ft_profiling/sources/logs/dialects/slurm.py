"""What srun and slurmstepd write into a job's log, with the prefixes of before and since 25.05."""

import re

from ft_profiling.model.vocabulary import Reason
from ft_profiling.sources.logs.dialects.rule import ignore, rules
from ft_profiling.sources.logs.dialects.shell import SIGNALS
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import MOST_RANKS, UNTIMED, WorkerExit

_REASONS: dict[str, Reason] = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preempted",
    "JOB REQUEUE": "requeued",
    "NODE FAILURE": "node_failure",
}
_REQUEUES = ("preempted", "requeued", "node_failure")
_ID = r"(\d{1,12})(?:[+_]\d{1,9})?(?:\.(\w{1,12}))?"
_SAME_CANCEL_S = 5.0


def _identify(log: Log, job: str, step: str | None) -> None:
    if log.run.slurm.job not in (None, job):
        log.next_run(with_errors=False)
    log.run.slurm.job = job
    if step and step.isdecimal():
        log.run.slurm.step = int(step)


def _reason(why: str) -> Reason:
    return next((it for words, it in _REASONS.items() if words in why.upper()), "cancelled")


def _cancelled(log: Log, line: Line, found: re.Match[str]) -> None:
    text, what, job, step, host, when, why = found.groups()
    at = log.calendar.of_line(when) or UNTIMED
    run = log.run
    later = run.cancel is not None and UNTIMED != at > run.cancel.at + _SAME_CANCEL_S
    # A job that is slow to end can be cancelled again.
    if later and run.slurm.job_ended and (run.restarted or log.moved_on):
        log.next_run(with_errors=False)
    _identify(log, job, step)
    run, slurm = log.run, log.run.slurm
    reason = _reason(why)
    if what == "STEP" and reason == "cancelled" and (slurm.step_ended or "TASK FAILURE" in why):
        slurm.step_ended = True
        log.ended(at)
    else:
        cancel = log.cancelled(at)
        run, slurm = log.run, log.run.slurm
        if cancel.reason in (None, "cancelled"):
            cancel.text, cancel.reason = text, reason
        slurm.job, slurm.job_ended = job, slurm.job_ended or what == "JOB"
        run.restarted = run.restarted or reason in _REQUEUES
        run.notes["cancel"] = f"Slurm wrote in the log: {cancel.text}"
    run.named_hosts.add(host)
    if what == "STEP" and line.label.isdecimal():
        slurm.hosts[int(line.label)] = host


def _tasks_ended(log: Log, line: Line, found: re.Match[str]) -> None:
    host, listed, how = found.groups()
    tasks = _tasks(listed)
    log.budget.spend(log.name, 1 + len(tasks) // 8)
    if not log.run.slurm.exits.keys().isdisjoint(tasks):
        log.next_run(with_errors=False)
    run, slurm = log.run, log.run.slurm
    run.named_hosts.add(host)
    slurm.hosts.update(dict.fromkeys(tasks, host))
    if how.startswith("Out Of Memory"):
        slurm.out_of_memory = slurm.out_of_memory or found[0]
    code = _exit_code(how)
    stopped = run.cancel or (slurm.step_ended and code in (-9, -15, 137, 143))
    if code and not stopped:
        slurm.exits.update(dict.fromkeys(tasks, WorkerExit(code, errors_before=log.held.count)))
    if not run.has_agents:
        run.errors += log.held.claim_all()


def _tasks(listed: str) -> list[int]:
    """Return the tasks of a list such as `0-2,5`."""
    tasks: list[int] = []
    for first, last in re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", listed):
        span = range(int(first), min(int(last or first) + 1, MOST_RANKS))
        tasks += span[: MOST_RANKS - len(tasks)]
    return tasks


def _exit_code(how: str) -> int | None:
    if found := re.match(r"Exited with exit code (\d{1,3})", how):
        return int(found[1])
    signals = {**SIGNALS, "Out Of Memory": 9}
    return next((-number for words, number in signals.items() if how.startswith(words)), None)


def _step_ended(log: Log, line: Line, found: re.Match[str]) -> None:
    _identify(log, *found.groups())
    log.run.slurm.step_ended = not log.run.cancel
    log.ended()


def _out_of_memory(log: Log, line: Line, found: re.Match[str]) -> None:
    log.run.slurm.out_of_memory = found[0]
    log.run.notes["memory"] = f"Slurm wrote in the log: {found[0]}"
    log.run.saw(log.time_of(line))


def _node_failed(log: Log, line: Line, found: re.Match[str]) -> None:
    log.run.slurm.failed_node = found[1]
    log.run.named_hosts.add(found[1])


RULES = [
    *rules(
        ": error: ",
        {
            r"srun: error: ([\w.-]{1,200}): tasks? ([\d,-]{1,2000}): (.{1,80})": _tasks_ended,
            r"srun: error: Node failure on ([\w.-]{1,200})": _node_failed,
            r"Job \d+ exceeded memory limit.{0,80}|Exceeded (?:job|step) memory limit": (
                _out_of_memory
            ),
        },
    ),
    *rules(
        " CANCELLED AT ",
        {
            rf"\*\*\* ((JOB|STEP) {_ID} ON (\S{{1,200}}) CANCELLED AT (\S{{1,30}})"
            r"([^*]{0,100}?)) ?\*\*\*": _cancelled
        },
    ),
    *rules(" oom", {r"Detected \d+ oom.kill.{0,200}": _out_of_memory}),
    *rules(
        "StepId=",
        {
            rf"(?:srun: |_step_signal: )Terminating StepId={_ID}": _step_ended,
            r"^srun: ": ignore,
        },
    ),
    *rules(" job step ", {rf"srun: Terminating job step {_ID}": _step_ended}),
]
