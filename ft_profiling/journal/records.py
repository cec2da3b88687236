"""Every line of a journal and of its pulse, declared once for the writer and the reader.

docs/journal.md says what the fields mean. `t` is the record's time. A field that is left at its
default is not written.
"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from ft_profiling.journal import FORMAT, VERSION
from ft_profiling.model.collectives import Operation
from ft_profiling.model.machine import MemoryUse
from ft_profiling.model.places import Visit

LATEST = 1e11  # past the year 5000
LARGEST = 2**53
Number = Annotated[float, Meta(gt=-LATEST, lt=LATEST)]
Whole = Annotated[int, Meta(gt=-LARGEST, lt=LARGEST)]


class Header(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    journal: str
    launch: str
    job_id: str | None = None
    node: str
    host: str | None = None
    slurm_job: str | None = None
    slurm_restarts: Whole | None = 0
    started_at: Number
    replay: Any = False
    process: Any = None
    versions: Any = None
    job_name: str | None = None
    user: str | None = None
    slurm_array: str | None = None
    pod: str | None = None
    redacted: bool = False


class Record(Struct, tag_field="k", omit_defaults=True, gc=False):
    t: Number


class NodeRecord(Record, kw_only=True):
    node: str | None = None  # given if it is about another participant


class EventRecord(NodeRecord, kw_only=True):
    group_rank: Whole | UnsetType | None = UNSET
    round: Whole | UnsetType | None = UNSET
    world_size: Whole | UnsetType | None = UNSET
    node_count: Whole | UnsetType | None = UNSET


class FailureDetected(EventRecord, tag="failure_detected", kw_only=True):
    nodes_waiting: bool = False


class WorkerTerminated(EventRecord, tag="worker_terminated"):
    pass


class RendezvousStarted(EventRecord, tag="rendezvous_started"):
    pass


class RendezvousCompleted(EventRecord, tag="rendezvous_completed"):
    pass


class WorkerStartStarted(EventRecord, tag="worker_start_started"):
    pass


class WorkerStartCompleted(EventRecord, tag="worker_start_completed"):
    pass


class FailureRecord(NodeRecord, tag="failure", kw_only=True):
    type: str  # a CauseType, or one that a later release has added
    at: Number | None = None
    rank: Whole | None = None
    exit_code: Whole | None = None
    signal: str | None = None
    message: str | None = None
    traceback: str | None = None
    died_at: Number | None = None
    oom_killed: bool | None = None
    only_left: bool = False
    died_slowly: bool = False
    carried_on: bool = False
    step: Whole | None = None
    pid: Whole | None = None
    printed: str | None = None


class ExitedRecord(NodeRecord, tag="exited"):
    rank: Whole | None
    exit_code: Whole | None = None


class ForceKilledRecord(NodeRecord, tag="force_killed"):
    ranks: list[Whole]


class LastToExitRecord(NodeRecord, tag="last_to_exit"):
    rank: Whole
    where: str


class FinishedRecord(NodeRecord, tag="finished"):
    rank: Whole | None = None  # the first to leave
    left_at: Number | None = None


class RecoveryRecord(NodeRecord, tag="recovery"):
    same_state: bool = False
    world_size: Whole | None = None  # if it may have changed
    noticed: Number | None = None  # by the last rank, where the stop was recorded at a death


class LongSteps(Struct, gc=False, array_like=True, omit_defaults=True):
    number: Whole
    busy_s: Number
    waits: Whole = 0
    waited_s: Number = 0.0


class StepsRecord(NodeRecord, tag="steps", kw_only=True):
    rank: Whole | None = None
    source: str
    numbered: bool
    numbers: list[int]
    times: list[Number]
    on_accelerator: bool = False
    long: list[LongSteps] = []
    resumed_at: Whole | None = None
    skipped: Whole = 0


class SaveRecord(NodeRecord, tag="save"):
    start: Number
    by_lead: bool
    completed: bool
    step: Whole | None = None
    keys: list[str] = []
    size: Whole = 0
    for_torch: bool = False
    since: Number | None = None
    path: str | None = None
    with_optimizer: bool = False
    gone: list[str] = []
    guessed: bool = False
    spare: str | None = None
    ranks: list[Whole] = []
    diverged: bool = False
    vacated: list[str] = []
    parts: list[str] = []
    weights: str | None = None
    networks: Whole = 1


class LoadRecord(NodeRecord, tag="load"):
    keys: list[str]
    and_more: bool = False
    path: str | None = None
    predecessor: str | None = None
    with_optimizer: bool = False


class SideWorkRecord(NodeRecord, tag="side_work"):
    start: Number
    name: str
    ranks: list[Whole]
    since: Number | None = None


class CollectionRecord(NodeRecord, tag="collection"):
    seconds: Number
    ranks: list[Whole]


class SplitsRecord(NodeRecord, tag="splits", kw_only=True):
    start: Number
    age: Number
    steps: Annotated[int, Meta(gt=0, lt=LARGEST)]
    step: Annotated[float, Meta(ge=1e-6, lt=LATEST)]
    ranks: list[Whole]
    busy: list[Whole]
    data: list[Whole]
    gc: list[Whole]
    peers: list[Whole]
    spread: list[Whole]
    starved: list[Whole | None]
    first: Whole
    samples: list[tuple[Whole, ...]]
    stages: list[Whole | None] = []
    on_device: bool = False
    on_accelerator: bool = False


class InitializationRecord(NodeRecord, tag="initialization"):
    rank: Whole | None
    names: list[str]
    times: list[Number]
    first_step: Number | None = None
    awaits_others: bool = False
    expected_to_step: bool = False
    path: list[Visit] = []


class StalledRank(Struct, gc=False, omit_defaults=True):
    rank: Whole
    last_step_at: Number | None = None
    phase: str | None = None
    collectives: Whole | None = None
    waiting: bool | None = None
    stack: int | UnsetType = UNSET  # an index into the record's stacks
    where: str | None = None
    call: str | None = None
    waits_for: Whole | None = None
    pending: list[Operation] | None = None  # None without Flight Recorder
    entered: dict[str, Whole] | None = None
    absence: str | None = None
    error: str | None = None
    since: Number | None = None
    moving: bool = False
    working: bool = False
    step: Whole | None = None
    dead_thread: str | None = None


class StalledGroup(Struct, gc=False, array_like=True):
    description: str | None
    members: list[tuple[Whole, Whole, Whole]]  # the arguments of ranges


class StallRecord(NodeRecord, tag="stall"):
    since: Number
    reported: bool
    ranks: list[StalledRank]
    stacks: list[str | None]
    groups: dict[str, StalledGroup] | None = None  # those in which a rank waits
    worked_until: Number | None = None


class MachineRecord(NodeRecord, tag="machine"):
    at: Number
    source: str
    text: str
    category: str | None = None
    pid: Whole | None = None


class ResourcesRecord(NodeRecord, tag="resources"):
    cycle: Whole
    cpu_cores: Number | None = None
    cpu_limit_cores: Number | None = None
    throttled_s: Number | None = None
    memory_bytes: Whole | None = None
    memory_limit_bytes: Whole | None = None
    oom_kills: Whole | None = None


class SettingsRecord(Record, tag="settings"):
    launcher: str | UnsetType = UNSET
    backend: str | UnsetType | None = UNSET
    endpoint: str | UnsetType | None = UNSET
    run_id: str | UnsetType | None = UNSET
    entrypoint: str | UnsetType | None = UNSET
    min_nodes: Number | UnsetType = UNSET
    max_nodes: Number | UnsetType = UNSET
    max_restarts: Number | UnsetType = UNSET
    monitor_interval: Number | UnsetType = UNSET
    last_call_timeout: Number | UnsetType = UNSET
    shares_store: bool | UnsetType = UNSET  # with its workers, from one attempt to the next
    process_started_at: Number | UnsetType = UNSET
    import_torch_s: Number | UnsetType | None = UNSET  # the agent's own; None if it was not timed
    lighthouse: str | UnsetType = UNSET
    replica: str | UnsetType = UNSET
    resumed_unseen: Whole | UnsetType = UNSET


class LaunchRecord(Record, tag="launch"):
    id: str


class SpanStarted(Record, tag="span_started"):
    id: Any
    name: str


class SpanEnded(Record, tag="span_ended"):
    id: Any


class WarningRecord(Record, tag="warning"):
    text: str


class DroppedRecord(Record, tag="dropped"):
    count: Whole | None


class AliveRecord(Record, tag="alive"):
    pass


class EndRecord(Record, tag="end"):
    outcome: Any  # one that is not known reads as "unknown"


class PulseRecord(Struct, omit_defaults=True):
    journal: str
    t: Number
    pending: list[StepsRecord]
    wall: float | None = None  # by the host's clock, as it is written
    stamp: float | None = None  # by the file system's
    stall: StallRecord | None = None  # one that still lasts
    memory: MemoryUse | None = None


KINDS: dict[str, type[Record]] = {
    str(kind.__struct_config__.tag): kind
    for kind in (
        *Record.__subclasses__(),
        *NodeRecord.__subclasses__(),
        *EventRecord.__subclasses__(),
    )
    if kind not in (NodeRecord, EventRecord)
}
