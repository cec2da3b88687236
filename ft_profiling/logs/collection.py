"""All the logs of one report."""

from collections.abc import Callable
from io import BufferedIOBase

from ft_profiling.history import NodeHistory
from ft_profiling.logs.agent import TEXT_KEPT, LoggedAgent, MemoryBudget
from ft_profiling.logs.dates import Calendar
from ft_profiling.logs.launches import assemble
from ft_profiling.logs.reader import LogReader
from ft_profiling.vocabulary import BlindSpot


class Logs:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._calendar, self._budget = Calendar(), MemoryBudget()
        self._agents: list[LoggedAgent] = []

    def read(self, file: BufferedIOBase, name: str, written_at: float) -> str | None:
        """Returns why the file is of no use, if it is of none."""
        reader = LogReader(name, self._calendar, self._budget, self._warn)
        agents = reader.read(file)
        if not agents:
            return reader.why_none
        self._agents += agents
        self._calendar.written_at(written_at)
        return None

    def histories(self) -> list[NodeHistory]:
        """Call it once, after the last log."""
        if not self._agents:
            return []
        assumed = self._calendar.settle()
        if self._budget.text < 0:
            self._warn(f"Tracebacks after the first {TEXT_KEPT >> 20} MiB of them were left out.")
        for agent in self._agents:
            node = agent.node
            node.convert_times(self._calendar.unix)
            node.ended_at = node.last_seen if node.outcome else None
            node.unobserved = _blind_spots(agent, assumed)
        return assemble(self._agents)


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
