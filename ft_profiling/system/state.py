"""Everything that is global to a launcher's process."""

import os
import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass
class ProcessState:
    """What is typed Any belongs to a layer above this one."""

    lock: threading.RLock = field(default_factory=threading.RLock)  # for the next two
    enabled: bool = True
    default_profiler: Any = None
    directory: str | None = None  # as given to `ft-profile run`
    import_torch_s: float | None = None  # as timed by it
    recorders: set[Any] = field(default_factory=set)  # those that are not closed yet
    sidecars: set[Any] = field(default_factory=set)
    folder_sidecar: Any = None  # shared by all recorders
    profiled_agents: set[int] = field(default_factory=set)  # the ids of those that run
    has_had_agent: bool = False
    worker_profile: Any = None  # of a launcher in which we met no agent
    warned: set[str] = field(default_factory=set)
    # By thread, since torch gives us no way to pass these from one hook to the next.
    awaiting_agent: dict[int, Any] = field(default_factory=dict)
    starting_workers: dict[int, Any] = field(default_factory=dict)

    def disown(self) -> None:
        """A forked child has none of our threads, and records nothing for its parent."""
        for inherited in (*self.recorders, *self.sidecars):
            inherited.disown()
        self.lock, self.folder_sidecar = threading.RLock(), None
        self.recorders, self.sidecars = set(), set()


state = ProcessState()
os.register_at_fork(after_in_child=state.disown)
