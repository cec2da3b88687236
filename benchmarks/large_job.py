"""The journals of a simulated job of any size, record for record as real agents write them.

Each node has 8 probed workers. A step takes 10 s, every rank saves its shard every 40 steps, and
an attempt lasts 10 minutes on average. At 2,048 nodes and 100 restarts that is about 0.6 GB.
"""

import argparse
import json
import random
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from ft_profiling.journal import FORMAT, SUFFIX, VERSION
from ft_profiling.journal.writer import as_lines
from ft_profiling.monitor.event_logs import SaveLog
from ft_profiling.monitor.probed_process import Event
from ft_profiling.recording.step_log import StepLog
from ft_profiling.version import __version__
from ft_profiling.worker import slot

WORKERS = 8
_BEGAN = 1_800_000_000.0
_LAUNCH = "20270115-080000-5eed5eed"
_STEP_S, _SAVE_S, _SAVE_EVERY, _TIMEOUT_S = 10.0, 12.0, 40, 600.0
_ANY_RANK = -7  # stands for a node's lowest rank in the lines that all nodes share
_PARTS = ["interpreter", "import_torch", "process_group", "checkpoint_load"]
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
    training: dict[bool, str]  # the lines of steps and saves, by whether the node has rank 0
    fault: str | None
    rank: int
    failed: float


def write_large_job(folder, nodes, restarts, seed=0):
    """The job succeeds. A lost node comes back under its name, so it has one journal more."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rounds = _plan(random.Random(seed), nodes, restarts)
    for index in range(nodes):
        _Agent(folder, index, nodes, random.Random(f"{seed}/{index}")).live(rounds)
    return folder


def kept_large_job(nodes, restarts):
    """The folder of such a job in the temporary directory, written the first time only."""
    recipe = zlib.crc32(Path(__file__).read_bytes())
    folder = Path(tempfile.gettempdir(), f"ft-profiling-job-{nodes}x{restarts}-{recipe:08x}")
    if not folder.is_dir():
        draft = tempfile.mkdtemp(prefix=f"{folder.name}-")
        write_large_job(draft, nodes, restarts).rename(folder)
    return folder


def _plan(chance, nodes, restarts):
    records = []
    logs = {it: (StepLog(records.append), SaveLog(True), SaveLog(False)) for it in (True, False)}
    rounds, met, saved = [], _BEGAN + 25, 0
    for number in range(restarts + 1):
        first_step = met + chance.uniform(55, 75)
        numbers = range(saved + 1, saved + 1 + chance.randint(10, 110))
        steps = _step_times(chance, numbers, first_step)
        saved = max(saved, numbers[-1] // _SAVE_EVERY * _SAVE_EVERY)
        last_step = steps[-1][1]
        fault = chance.choices([*_FAULTS], [*_FAULTS.values()])[0] if number < restarts else None
        # A few nodes are behind most hardware faults.
        share = chance.choice((0.3, 0.3, 0.7, chance.random())) if fault == "ecc" else None
        rank = int((share or chance.random()) * nodes * WORKERS)
        if nodes == 1 and fault == "lost":
            fault = "SIGKILL"
        failed = last_step + _SAVE_S * (numbers[-1] == saved) + chance.uniform(1, _STEP_S - 1)
        training = {leads: _training(steps, leads, records, *logs[leads]) for leads in logs}
        rounds.append(_Round(number, met, first_step, last_step, training, fault, rank, failed))
        met = failed + chance.uniform(36, 40) + {"hang": _TIMEOUT_S, "lost": 120}.get(fault, 0)
    return rounds


def _step_times(chance, numbers, at):
    steps = []
    for number in numbers:
        steps.append((number, at))
        at += _STEP_S * chance.uniform(0.99, 1.02) + _SAVE_S * (number % _SAVE_EVERY == 0)
    return steps


def _training(steps, leads, records, log, own_saves, other_saves):
    """Thinned by the agent's own code."""
    log.restart(_ANY_RANK, "script", leads)
    records.clear()
    for number, at in steps:
        log.add(number, at)
        if number % _SAVE_EVERY == 0:
            log.keep_latest()
            for worker in range(WORKERS):
                saves = other_saves if worker else own_saves
                saves.add(Event(at + _SAVE_S - 0.4 + worker / 20, at + 0.01, slot.SAVED), None)
                records += filter(None, [saves.take(everything=False)])
        log.flush(everything=False)
    log.flush()
    return as_lines(records).decode().rstrip()


class _Agent:
    def __init__(self, folder, index, nodes, chance):
        self._folder, self._index, self._nodes, self._chance = folder, index, nodes, chance
        self._name = f"gpu-{index:04}"
        self._ranks = range(index * WORKERS, (index + 1) * WORKERS)
        self._slow = index % 400 == 5  # often late to leave, and then late for the rendezvous

    def live(self, rounds):
        ready = self._launch(_BEGAN)
        for round_ in rounds:
            self._start(round_, ready)
            training = round_.training[self._index == 0]
            self._lines.append(training.replace(f":{_ANY_RANK},", f":{self._ranks[0]},"))
            if round_.fault is None:
                self._record(round_.failed, "finished")
                self._record(round_.failed + self._chance.uniform(1, 2), "end", outcome="succeeded")
            elif round_.fault == "lost" and round_.rank in self._ranks:
                self._write()
                ready = self._launch(round_.failed + 130)
            else:
                ready = self._stop(round_)
        self._write()

    def _record(self, moment, kind, /, **fields):
        rest = "," + _encode(fields)[1:] if fields else "}"
        self._lines.append(f'{{"t":{moment:.6f},"k":"{kind}"{rest}')

    def _write(self):
        path = self._folder / f"{self._name}-{self._journal}{SUFFIX}"
        path.write_text("\n".join(self._lines) + "\n")

    def _launch(self, at):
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
        self._record(at + 3, "settings", process_started_at=round(at, 6))
        meeting = {"backend": "c10d", "endpoint": "gpu-0000:29400", "run_id": "simulated"}
        self._record(at + 3, "settings", **meeting, min_nodes=self._nodes, max_nodes=self._nodes)
        limits = {"max_restarts": 1000, "monitor_interval": 0.1, "last_call_timeout": 30.0}
        self._record(at + 3, "settings", entrypoint="python3", **limits)
        self._record(at + 3, "launch", id=_LAUNCH)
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
        times = [round(at, 6) for at in (*times, round_.first_step - _STEP_S - between(1, 4))]
        first_step = round(round_.first_step + between(0, 0.02), 6)
        way = {"rank": self._chance.choice(self._ranks), "names": _PARTS, "times": times}
        self._record(first_step, "initialization", **way, first_step=first_step)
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

    def _stop(self, round_):
        between = self._chance.uniform
        trouble = round_.failed + _TIMEOUT_S * (round_.fault == "hang")
        self._oom_killed = round_.fault == "SIGKILL" and round_.rank in self._ranks
        if round_.fault == "hang":
            self._stall(round_)
        if round_.rank in self._ranks and round_.fault != "hang":
            noticed = trouble + between(0.4, 1.2)
            self._record(noticed, "failure", rank=round_.rank, **_fault(round_.fault, trouble))
            self._record(noticed, "failure_detected")
        elif self._is_victim(round_):
            noticed = trouble + between(2, 4)
            message = _TIMED_OUT if round_.fault == "hang" else _PEER_LOST
            for rank in self._chance.sample(self._ranks, self._chance.randint(1, WORKERS)):
                if rank != round_.rank:
                    raised = _raised(message, noticed - between(0.4, 0.6))
                    self._record(noticed, "failure", rank=rank, **raised)
            self._record(noticed, "failure_detected")
        else:
            noticed = trouble + between(5, 7)
            self._record(noticed, "failure_detected", nodes_waiting=True)
        late = self._slow and self._chance.random() < 0.4
        left = noticed + (between(12, 28) if late else between(1.5, 4))
        self._record(left, "worker_terminated")
        return left + 0.001

    def _is_victim(self, round_):
        distance = abs(round_.rank // WORKERS - self._index)
        return distance <= 1 or self._chance.random() < 0.03

    def _stall(self, round_):
        since = round(round_.last_step, 6)
        ranks = [
            {
                "rank": rank,
                "last_step_at": since,
                "collectives": 900 + (rank != round_.rank),
                "waiting": rank != round_.rank,
                "stack": int(rank == round_.rank),
            }
            for rank in self._ranks
        ]
        stacks = [_STACK + _BACKWARD] + [_STACK + _READING] * (round_.rank in self._ranks)
        self._record(since + 100, "stall", since=since, reported=True, stacks=stacks, ranks=ranks)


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
