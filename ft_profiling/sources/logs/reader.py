"""The reader of jobs' logs: it parses each file, then joins what they say into launches."""

import re
import time
from collections import Counter
from dataclasses import replace

from ft_profiling.journal.reader import holds_a_header
from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.redaction import redact
from ft_profiling.model.retiming import convert_times
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.logs import caveats, histories, launches, untimed
from ft_profiling.sources.logs.agent import LoggedAgent, join_restarts
from ft_profiling.sources.logs.chains import link_by_steps
from ft_profiling.sources.logs.crashes import place_crashes
from ft_profiling.sources.logs.dates import Calendar
from ft_profiling.sources.logs.folders import in_sequences, numbers_in_name, read_path
from ft_profiling.sources.logs.held_errors import TEXT_KEPT, MemoryBudget
from ft_profiling.sources.logs.launches import LoggedLaunch
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.names import name_launch
from ft_profiling.sources.logs.parser import LogParser
from ft_profiling.sources.logs.run import Run
from ft_profiling.sources.logs.steps import add_steps, add_untimed
from ft_profiling.sources.logs.twins import twins_among
from ft_profiling.sources.reader import Collected, Reader

_PROGRESS = re.compile(
    rb"(?im)^.{0,200}?(?:\b(?:loss|epoch|step|iter\w{0,5})\W{1,4}\d|\dit/s|\ds/it|NCCL INFO)"
)


class NotALog(InputError):
    """Nothing in the files is of a job."""


class LogReader(Reader):
    def __init__(self) -> None:
        self._calendar, self._budget = Calendar(), MemoryBudget()
        self._agents: list[LoggedAgent] = []
        self._files: list[list[Run]] = []
        self._twins: dict[str, str] = {}
        self._pods: dict[str, set[str]] = {}  # whose lines each file holds
        self._quiet: dict[str, str] = {}  # why each may be skipped, by its name
        self._useless: dict[str, str] = {}

    def recognises(self, beginning: bytes) -> bool:
        return True

    def read(self, file: InputFile, collected: Collected) -> None:
        log = Log(file.name, self._calendar, self._budget, collected.warn)
        parser = LogParser(log)
        parser.read(file.stream)
        written = file.path.stat().st_mtime if file.path else time.time()
        log.date_runs(written)
        if file.path:
            read_path(file.path, log.runs)
        known = parser.understood or log.held.count > 0 or log.runs[0].worker is not None
        known = known or log.run.seems == "finished" or log.run.cancel is not None
        trainings = (training for run in log.runs for training in run.sure_trainings)
        known = known or any(training.clock or training.logged_its_last for training in trainings)
        if not parser.understood and holds_a_header(file.beginning):
            raise InputError(
                f"{file.name}: a journal with other text before its lines; copy the file as it is"
            )
        if not known and not any(map(_shows_training, (file.beginning, parser.ends.last))):
            why = "not a journal, and not a job's log: it has no error and no launcher's line"
            self._useless[file.name] = why if file.beginning else "empty"
        elif not known:
            self._quiet[file.name] = "it shows no failure and no launcher's line"
        self._pods[file.name] = log.prefixes.pods
        self._agents += log.agents.all
        self._files.append(log.runs)
        if file.name not in self._useless:
            self._calendar.written_at(written)

    def finish(self, collected: Collected) -> None:
        self._keep_those_of_jobs()
        # A healthy node's log can be without a launcher's line.
        quiet = self._quiet if len(self._quiet) < len(self._files) else {}
        skipped = [f"{name}: {why}" for name, why in (self._useless | quiet).items()]
        if skipped and not self._files:
            raise NotALog(skipped[0])
        if self._files:
            self._add_histories(collected)
        if skipped:
            more = f", and {len(skipped) - 1:,} more like it" if len(skipped) > 1 else ""
            collected.warn(f"Skipped {skipped[0]}{more}.")

    def _keep_those_of_jobs(self) -> None:
        """Of a job's stdout and stderr, either shows that the other is a log."""
        for pair in twins_among(runs[0].file for runs in self._files).items():
            if not all(name in self._useless or name in self._quiet for name in pair):
                self._twins.update([pair])
                for name in pair:
                    self._useless.pop(name, None)
                    self._quiet.pop(name, None)
        self._files = [runs for runs in self._files if runs[0].file not in self._useless]

    def _add_histories(self, collected: Collected) -> None:
        assumed, taken = self._calendar.settle(), Counter[str]()
        found = self._launches()
        # Slurm names a host without its domain, and torchrun's table with it.
        in_full = {host.partition(".")[0]: host for it in self._agents if (host := it.node.host)}
        followed = {launch.follows for launch in found}
        jobs: dict[LoggedLaunch | None, list[NodeHistory]] = {}  # by the last launch of each
        for launch in found:
            run, others = histories.finish(launch, launch in followed)
            agents = {agent.node: agent for agent in launch.agents}
            nodes = [*agents, *others]
            for node in nodes:
                node.unobserved = caveats.blind_spots(launch, agents.get(node), assumed)
            lead = max(nodes, key=lambda node: len(node.attempts))
            left_out = add_steps(launch.trainings, lead.attempts)
            add_untimed(launch.trainings, lead)
            warnings = caveats.warnings(launch, run, launch in followed, left_out)
            for node in nodes:
                convert_times(node, self._calendar.unix)
                node.host = in_full.get(node.host or "", node.host)
                node.warnings, node.scheduler_job = [*warnings], run.slurm.job
                node.settings["torchelastic"] = node in agents
                _redact(node)
            name_launch(launch, others, taken)
            self._add_leads(launch, others)
            collected.nodes += nodes
            jobs[launch] = jobs.pop(launch.follows, [])
            jobs[launch] += nodes
        for nodes in jobs.values():
            caveats.note_steps(nodes)
        if self._budget.text < 0:
            collected.warn(
                f"Tracebacks after the first {TEXT_KEPT >> 20} MiB of them were left out."
            )

    def _add_leads(self, launch: LoggedLaunch, others: list[NodeHistory]) -> None:
        """Add what the readers of sacct's and kubectl's output can know its nodes by."""
        files = sorted({run.file for run in launch.all_runs})
        numbers = [number for file in files for number in numbers_in_name(file)]
        for node in (*(agent.node for agent in launch.agents), *others):
            node.numbers_in_names = numbers
        for agent in launch.agents:
            agent.node.labelled_pods = sorted(self._pods[agent.file] & {agent.label})
        if len(others) == 1 and not launch.agents:
            others[0].labelled_pods = sorted({pod for it in files for pod in self._pods[it]})

    def _launches(self) -> list[LoggedLaunch]:
        for runs in in_sequences(self._files):
            untimed.time_runs(runs, self._calendar.of_moment(runs[0].written_at))
        by_name = {runs[0].file: runs for runs in self._files}
        for out, err in self._twins.items():
            if by_name[out][0].worker is None:
                place_crashes(by_name[out], by_name[err])
        for agent in self._agents:
            untimed.time_agent(agent)
        runs = [run for runs in self._files for run in runs if not run.has_agents]
        found = launches.group(join_restarts(self._agents), runs, self._twins)
        link_by_steps(found)
        return found or [LoggedLaunch(runs=[runs[-1]])]


def _redact(node: NodeHistory) -> None:
    node.warnings = list(map(redact, node.warnings))
    for failure in (failure for attempt in node.attempts for failure in attempt.failures):
        failure.message = failure.message and redact(failure.message)
        failure.traceback = failure.traceback and redact(failure.traceback)
        seen = failure.observations
        failure.observations = tuple(replace(it, text=redact(it.text)) for it in seen)


def _shows_training(beginning: bytes) -> bool:
    found = len(_PROGRESS.findall(beginning))
    return found > 0 and 20 * found >= min(beginning.count(b"\n"), 200)
