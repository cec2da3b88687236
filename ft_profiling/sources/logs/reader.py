"""The reader of jobs' logs, and what it says that they cannot show."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.vocabulary import BlindSpot
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.logs import histories, launches, untimed
from ft_profiling.sources.logs.agent import LoggedAgent, join_restarts
from ft_profiling.sources.logs.dates import Calendar
from ft_profiling.sources.logs.held_errors import TEXT_KEPT, MemoryBudget
from ft_profiling.sources.logs.launches import LoggedLaunch
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.names import name_launch
from ft_profiling.sources.logs.parser import LogParser
from ft_profiling.sources.logs.run import Run
from ft_profiling.sources.reader import Collected, Reader

_PROGRESS = re.compile(
    rb"(?im)^.{0,200}?(?:\b(?:loss|epoch|step|iter\w{0,5})\W{1,4}\d|\dit/s|\ds/it|NCCL INFO)"
)
_OF_LOG_DIR = re.compile(r"(.*)/attempt_(\d{1,4})/(\d{1,4})/std(?:err|out)\.log(?:\.gz)?")
_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])(?<!node.)(?<!lora.)rank[._-]?(\d{1,5})(?!\d)")
_JOB_IN_NAME = re.compile(r"slurm-(\d{1,12})\.")


class LogReader(Reader):
    def __init__(self) -> None:
        self._calendar, self._budget = Calendar(), MemoryBudget()
        self._agents: list[LoggedAgent] = []
        self._files: list[list[Run]] = []
        self._quiet: list[str] = []
        self._useless: list[str] = []

    def recognises(self, beginning: bytes) -> bool:
        return True

    def read(self, file: InputFile, collected: Collected) -> None:
        log = Log(file.name, self._calendar, self._budget, collected.warn)
        parser = LogParser(log)
        parser.read(file.stream)
        written = file.path.stat().st_mtime if file.path else time.time()
        _read_path(log.runs, file.path, written)
        known = parser.understood or log.held.raised or log.runs[0].worker is not None
        if not known and not _shows_training(file.beginning):
            why = "not a journal, and not a job's log: it has no error and no launcher's line"
            self._useless.append(f"{file.name}: {why if file.beginning else 'empty'}")
            return
        if not known:
            self._quiet.append(f"{file.name}: it shows no failure and no launcher's line")
        self._calendar.written_at(written)
        self._agents += log.agents.all
        self._files.append(log.runs)

    def finish(self, collected: Collected) -> None:
        if not self._files and self._useless:
            raise InputError(self._useless[0])
        if self._files:
            self._add_histories(collected)
        # A healthy node's log can be without a launcher's line.
        skipped = self._useless + self._quiet * (len(self._quiet) < len(self._files))
        if skipped:
            more = f", and {len(skipped) - 1:,} more like it" if len(skipped) > 1 else ""
            collected.warn(f"Skipped {skipped[0]}{more}.")

    def _add_histories(self, collected: Collected) -> None:
        assumed, taken = self._calendar.settle(), Counter[str]()
        found = self._launches()
        # Slurm names a host without its domain, and torchrun's table with it.
        in_full = {host.partition(".")[0]: host for it in self._agents if (host := it.node.host)}
        followed = {launch.follows for launch in found}
        for launch in found:
            run, others = histories.finish(launch)
            for agent in launch.agents:
                agent.node.unobserved = _blind_spots(launch, agent, assumed)
            for node in others:
                node.unobserved = _blind_spots(launch, None, assumed)
            nodes: list[NodeHistory] = [*(agent.node for agent in launch.agents), *others]
            notes = [it for kind, it in run.notes.items() if kind == "requeue"]
            warnings = [*_warnings(launch), *(notes if launch in followed else run.notes.values())]
            for node in nodes:
                node.convert_times(self._calendar.unix)
                node.host, node.warnings = in_full.get(node.host or "", node.host), [*warnings]
                node.slurm_job = run.slurm.job
            name_launch(launch, others, taken)
            collected.nodes += nodes
        if self._budget.text < 0:
            collected.warn(
                f"Tracebacks after the first {TEXT_KEPT >> 20} MiB of them were left out."
            )

    def _launches(self) -> list[LoggedLaunch]:
        for runs in self._files:
            untimed.time_runs(runs, self._calendar.of_moment(runs[0].written_at))
        for agent in self._agents:
            untimed.time_agent(agent)
        runs = [run for runs in self._files for run in runs if not run.has_agents]
        found = launches.group(join_restarts(self._agents), runs)
        return found or [LoggedLaunch(runs=[runs[-1]])]


def _shows_training(beginning: bytes) -> bool:
    found = len(_PROGRESS.findall(beginning))
    return found > 0 and 20 * found >= min(beginning.count(b"\n"), 200)


def _read_path(runs: list[Run], path: Path | None, written: float) -> None:
    """Take from a file's path whose output it holds."""
    in_log_dir = _OF_LOG_DIR.fullmatch(path.absolute().as_posix()) if path else None
    rank = _RANK_IN_NAME.search(path.name) if path else None
    job = _JOB_IN_NAME.match(path.name) if path else None
    for number, run in enumerate(runs):
        run.number, run.written_at = number, min(max(written, 1e9), time.time())
        run.alone = len(runs) == 1
        run.slurm.job = run.slurm.job or (job and job[1])
        if in_log_dir:
            run.attempt, run.worker = (in_log_dir[1], int(in_log_dir[2])), int(in_log_dir[3])
        elif rank and not run.has_agents and not run.ended:
            run.worker = int(rank[1])
        for error in run.errors if run.worker is not None else ():
            if in_log_dir:
                error.local_rank = run.worker
            elif error.rank is None:
                error.rank = run.worker


def _blind_spots(
    launch: LoggedLaunch, agent: LoggedAgent | None, date_assumed: str | None
) -> dict[BlindSpot, str | None]:
    found: dict[BlindSpot, str | None] = {
        "steps": "A log shows no steps, and a failure only once it was noticed. So goodput, "
        "initialization and the time to notice are null, and the time lost is a lower bound."
        + " For those, launch with `ft-profile run` in place of torchrun."
        * bool(agent),
        "liveness": "The log does not show how the job ended, so it is timed to the last line "
        "that has a time.",
        "event_times": None,
    }
    if agent is None:
        found["worker_starts"] = None
    elif not (agent.logs_starts or agent.node.settings):
        found["worker_starts"] = (
            "At its default level a log shows no rendezvous, worker start or success, so a cycle "
            "runs from its first line to its last, and with one line is null. "
            "Set LOGLEVEL=INFO to get them."
        )
    if not (agent.openings if agent else launch.all_runs[0].opened_at is not None):
        found["launcher_start"] = (
            "The launcher's start is not in the log, so the job is timed from its first line "
            "that has a time."
        )
    if agent is None or all(attempt.round is None for attempt in agent.node.attempts):
        found["rounds"] = None
    if not any(run.dated for run in launch.all_runs):
        found["date"] = "No line of the job has a time. Its start is only the file's date."
        found["liveness"] = "The log does not show how the job ended."
        found.update({"launcher_start": None} if "launcher_start" in found else {})
    elif date_assumed:
        found["date"] = date_assumed
    return found


def _warnings(launch: LoggedLaunch) -> Iterator[str]:
    agents = launch.agents
    if forced := sum(agent.forced for agent in agents):
        yield f"{forced} worker(s) outlasted the launcher's grace period and got its SIGKILL."
    if len(agents) > 1 and not all(agent.node.settings for agent in agents):
        yield (
            f"{len(agents)} launchers were taken as the nodes of one job, by their times "
            "alone, and their clocks as equal. If they are not, report on them one by one."
        )
    joined = [run for run in launch.runs if run.is_a_workers and run.worker is None]
    if joined and len(launch.runs) > 1:
        yield (
            f"{len(launch.runs)} files were taken as the output of one job, by their ranks and "
            "times alone. If they are not, report on them one by one."
        )
    last = launch.all_runs[0]
    if not agents and last.dated and last.ended and not last.end_seen:
        yield "The job's end has no time, so it is timed to its last line that has one."
    numbered = (death.local_rank is not None for run in launch.runs for death in run.exits)
    if not agents and (any(numbered) or launch.runs[0].attempt):
        yield "The log numbers workers within their node. Those are ranks if there is one node."
