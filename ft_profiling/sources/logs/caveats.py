"""What the logs of a launch cannot show, and what was assumed in reading them."""

from collections.abc import Iterator, Sequence

from ft_profiling.model.history import NodeHistory
from ft_profiling.model.quantities import counted, duration
from ft_profiling.model.vocabulary import BlindSpot
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.launches import LoggedLaunch
from ft_profiling.sources.logs.run import Run

_NO_STEPS = (
    "No steps with times were found in the log, so goodput is unknown and more time may have been "
    "lost than it shows."
)
_SOME_STEPS = (
    "Steps are read from the log, which shows only some of them, and a failure only once it was "
    "noticed. So the redone steps and their time are rough, and more may have been lost."
)
_BY_STOPWATCH = (
    "The steps' lines say how long they took, but not when, and no line just after them has a "
    "time. So the start before them may have taken longer than it seems."
)
_FOR_STEPS = " To see more, launch with `ft-profile run` in place of torchrun."
_DEFAULT_LEVEL = (
    "At its default level torchrun does not log when its workers start, or that they succeeded. "
    "LOGLEVEL=INFO makes it do so."
)
_NO_START = (
    "The launcher's start is not in the log, so the job is timed from its first line "
    "that has a time."
)
_NO_END = "The log does not show how the job ended"
_NO_TIME = "No line of the job has a date. Its start is only the file's date."


def blind_spots(
    launch: LoggedLaunch, agent: LoggedAgent | None, date_assumed: str | None
) -> dict[BlindSpot, str | None]:
    """Return those of an agent's node, or of a node without one."""
    dated = any(run.dated for run in launch.all_runs)
    timed_to = ", so it is timed to the last line that has a time" if dated else ""
    found: dict[BlindSpot, str | None] = {
        "steps": _NO_STEPS + _FOR_STEPS if agent else _NO_STEPS,
        "liveness": f"{_NO_END}{timed_to}.",
        "event_times": None,
    }
    if not dated or any(training.may_be_later for training in launch.trainings):
        found["clock"] = None
    if agent is None or not (agent.logs_starts or agent.node.settings):
        found["worker_starts"] = _DEFAULT_LEVEL if agent else None
    if not (agent.openings if agent else launch.all_runs[0].opened_at is not None):
        found["launcher_start"] = _NO_START if dated else None
    if agent is None or all(attempt.round is None for attempt in agent.node.attempts):
        found["rounds"] = None
    if date_assumed or not dated:
        found["date"] = date_assumed if dated else _NO_TIME
    return found


def note_steps(job: Sequence[NodeHistory]) -> None:
    """Where any of a job's launches logged a step, the others would have too."""
    if any(node.latest_step for node in job):
        for node in job:
            del node.unobserved["steps"]
            if "worker_starts" in node.unobserved:
                node.unobserved["worker_starts"] = None  # its cycles end with a step all the same
        job[0].warnings.insert(0, _SOME_STEPS)


def warnings(launch: LoggedLaunch, run: Run, followed: bool, left_out: int) -> list[str]:
    """`run` is what its runs say together. How it ended is no news if another took over."""
    notes = [text for kind, text in run.notes.items() if kind == "requeue" or not followed]
    return [*_of_agents(launch.agents), *_of_runs(launch), *_of_steps(launch, left_out), *notes]


def _of_steps(launch: LoggedLaunch, left_out: int) -> Iterator[str]:
    if any(training.may_be_later for training in launch.trainings):
        yield _BY_STOPWATCH
    cancels = (run.cancel.at for run in launch.runs if run.cancel)
    for training, cancelled_at in zip(launch.trainings[-1:], cancels, strict=False):
        if silence := training.silence_s(cancelled_at):
            yield (
                f"No step was logged in the last {duration(silence)} before the job was "
                "stopped. It may have hung, which the time lost leaves out."
            )
    if left_out:
        yield (
            f"The same workers went through {left_out + 1:,} trainings. The steps are those of "
            "the last, and the time before it counts as its start."
        )


def _of_agents(agents: list[LoggedAgent]) -> Iterator[str]:
    if forced := sum(agent.forced for agent in agents):
        yield f"{counted(forced, 'worker')} outlasted the grace period and got SIGKILL."
    if len(agents) > 1 and not all(agent.node.settings for agent in agents):
        yield (
            f"{len(agents)} launchers were taken as the nodes of one job, by their times "
            "alone, and their clocks as equal. If they are not, report on them one by one."
        )


def _of_runs(launch: LoggedLaunch) -> Iterator[str]:
    runs = launch.runs
    if len(runs) > 1 and any(run.is_a_workers and run.worker is None for run in runs):
        yield (
            f"{len(runs)} files were taken as the output of one job, by their ranks and "
            "times alone. If they are not, report on them one by one."
        )
    if launch.agents:
        return
    if runs[0].dated and runs[0].ended and not runs[0].end_seen:
        yield "The job's end has no time, so it is timed to its last line that has one."
    if runs[0].attempt or any(it.local_rank is not None for run in runs for it in run.exits):
        yield "The log numbers workers within their node. Those are ranks if there is one node."
