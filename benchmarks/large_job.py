"""The journals of a simulated job of any size, record for record as real agents write them.

Each node has 8 probed workers. A step takes 10 s, every rank saves its shard every 40 steps, and
an attempt lasts 10 minutes on average. One node in 400 is slow.
"""

import argparse
import json
import random
import tempfile
import zlib
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from benchmarks import simulated_training
from benchmarks.simulated_training import SAVE_EVERY, STEP_S, WORKERS, Training
from ft_profiling.journal import FORMAT, PULSE_SUFFIX, SUFFIX, VERSION
from ft_profiling.version import __version__

_BEGAN = 1_800_000_000.0
_LAUNCH = "20270115-080000-5eed5eed"
_TIMEOUT_S, _ALIVE_S, _GRACE_S = 600.0, 60.0, 30.0
_QUEUED_S = 120.0
_ORDINARY_KINDS = 3
_PARTS = ["interpreter", "import_torch", "process_group", "checkpoint_load"]
_PLACES = [("imports", name) for name in ("transformers", "datasets", "triton", "numpy", None)]
_PLACES += [("script", f"train.py:{line} in build_model") for line in range(40, 50)]
_PLACES += [
    ("data", "data.py:31 in __init__"),
    ("waiting", "train.py:88 in main"),
    ("compile", None),
]
_STACK = (
    '  File "/opt/llm/train.py", line 212, in <module>\n    main()\n'
    '  File "/opt/llm/train.py", line 187, in main\n    loss = train_step(model, next(batches))\n'
)
_BACKWARD = (
    '  File "/opt/llm/train.py", line 96, in train_step\n    loss.backward()\n'
    '  File "/opt/venv/torch/autograd/graph.py", line 979, in _engine_run_backward\n'
    "    return Variable._execution_engine.run_backward(\n"
)
_READING = '  File "/opt/llm/data.py", line 58, in read_shard\n    return file.read(size)\n'
_PEER_LOST = (
    "DistBackendError: NCCL error: remote process exited or there was a network error, "
    "NCCL version 2.27.5"
)
_TIMED_OUT = "DistBackendError: Watchdog caught collective operation timeout: OpType=ALLREDUCE"
_ERRORS = {
    "ecc": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "oom": "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB.",
    "nan": "FloatingPointError: loss is NaN",
    "storage": "OSError: [Errno 116] Stale file handle: '/data/shard-00417.bin'",
}
_XID = "NVRM: Xid (PCI:0000:3b:00): 48, pid=4107, An uncorrectable double bit error was detected"
_FAULTS = {"ecc": 6, "oom": 3, "nan": 2, "storage": 2, "SIGKILL": 2, "SIGSEGV": 2}
_FAULTS |= {"hang": 1, "lost": 1}
_encode = json.JSONEncoder(separators=(",", ":")).encode


@dataclass
class _Round:
    """What all nodes have in common in one attempt."""

    number: int
    met: float
    first_step: float
    last_step: float
    step: int  # the number of the last
    training: dict[object, str]  # the lines of each kind of node
    fault: str | None
    rank: int
    failed: float


def write_large_job(folder, nodes, restarts, seed=0, steps=(10, 110), requeues=False):
    """The job succeeds. A lost node comes back under its name, so it has one journal more.

    `steps` has the fewest and the most in an attempt. With `requeues`, each restart is one.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rounds = _plan(random.Random(seed), nodes, restarts, steps, _QUEUED_S * requeues)
    for index in range(nodes):
        _Agent(folder, index, nodes, random.Random(f"{seed}/{index}")).live(rounds, requeues)
    return folder


def kept_large_job(nodes, restarts, steps=(10, 110), requeues=False):
    """The folder of such a job in the temporary directory, written the first time only."""
    code = Path(__file__).read_bytes() + Path(simulated_training.__file__).read_bytes()
    recipe = zlib.crc32(code + repr((*steps, requeues)).encode())
    folder = Path(tempfile.gettempdir(), f"ft-profiling-job-{nodes}x{restarts}-{recipe:08x}")
    if not folder.is_dir():
        draft = tempfile.mkdtemp(prefix=f"{folder.name}-")
        write_large_job(draft, nodes, restarts, steps=steps, requeues=requeues).rename(folder)
    return folder


def _path(times, end):
    """The timed parts, and as many sampled places as a real agent keeps."""
    timed = zip(_PARTS, times[::2], times[1::2], strict=True)
    visits = [(part, None, start, until) for part, start, until in timed]
    each = (end - times[-1]) / len(_PLACES)
    for index, (part, where) in enumerate(_PLACES):
        visits.append((part, where, times[-1] + index * each, times[-1] + (index + 1) * each))
    return [
        [part, where, *(round(s, 4) for s in (a - end, b - end, b - a))]
        for part, where, a, b in visits
    ]


def _plan(chance, nodes, restarts, lengths, queued_s):
    kinds = {kind: Training(kind) for kind in range(_ORDINARY_KINDS)}
    kinds |= {"lead": Training("lead", leads=True), "slow": Training("slow", busy=0.95)}
    rounds, met, saved = [], _BEGAN + 25, 0
    for number in range(restarts + 1):
        first_step = met + chance.uniform(55, 75)
        numbers = range(saved + 1, saved + 1 + chance.randint(*lengths))
        steps = simulated_training.step_times(chance, numbers, first_step)
        saved = max(saved, numbers[-1] // SAVE_EVERY * SAVE_EVERY)
        last_step = steps[-1][1]
        fault = chance.choices([*_FAULTS], [*_FAULTS.values()])[0] if number < restarts else None
        # A few nodes are behind most hardware faults.
        share = chance.choice((0.3, 0.3, 0.7, chance.random())) if fault == "ecc" else None
        rank = int((share or chance.random()) * nodes * WORKERS)
        if nodes == 1 and fault == "lost":
            fault = "SIGKILL"
        failed = last_step + simulated_training.time_after(numbers[-1])
        failed += chance.uniform(1, STEP_S - 1)
        training = {name: kind.lines(steps) for name, kind in kinds.items()}
        times = met, first_step, last_step
        rounds.append(_Round(number, *times, numbers[-1], training, fault, rank, failed))
        met = failed + chance.uniform(36, 40) + {"hang": _TIMEOUT_S, "lost": 120}.get(fault, 0)
        met += queued_s
    return rounds


class _Agent:
    def __init__(self, folder, index, nodes, chance):
        self._folder, self._index, self._nodes, self._chance = folder, index, nodes, chance
        self._name = f"gpu-{index:04}"
        self._ranks = range(index * WORKERS, (index + 1) * WORKERS)
        self._slow = index % 400 == 5  # often late to leave, and then late for the rendezvous
        self._kind = "slow" if self._slow else index % _ORDINARY_KINDS if index else "lead"

    def live(self, rounds, requeues):
        ready = self._launch(_BEGAN, 0)
        for round_, following in zip_longest(rounds, rounds[1:]):
            self._start(round_, ready)
            if round_.fault is None:
                first = {"rank": self._ranks[0], "left_at": round(round_.failed - 0.5, 6)}
                self._record(round_.failed, "finished", **first)
                self._record(round_.failed + self._chance.uniform(1, 2), "end", outcome="succeeded")
                self._write()
            elif round_.fault == "lost" and round_.rank in self._ranks:
                self._vanish(round_.failed)
                ready = None if requeues else self._launch(round_.failed + 130, 0)
            else:
                ready = self._stop(round_)
            if requeues and following:
                if ready:
                    self._record(ready, "end", outcome="failed")
                    self._write()
                ready = self._launch(following.met - 25, following.number)

    def _record(self, moment, kind, /, **fields):
        while moment - self._latest > _ALIVE_S:
            self._record(self._latest + _ALIVE_S, "alive")
        self._latest = max(self._latest, moment)
        rest = "," + _encode(fields)[1:] if fields else "}"
        self._lines.append(f'{{"t":{moment:.6f},"k":"{kind}"{rest}')

    def _write(self):
        path = self._folder / f"{self._name}-{self._journal}{SUFFIX}"
        path.write_text("\n".join(self._lines) + "\n")
        return path

    def _vanish(self, at):
        pulse = {"journal": self._journal, "t": at, "pending": [], "wall": at, "stamp": at}
        pulse["memory"] = [350 << 30, 1 << 40, False]
        self._write().with_suffix(PULSE_SUFFIX).write_text(_encode(pulse) + "\n")

    def _launch(self, at, number):
        at += self._chance.uniform(0, 8)
        self._journal = f"{self._chance.getrandbits(48):012x}"
        header = {
            "format": FORMAT,
            "version": VERSION,
            "journal": self._journal,
            "launch": f"{_LAUNCH[:-8]}{self._journal[:8]}",
            "job_id": "simulated",
            "node": self._name,
            "host": self._name,
            "slurm_job": None,
            "slurm_restarts": 0,
            "started_at": round(at + 3, 6),
            "replay": False,
            "redacted": True,
            "process": {"pid": 4100, "start_ticks": "247192", "pid_space": self._name},
            "versions": {"ft_profiling": __version__, "python": "3.11.7", "torch": "2.13.0"},
        }
        self._lines, self._cycles, self._oom_killed = [_encode(header)], 0, False
        self._latest = at + 3
        self._record(at + 3, "settings", process_started_at=round(at, 6), import_torch_s=2.5)
        meeting = {"backend": "c10d", "endpoint": "gpu-0000:29400", "run_id": "simulated"}
        self._record(at + 3, "settings", **meeting, min_nodes=self._nodes, max_nodes=self._nodes)
        limits = {"max_restarts": 1000, "monitor_interval": 0.1, "last_call_timeout": 30.0}
        self._record(at + 3, "settings", entrypoint="train.py", shares_store=False, **limits)
        self._record(at + 3, "launch", id=f"{_LAUNCH}-{number}" if number else _LAUNCH)
        return at + 3.01

    def _start(self, round_, ready):
        between = self._chance.uniform
        met = round_.met + between(0, 0.9)
        self._record(ready, "rendezvous_started")
        size = {"world_size": self._nodes * WORKERS, "node_count": self._nodes}
        self._record(
            met, "rendezvous_completed", round=round_.number, group_rank=self._index, **size
        )
        self._record(met + 0.0001, "worker_start_started")
        self._record(met + between(0.02, 0.06), "worker_start_completed")
        imported = met + between(7, 11) + 9 * self._slow
        joined = round_.met + between(27, 28)
        times = [met + 0.06, met + 0.2, met + 0.3, imported, imported + 0.1, joined, joined + 1]
        times = [round(at, 6) for at in (*times, round_.first_step - STEP_S - between(1, 4))]
        first_step = round(round_.first_step + between(0, 0.02), 6)
        way = {"rank": self._chance.choice(self._ranks), "names": _PARTS, "times": times}
        way["first_step"] = first_step
        if self._chance.random() < 0.05:  # the agent looked between two ranks' first steps
            self._record(first_step, "initialization", **way, awaits_others=True)
        self._record(first_step, "initialization", **way, path=_path(times, first_step))
        used = {
            "cpu_cores": round(between(14, 22), 3),
            "cpu_limit_cores": 96.0,
            "throttled_s": round(between(0, 14), 3) if self._slow else 0.0,
            "memory_bytes": self._chance.randrange(300 << 30, 400 << 30),
            "memory_limit_bytes": 1 << 40,
            "oom_kills": int(self._oom_killed),
        }
        self._record(first_step, "resources", cycle=self._cycles, **used)
        self._cycles += 1
        self._lines.append(simulated_training.for_node(round_.training[self._kind], self._index))
        self._latest = round_.last_step

    def _stop(self, round_):
        between = self._chance.uniform
        trouble = round_.failed + _TIMEOUT_S * (round_.fault == "hang")
        self._oom_killed = round_.fault == "SIGKILL" and round_.rank in self._ranks
        if round_.fault == "hang":
            self._stall(round_)
        raised = []
        if round_.rank in self._ranks and round_.fault != "hang":
            noticed = trouble + between(0.4, 1.2)
            self._fail(noticed, round_, round_.rank, _fault(round_.fault, trouble))
            self._record(noticed, "failure_detected")
            if round_.fault == "ecc":
                found = {"source": "kernel_log", "text": _XID, "category": "hardware", "pid": 4107}
                self._record(noticed + 0.3, "machine", at=round(trouble, 6), **found)
        elif self._is_victim(round_):
            noticed = trouble + between(2, 4)
            message = _TIMED_OUT if round_.fault == "hang" else _PEER_LOST
            for rank in self._chance.sample(self._ranks, self._chance.randint(1, WORKERS)):
                if rank != round_.rank:
                    self._fail(noticed, round_, rank, _raised(message, noticed - between(0.4, 0.6)))
                    raised.append(rank)
            self._record(noticed, "failure_detected")
        else:
            noticed = trouble + between(5, 7)
            self._record(noticed, "failure_detected", nodes_waiting=True)
        late = self._slow and self._chance.random() < 0.4
        left = noticed + (between(12, 28) if late else between(1.5, 4))
        for rank in raised[:1]:
            self._record(noticed + 1, "exited", rank=rank, exit_code=1)
        if round_.fault == "hang" and round_.rank in self._ranks:
            left = noticed + _GRACE_S - 2
            self._record(left, "force_killed", ranks=[round_.rank])
        self._record(left, "worker_terminated")
        return left + 0.001

    def _fail(self, noticed, round_, rank, how):
        self._record(noticed, "failure", rank=rank, step=round_.step, pid=4107, **how)

    def _is_victim(self, round_):
        distance = abs(round_.rank // WORKERS - self._index)
        return distance <= 1 or self._chance.random() < 0.03

    def _stall(self, round_):
        since = round(round_.last_step, 6)
        ranks = [_stalled(rank, round_, since) for rank in self._ranks]
        stacks = [_STACK + _BACKWARD] + [_STACK + _READING] * (round_.rank in self._ranks)
        groups = {"nccl:0": ["default_pg", [[0, self._nodes * WORKERS, 1]]]}
        stall = {"since": since, "reported": True, "ranks": ranks, "stacks": stacks}
        for at in (since + 100, round_.failed + _TIMEOUT_S):  # as it is logged, and as it ends
            self._record(at, "stall", **stall, groups=groups)


def _stalled(rank, round_, since):
    state = {"rank": rank, "last_step_at": since, "since": since + 16, "step": round_.step}
    if rank == round_.rank:
        stuck = {"waiting": False, "stack": 1, "where": "data.py:58 in read_shard"}
        return {**state, **stuck, "pending": [], "entered": {"nccl:0": 900}}
    waiting = {"waiting": True, "stack": 0, "where": "train.py:96 in train_step"}
    pending = [["nccl:0", 901, "all_reduce", False, None, "[[4096, 4096]]", False]]
    return {
        **state,
        **waiting,
        "call": "all_reduce",
        "pending": pending,
        "entered": {"nccl:0": 901},
    }


def _fault(fault, at):
    if fault in _ERRORS:
        return _raised(_ERRORS[fault], at)
    died = {"type": "signal", "at": round(at, 6), "died_at": round(at, 6), "signal": fault}
    return {**died, "oom_killed": True} if fault == "SIGKILL" else died


def _raised(message, at):
    return {
        "type": "exception",
        "at": round(at, 6),
        "message": message,
        "traceback": f"Traceback (most recent call last):\n{_STACK}{_BACKWARD}{message}\n",
        "exit_code": 1,
        "died_at": round(at + 0.3, 6),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--nodes", type=int, default=2048)
    parser.add_argument("--restarts", type=int, default=100)
    given = parser.parse_args()
    write_large_job(given.folder, given.nodes, given.restarts)


if __name__ == "__main__":
    main()
