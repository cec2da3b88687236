"""The fixed sets of words that histories and reports use. docs/report.md explains the report's."""

from typing import Literal, get_args

WorkerFailure = Literal["exception", "signal", "exit", "unknown"]
NotAFailure = Literal["interrupted", "relaunch", "membership_change", "rollback"]
CauseType = Literal[WorkerFailure, NotAFailure, "hang", "node_lost", "agent_error"]
Category = Literal[
    "out_of_memory",
    "hardware",
    "network",
    "storage",
    "collective_timeout",
    "peer_lost",
    "numerical",
    "user_code",
    "crash",
]
Reason = Literal["time_limit", "preempted", "cancelled", "requeued", "node_failure", "evicted"]
EvidenceSource = Literal[
    "worker",
    "agent",
    "stacks",
    "flight_recorder",
    "cgroup",
    "kernel_log",
    "nvml",
    "slurm",
    "kubernetes",
    "log",
]
Absence = Literal["stopped", "silent", "left"]  # why a rank did not say where it stood
Ending = Literal["succeeded", "failed", "interrupted", "unknown"]
Outcome = Literal[Ending, "running"]
Action = Literal["done", "restart", "exclude", "stop", "wait"]
NodeState = Literal[
    "starting", "standby", "running", "stalled", "restarting", "ended", "lost", "unknown"
]
CycleKind = Literal["startup", "restart", "final"]
Recovery = Literal["new_workers", "in_process", "replica"]
CycleEnd = Literal["step", "worker_start", "failure", "job_end"]
PhaseName = Literal[
    "detection",
    "termination",
    "rescheduling",
    "rendezvous",
    "worker_start",
    "initialization",
    "other",
]
Share = Literal[
    "productive",
    "redone",
    "startup",
    "restart",
    "rescheduling",
    "checkpoint",
    "other",
    "stalled",
    "side_work",
    "slow",
    "degraded",
    "parked",
]
SlowdownKind = Literal["stall", "side_work", "straggler", "imbalance", "input", "pace"]
SlowdownOrigin = Literal["stage", "cpu", "node"]
CaptureKind = Literal["stacks", "torch", "jax"]
CaptureState = Literal["in_progress", "succeeded", "failed", "timed_out"]

# What a source may be unable to show of a node.
BlindSpot = Literal[
    "steps",  # training steps, so that having none says nothing
    "liveness",  # that the node is still there, so that its silence says nothing
    "event_times",  # a time for every event: one line may stand for several, and some have none
    "clock",  # when it ran or made its steps, so that time may be missing before and after it
    "worker_starts",  # rendezvous and worker starts
    "launcher_start",
    "rounds",  # the numbers of the rendezvous
    "date",  # the year or the time zone
    "host",  # which machine it is, so that its name means nothing outside its launch
    "placement",  # where its ranks ran: it stands for all those whose node is not known
]

WORKER_FAILURES: tuple[WorkerFailure, ...] = get_args(WorkerFailure)
NOT_FAILURES: tuple[NotAFailure, ...] = get_args(NotAFailure)
ENDINGS: tuple[Ending, ...] = get_args(Ending)
PHASES: tuple[PhaseName, ...] = get_args(PhaseName)
SHARES: tuple[Share, ...] = get_args(Share)
LAUNCHER_SPANS = ("launcher_import_torch", "launcher_start")  # parts of the phase `other`
