"""The reader of launchers' logs, and what it says that they cannot show."""

import time

from ft_profiling.model.errors import InputError
from ft_profiling.model.vocabulary import BlindSpot
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.logs.agent import TEXT_KEPT, LoggedAgent, MemoryBudget
from ft_profiling.sources.logs.dates import Calendar
from ft_profiling.sources.logs.launches import assemble
from ft_profiling.sources.logs.parser import LogParser
from ft_profiling.sources.reader import Collected, Reader


class LogReader(Reader):
    def __init__(self) -> None:
        self._calendar, self._budget = Calendar(), MemoryBudget()
        self._agents: list[LoggedAgent] = []
        self._useless: list[str] = []

    def recognises(self, beginning: bytes) -> bool:
        return True

    def read(self, file: InputFile, collected: Collected) -> None:
        parser = LogParser(file.name, self._calendar, self._budget, collected.warn)
        if agents := parser.read(file.stream):
            self._agents += agents
            self._calendar.written_at(file.path.stat().st_mtime if file.path else time.time())
        else:
            why = parser.why_none if file.beginning else "empty, so not a journal or a log"
            self._useless.append(f"{file.name}: {why}")

    def finish(self, collected: Collected) -> None:
        if self._agents:
            self._add_histories(collected)
        elif self._useless:
            raise InputError(self._useless[0])
        # A healthy node's log can be without a launcher's line.
        for why in self._useless:
            collected.warn(f"Skipped {why}.")

    def _add_histories(self, collected: Collected) -> None:
        assumed = self._calendar.settle()
        if self._budget.text < 0:
            collected.warn(
                f"Tracebacks after the first {TEXT_KEPT >> 20} MiB of them were left out."
            )
        for agent in self._agents:
            node = agent.node
            node.convert_times(self._calendar.unix)
            node.ended_at = node.last_seen if node.outcome else None
            node.unobserved = _blind_spots(agent, assumed)
        collected.nodes += assemble(self._agents)


def _blind_spots(agent: LoggedAgent, date_assumed: str | None) -> dict[BlindSpot, str | None]:
    found: dict[BlindSpot, str | None] = {
        "steps": "A log shows no steps, and a failure only once it was noticed. So goodput, "
        "initialization and the time to notice are null, and the time lost is a lower bound. "
        "For those, launch with `ft-profile run` in place of torchrun.",
        "liveness": "The log does not show how the job ended, so it is timed to the launcher's "
        "last line.",
        "event_times": None,
    }
    if not (agent.logs_starts or agent.node.settings):
        found["worker_starts"] = (
            "At its default level a log shows no rendezvous, worker start or success, so a cycle "
            "runs from its first line to its last, and with one line is null. "
            "Set LOGLEVEL=INFO to get them."
        )
    if not agent.openings:
        found["launcher_start"] = (
            "The launcher's start is not in the log, so the job is timed from its first line."
        )
    if all(attempt.round is None for attempt in agent.node.attempts):
        found["rounds"] = None
    if date_assumed:
        found["date"] = date_assumed
    return found
