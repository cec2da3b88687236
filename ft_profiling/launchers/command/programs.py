"""Divides what a command's Pythons do into programs, each with a journal, and their attempts."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ft_profiling.launchers.command.descendants import (
    Descendant,
    Descendants,
    any_failed,
    ranks_among,
    sole_rank,
    successors,
    trainers_among,
)
from ft_profiling.launchers.command.profile import CommandProfile, Ranks
from ft_profiling.launchers.command.side_by_side import another_program
from ft_profiling.recording.identity import NodeName
from ft_profiling.recording.recorder import Recorder
from ft_profiling.settings import read_settings

# Most agents show themselves soon after importing torch. A journal opened before one is withdrawn.
_NO_AGENT_AFTER_S = 5.0
_EXIT_CODE_COMES_WITHIN_S = 1.0
_NOTHING_SEEN = (
    "No Python of this command was seen. One that runs on another host or in a container, under "
    "python -I, or with a PYTHONPATH that was replaced and not extended, cannot be."
)


class Programs:
    """Failed workers that are run again in the same way are a restart. Any others are a new job.

    One program is followed from attempt to attempt. Those beside it have one attempt each.
    """

    def __init__(self, descendants: Descendants, scratch: Path) -> None:
        self._descendants, self._scratch = descendants, scratch
        self._profile: CommandProfile | None = None
        self._followed: Ranks = {}
        self._beside: dict[CommandProfile, Ranks] = {}
        self._name: NodeName | None = None
        self._count = 0
        self._trainers_only = False  # the command has a job, so no other Python is taken for one
        self._one_failed = False

    def take_over(self) -> None:
        """An agent has come. Workers that train beside or after it still get a journal."""
        self._trainers_only = True
        if self._profile and not trainers_among(self._descendants.pool):
            self._withdraw(self._profile)

    def update(self, now: float) -> None:
        self._descendants.refresh()
        self._leave_helpers(now)
        while processes := another_program(self._pool(), self._followed.values()):
            profile = self._open(_first_start(processes))
            self._beside[profile] = ranks_among(processes) or {0: processes[0]}
        for profile, ranks in list(self._beside.items()):
            self._follow(profile, ranks)
            if at := _over_at(ranks, now):
                self._finish(profile, ranks, at)
        self._update_the_followed(now)

    def _update_the_followed(self, now: float) -> None:
        for process in self._profile.recover(self._pool(), now) if self._profile else ():
            self._descendants.forget(process)
        ranks, following = self._ranks()
        if self._profile is None and self._is_due(ranks, now):
            self._profile = self._open(self._beginning(ranks))
        if (profile := self._profile) is None:
            return
        self._followed = ranks
        trainers = {rank: process for rank, process in ranks.items() if process.trains}
        all_gone = all(process.died_at for process in trainers.values())
        if following and (all_gone or any(new.joined or new.stepped for new in following)):
            self._move_on(profile, ranks, following)
            self.update(now)
            return
        self._follow(profile, ranks)
        if self._beside and (at := _over_at(trainers, now)):
            self._trainers_only = True
            self._finish(profile, ranks, at)

    def _leave_helpers(self, now: float) -> None:
        """One that steps before its parent does is taken for the rank until then."""
        ranks = self._followed
        helpers = (
            process for process in ranks.values() if process.stepped and process.helps_a_trainer
        )
        if self._profile and any(helpers):
            if at := _over_at(ranks, math.inf):
                self._finish(self._profile, ranks, at)
            else:
                self._withdraw(self._profile)

    def awaits_steps(self) -> bool:
        """A first step is the one thing that no process announces."""
        if self._profile is None or self._beside:
            return bool(self._beside) or not self._trainers_only
        return not self._profile.described or self._profile.stopping_at is not None

    def awaits_victims(self) -> bool:
        failing = self._profile is not None and self._profile.stopping_at is not None
        return failing and not all(process.died_at for process in self._ranks()[0].values())

    def flush(self) -> None:
        for profile in filter(None, (self._profile, *self._beside)):
            profile.recorder.flush()

    def close(self) -> None:
        """All tasks have ended."""
        for profile, ranks in list(self._beside.items()):
            self._follow(profile, ranks)
            self._finish(profile, ranks, _over_at(ranks, math.inf) or self._end(ranks))
        if self._profile or not self._trainers_only:
            self._close_last()
        if self._name:
            self._name.release()

    def _close_last(self) -> None:
        ranks = self._ranks()[0] or self._last_python()
        profile = self._profile = self._profile or self._open(self._beginning(ranks))
        self._follow(profile, ranks)
        if not self._descendants.pool and profile.recorder.settings.probe:
            profile.recorder.warn(_NOTHING_SEEN)
        at = self._end(ranks)
        profile.end_attempt(ranks, at)
        profile.close(at)

    def _end(self, ranks: Ranks) -> float:
        ends = [task.ended_at for task in self._descendants.tasks.values()]
        return max(filter(None, [*ends, *(process.died_at for process in ranks.values())]))

    def _pool(self) -> list[Descendant]:
        beside = {process for ranks in self._beside.values() for process in ranks.values()}
        return [process for process in self._descendants.pool if process not in beside]

    def _ranks(self) -> tuple[Ranks, list[Descendant]]:
        """The ranks of the present attempt, and those that train already for the next."""
        pool = self._pool()
        following = successors(pool)
        ranks = ranks_among([process for process in pool if process not in following])
        # A successor whose first step came between the two looks would pass for the old rank.
        return (ranks, following) if successors(pool) == following else self._ranks()

    def _last_python(self) -> Ranks:
        """Where nothing trained and all went well."""
        pool = self._descendants.pool
        numbered = {process.rank or 0: process for process in pool if process.numbered}
        return dict(sorted(numbered.items())) or sole_rank(pool)

    def _is_due(self, ranks: Ranks, now: float) -> bool:
        if trainers_among(ranks.values()):
            return True
        return not self._trainers_only and any(_is_busy(process, now) for process in ranks.values())

    def _beginning(self, ranks: Ranks) -> float:
        if ranks and (self._count or self._trainers_only):
            return _first_start(ranks.values())
        return min(task.began for task in self._descendants.tasks.values())

    def _open(self, since: float) -> CommandProfile:
        self._count += 1
        settings = read_settings()
        # Not among the agents, so that one which takes over still gets the host's own name.
        self._name = self._name or NodeName(settings, among="commands")
        recorder = Recorder(replace(settings, node_id=self._name.value))
        return CommandProfile(recorder, self._descendants, self._scratch, self._count, since)

    def _withdraw(self, profile: CommandProfile) -> None:
        profile.recorder.withdraw()
        self._profile, self._followed = None, {}

    def _follow(self, profile: CommandProfile, ranks: Ranks) -> None:
        others = [own for other, own in self._beside.items() if other is not profile]
        if profile is not self._profile:
            others.append(self._ranks()[0])
        profile.another_failed = self._one_failed or any(any_failed(own.values()) for own in others)
        profile.follow(ranks)

    def _move_on(self, profile: CommandProfile, ranks: Ranks, following: list[Descendant]) -> None:
        at = profile.next_began = _first_start(following)
        self._follow(profile, ranks)
        _stop_if_vanished(profile, ranks)
        invocations = {old.invocation for old in ranks.values()}
        run_again = any(new.invocation in invocations for new in following)
        if profile.stopping_at is None or not run_again:
            self._finish(profile, ranks, at)
        else:
            profile.end_attempt(ranks, at)
            profile.recorder.flush()  # it has yet to read the files that are removed next
            profile.begin_attempt(at)
        for process in self._pool():
            if process in ranks.values() or (process.died_at and process.started_at < at):
                self._descendants.forget(process)

    def _finish(self, profile: CommandProfile, ranks: Ranks, at: float) -> None:
        """End a program's journal while the command goes on."""
        _stop_if_vanished(profile, ranks)
        never_trained = not trainers_among(ranks.values())
        if profile.stopping_at is None and never_trained and any_failed(ranks.values()):
            profile.stop(ranks, at)
        profile.end_attempt(ranks, at)
        self._one_failed |= profile.close(at) == "failed"
        if self._beside.pop(profile, None) is None:
            self._profile, self._followed = None, {}
        for process in ranks.values():
            if process in self._descendants.pool:
                self._descendants.forget(process)


def _first_start(processes: Iterable[Descendant]) -> float:
    return min(process.started_at for process in processes)


def _stop_if_vanished(profile: CommandProfile, ranks: Ranks) -> None:
    vanished = [gone.died_at for gone in ranks.values() if gone.vanished and gone.died_at]
    if profile.stopping_at is None and vanished:
        profile.stop(ranks, min(vanished))


def _over_at(ranks: Ranks, now: float) -> float | None:
    """When the last of them died, once their exit codes are in or no longer to be expected."""
    deaths = [process.died_at for process in ranks.values() if process.died_at]
    if not deaths or len(deaths) < len(ranks):
        return None
    known = all(process.exit_code is not None for process in ranks.values())
    return max(deaths) if known or now - max(deaths) > _EXIT_CODE_COMES_WITHIN_S else None


def _is_busy(process: Descendant, now: float) -> bool:
    """Whether it has been done with its first phase, the import of torch, for a while."""
    names, times = process.python.parts(now)
    if process.died_at or set(names) <= {"interpreter"}:
        return False
    ends = (end for name, end in zip(names, times[1::2], strict=True) if name == "import_torch")
    return now - next(ends, process.started_at) > _NO_AGENT_AFTER_S
