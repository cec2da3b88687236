"""A host's tasks and the Pythons below them, and which of those are ranks. Times are Unix time."""

import contextlib
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ft_profiling.launchers.command import messages
from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.monitor.worker_process import WorkerProcess, last_error
from ft_profiling.system.processes import is_running

# Each keeps a page of /dev/shm for its notes, and one that has saved something its slot as well.
_MOST_DEAD_HELPERS, _MOST_DEAD_WITH_SLOTS = 64, 2


@dataclass(eq=False)
class Task:
    """One `ft-profile exec`."""

    began: float
    rank: int | None
    command: int | None = None  # its pid
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signals: dict[int, float] = field(default_factory=dict)  # when each last came


@dataclass(eq=False)
class Descendant:
    python: ProbedProcess
    task: Task | None
    parent: "Descendant | None"
    started_at: float
    rank: int | None  # by the process group, or else the launcher's variables
    world_size: int | None
    local_size: int | None
    entrypoint: str | None
    numbered: bool  # it was given a rank, and did not just inherit its parent's
    invocation: int  # equal for runs with the same arguments and settings
    follows: bool = False  # it runs the script of one that trained and is gone
    launches: bool = False  # a Python below it trains
    endpoint: str | None = None
    called_at: float | None = None  # when it last set about joining a process group
    joined_at: float | None = None
    died_at: float | None = None
    exit_code: int | None = None  # may stay unknown

    @property
    def stepped(self) -> bool:
        return self.python.source is not None

    @property
    def in_group(self) -> bool:
        return self.called_at is not None

    @property
    def joined(self) -> bool:
        return self.joined_at is not None

    @property
    def trains(self) -> bool:
        set_out = self.in_group or self.stepped or self._failed_on_the_way
        return set_out and not self.helps_a_trainer

    @property
    def _failed_on_the_way(self) -> bool:
        """To its first step. A Python's helpers run its script too, and are often just killed."""
        if self.follows and self.parent is None:
            return self.failed or self.vanished
        return self.follows and self.failed and self.python.raised is not None

    @property
    def helps_a_trainer(self) -> bool:
        """One that steps has started it, and not as another rank. It may step too, as to probe."""
        if self.in_group and (self.world_size or 1) > 1:
            return False
        stepping = (above for above in self.ancestors() if above.stepped)
        return any(not self.numbered or (above.rank or 0) == self.rank for above in stepping)

    @property
    def failed(self) -> bool:
        if self.died_at is None or self.exit_code is not None:
            # As Jupyter does to a kernel that has done its work, and is slow to exit.
            hurried = self.exit_code == -signal.SIGTERM and self.python.leaving_at is not None
            return last_error(self.python) is not None if hurried else bool(self.exit_code)
        return last_error(self.python) is not None

    @property
    def vanished(self) -> bool:
        """It died without passing Python's exit, and only its parent saw its exit code."""
        unexplained = self.died_at is not None and self.exit_code is None and not self.failed
        return unexplained and self.python.leaving_at is None

    @property
    def last_seen_at(self) -> float:
        python = self.python
        raised_at = python.raised.at if python.raised else None
        signs = python.last_step_at, python.leaving_at, raised_at
        return max(filter(None, signs), default=self.started_at)

    def ancestors(self) -> Iterator["Descendant"]:
        parent = self.parent
        while parent is not None:
            yield parent
            parent = parent.parent


class Descendants:
    def __init__(self, folder: Path, epoch: float) -> None:
        self._folder, self._epoch = folder, epoch
        self.tasks: dict[int, Task] = {}
        self._by_pid: dict[int, Descendant] = {}
        self.pool: list[Descendant] = []  # all that belong to no finished attempt, oldest first

    def refresh(self) -> None:
        for process in self.pool:
            if process.died_at is None:
                process.python.refresh()
            for above in process.ancestors() if process.trains else ():
                above.launches = True

    def take(self, message: messages.Message) -> Descendant | None:
        """Returns the process if the message is the first from it."""
        at = round(message.t + self._epoch, 6)
        task, known = self.tasks.get(message.pid), self._by_pid.get(message.pid)
        match message:
            case messages.TaskBegan():
                self.tasks[message.pid] = Task(round(message.began + self._epoch, 6), message.rank)
            case messages.CommandStarted() if task:
                task.command, task.started_at = message.command, at
            case messages.TaskSignalled() if task:
                task.signals[message.number] = at
            case messages.TaskExited() if task and task.ended_at is None:
                task.ended_at, task.exit_code = at, message.exit_code
                self._ended(self._by_pid.get(task.command or 0), at, message.exit_code)
            case messages.PythonStarted():
                return self._meet(message, at, known if known and not known.died_at else None)
            case messages.Spawned() if known:
                known.rank, known.numbered = message.rank, True
            case messages.GroupCalled() if known:
                known.rank = known.rank if message.rank is None else message.rank
                known.world_size = message.world_size or known.world_size
                known.endpoint, known.called_at = message.endpoint, at
                known.joined_at = at if message.joined else known.joined_at
            case messages.Ended():
                self._ended(known, at, message.exit_code)
        return None

    def _meet(
        self, said: messages.PythonStarted, at: float, before_exec: Descendant | None
    ) -> Descendant | None:
        parent = self._by_pid.get(said.parent)
        numbered = said.rank is not None and (parent is None or said.rank != parent.rank)
        if before_exec:
            before_exec.entrypoint = said.entrypoint or before_exec.entrypoint
            if not before_exec.in_group:
                before_exec.rank, before_exec.numbered = said.rank, numbered
            return None
        is_its_script = parent is not None and said.entrypoint in (None, parent.entrypoint)
        self._by_pid[said.pid] = found = Descendant(
            python=ProbedProcess(self._folder / said.stem, self._epoch, at),
            task=parent.task if parent else self.tasks.get(said.parent),
            parent=parent,
            started_at=at,
            rank=said.rank,
            world_size=said.world_size,
            local_size=said.local_size,
            entrypoint=said.entrypoint or (parent.entrypoint if parent else None),
            numbered=numbered,
            invocation=parent.invocation if parent and is_its_script else said.invocation,
        )
        self._end_predecessors(found)
        found.follows = any(_precedes(old, found) for old in self.pool)
        self.pool.append(found)
        if found.task and found.task.command == said.pid and found.task.ended_at:
            self._ended(found, found.task.ended_at, found.task.exit_code)
        return found

    def _end_predecessors(self, new: Descendant) -> None:
        """On a busy host a death may be noticed only after the rank's next process has begun."""
        self.refresh()
        for old in self.pool:
            as_its_rank = new.rank in (None, old.rank) and old not in new.ancestors()
            may_precede = as_its_rank and (old.trains or old.follows)
            if may_precede and old.last_seen_at < new.started_at and not is_running(old.python.pid):
                old.died_at = min(new.started_at, old.died_at or new.started_at)

    def _ended(self, process: Descendant | None, at: float, exit_code: int | None) -> None:
        if process is None:
            return
        process.python.refresh()
        process.died_at = min(at, process.died_at or at)
        process.exit_code = exit_code if process.exit_code is None else process.exit_code
        # A data loader starts helpers without end.
        helpers = [process for process in self.pool if process.died_at and not process.trains]
        with_slots = [process for process in helpers if process.python.has_slot]
        if len(with_slots) > _MOST_DEAD_WITH_SLOTS:
            self.forget(min(with_slots, key=lambda process: process.numbered))
        elif len(helpers) > _MOST_DEAD_HELPERS:
            self.forget(min(helpers, key=lambda process: process.numbered))

    def forget(self, process: Descendant) -> None:
        self.pool.remove(process)
        if process.died_at is not None:
            if self._by_pid.get(process.python.pid) is process:
                del self._by_pid[process.python.pid]
            for path in self._folder.glob(f"{Path(process.python.stem).name}.*"):
                with contextlib.suppress(OSError):
                    path.unlink()

    def as_worker(self, process: Descendant, rank: int) -> WorkerProcess:
        """With a view of the slot of its own, since another thread reads it."""
        worker = WorkerProcess(rank, process.python.pid, lambda: process.exit_code)
        worker.pythons = [ProbedProcess(Path(process.python.stem), self._epoch, process.started_at)]
        worker.pythons[0].rank = rank
        return worker


def _precedes(old: Descendant, new: Descendant) -> bool:
    alike = old.parent is new.parent and (old.entrypoint, old.rank) == (new.entrypoint, new.rank)
    return alike and new.entrypoint is not None and old.trains and old.died_at is not None


def trainers_among(processes: Iterable[Descendant]) -> list[Descendant]:
    return [process for process in processes if process.trains]


def any_failed(processes: Iterable[Descendant]) -> bool:
    return any(process.failed for process in processes)


def successors(pool: list[Descendant]) -> list[Descendant]:
    """Those that train as a rank which had died when they began, as in a shell's retry loop."""
    trainers = trainers_among(pool)
    deaths = [(old.rank or 0, old.died_at) for old in trainers if old.died_at is not None]
    return [
        new
        for new in trainers
        if any(rank == (new.rank or 0) and at <= new.started_at for rank, at in deaths)
    ]


def ranks_among(pool: list[Descendant]) -> dict[int, Descendant]:
    """Those that train, and for any other rank the Python that its launcher started for it."""
    trainers = trainers_among(pool)
    trainers.sort(key=lambda process: (not process.stepped, not process.in_group))
    ranks: dict[int, Descendant] = {}
    for process in trainers:
        # An inference server beside the trainers has a process group of its own.
        if not process.joined or process.world_size == trainers[0].world_size:
            ranks.setdefault(process.rank or 0, process)
    launched = (process for process in pool if process.trains or process.numbered)
    launchers = {above for process in launched for above in process.ancestors()}
    others = (process for process in pool if not process.trains)
    expected = [process for process in others if process.died_at is None or process.failed]
    for process in reversed(expected):
        if process.numbered and process not in launchers:
            ranks.setdefault(process.rank or 0, process)
    return dict(sorted(ranks.items())) or sole_rank(expected)


def sole_rank(pool: list[Descendant]) -> dict[int, Descendant]:
    """The latest Python that no other one started."""
    return dict(enumerate([process for process in pool if process.parent is None][-1:]))
