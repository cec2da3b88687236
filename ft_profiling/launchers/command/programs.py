"""Divides what a command's Pythons do into programs, each with a journal, and their attempts."""

from dataclasses import replace
from pathlib import Path

from ft_profiling.launchers.command.descendants import (
    Descendant,
    Descendants,
    ranks_among,
    sole_rank,
    successors,
)
from ft_profiling.launchers.command.profile import CommandProfile
from ft_profiling.recording.identity import NodeName
from ft_profiling.recording.recorder import Recorder
from ft_profiling.settings import read_settings

# Most agents show themselves soon after importing torch. A journal opened before one is withdrawn.
_NO_AGENT_AFTER_S = 5.0
_NOTHING_SEEN = (
    "No Python of this command was seen. One that runs on another host or in a container, under "
    "python -I, or with a PYTHONPATH that was replaced and not extended, cannot be."
)


class Programs:
    """Workers that follow failed ones are a restart. Those that follow a success are a new job."""

    def __init__(self, descendants: Descendants, scratch: Path) -> None:
        self._descendants, self._scratch = descendants, scratch
        self._profile: CommandProfile | None = None
        self._name: NodeName | None = None
        self._count = 0
        self._taken_over = False

    def take_over(self) -> None:
        """An agent has come. Workers that train beside or after it still get a journal."""
        self._taken_over = True
        if self._profile and not any(it.trains for it in self._descendants.pool):
            self._profile.recorder.withdraw()
            self._profile = None

    def update(self, now: float) -> None:
        self._descendants.refresh()
        ranks, following = self._ranks()
        if self._profile is None and self._is_due(ranks, now):
            self._profile = self._open(ranks)
        if (profile := self._profile) is None:
            return
        profile.follow(ranks)
        all_gone = all(it.died_at for it in ranks.values() if it.trains)
        if following and (all_gone or any(it.joined or it.stepped for it in following)):
            self._move_on(profile, ranks, min(it.started_at for it in following))
            self.update(now)

    def awaits_steps(self) -> bool:
        """A first step is the one thing that no process announces."""
        if self._profile is None:
            return not self._taken_over
        return not self._profile.described or self._profile.stopping_at is not None

    def awaits_victims(self) -> bool:
        failing = self._profile is not None and self._profile.stopping_at is not None
        return failing and not all(it.died_at for it in self._ranks()[0].values())

    def flush(self) -> None:
        if self._profile:
            self._profile.recorder.flush()

    def close(self) -> None:
        """All tasks have ended."""
        if self._profile or not self._taken_over:
            self._close_last()
        if self._name:
            self._name.release()

    def _close_last(self) -> None:
        ranks = self._ranks()[0] or self._last_python()
        profile = self._profile = self._profile or self._open(ranks)
        profile.follow(ranks)
        if not self._descendants.pool and profile.recorder.settings.probe:
            profile.recorder.warn(_NOTHING_SEEN)
        ends = [it.ended_at for it in self._descendants.tasks.values()]
        at = max(filter(None, [*ends, *(it.died_at for it in ranks.values())]))
        profile.end_attempt(ranks, at)
        profile.close(at)

    def _ranks(self) -> tuple[dict[int, Descendant], list[Descendant]]:
        """The ranks of the present attempt, and those that train already for the next."""
        pool = self._descendants.pool
        following = successors(pool)
        return ranks_among([it for it in pool if it not in following]), following

    def _last_python(self) -> dict[int, Descendant]:
        """Where nothing trained and all went well."""
        pool = self._descendants.pool
        numbered = {it.rank or 0: it for it in pool if it.numbered}
        return dict(sorted(numbered.items())) or sole_rank(pool)

    def _is_due(self, ranks: dict[int, Descendant], now: float) -> bool:
        if any(it.trains for it in ranks.values()):
            return True
        return not self._taken_over and any(_is_busy(it, now) for it in ranks.values())

    def _open(self, ranks: dict[int, Descendant]) -> CommandProfile:
        since = min(task.began for task in self._descendants.tasks.values())
        if ranks and (self._count or self._taken_over):
            since = min(it.started_at for it in ranks.values())
        self._count += 1
        settings = read_settings()
        # Not among the agents, so that one which takes over still gets the host's own name.
        self._name = self._name or NodeName(settings, among="commands")
        recorder = Recorder(replace(settings, node_id=self._name.value))
        return CommandProfile(recorder, self._descendants, self._scratch, self._count, since)

    def _move_on(self, profile: CommandProfile, ranks: dict[int, Descendant], at: float) -> None:
        vanished = [it.died_at for it in ranks.values() if it.vanished and it.died_at]
        if profile.stopping_at is None and vanished:
            profile.stop(ranks, min(vanished))
        profile.end_attempt(ranks, at)
        if profile.stopping_at is None:
            profile.close(at)
            self._profile = None
        else:
            profile.recorder.flush()  # it has yet to read the files that are removed next
            profile.begin_attempt(at)
        for process in list(self._descendants.pool):
            if process in ranks.values() or (process.died_at and process.started_at < at):
                self._descendants.forget(process)


def _is_busy(process: Descendant, now: float) -> bool:
    """Whether it has been done with its first phase, the import of torch, for a while."""
    names, times = process.python.parts(now)
    if process.died_at or set(names) <= {"interpreter"}:
        return False
    ends = (end for name, end in zip(names, times[1::2], strict=True) if name == "import_torch")
    return now - next(ends, process.started_at) > _NO_AGENT_AFTER_S
