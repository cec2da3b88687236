"""Unedited gloo jobs in which it is not plain who is at fault: culprits.py STATE SCENE [WORD...]

A rank writes the file STATE/fault-RANK, with the time in it, as it goes wrong.
"""

import ctypes
import datetime
import logging
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import delicate
import torch
import torch.distributed as dist
import trainer

STATE, RANK = Path(sys.argv[1]), int(os.environ["RANK"])
WORLD = int(os.environ["WORLD_SIZE"])
TIMEOUT = datetime.timedelta(seconds=float(os.environ.get("TIMEOUT_S", 600)))
OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB"
FAULT_STEP = 4
weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.01)


def go_wrong():
    (STATE / f"fault-{RANK}").write_text(f"{time.time()} {os.getpid()}")


def meet():
    """On a busy machine the ranks' imports lie further apart than a short timeout allows."""
    (STATE / f"pid-{RANK}").write_text(str(os.getpid()))
    while len(list(STATE.glob("pid-*"))) < WORLD:
        time.sleep(0.01)


def join():
    meet()
    dist.init_process_group("gloo", timeout=TIMEOUT)


def read_shard():
    go_wrong()
    threading.Event().wait()


def hold_the_gil():
    delicate.allow_ptrace()
    go_wrong()
    ctypes.PyDLL(None).sleep(600)


def stop_itself():
    go_wrong()
    os.kill(os.getpid(), signal.SIGSTOP)


def run_out_of_memory():
    go_wrong()
    raise torch.OutOfMemoryError(OUT_OF_MEMORY)


def lose_the_prefetcher():
    threading.Thread(target=lambda: {}["shard"]).start()
    read_shard()


def steps(culprits=(), fault=read_shard, count=10**6):
    for step in range(1, count + 1):
        time.sleep(0.05)
        if step == FAULT_STEP and str(RANK) in culprits:
            fault()
        yield step
        optimizer.step()


def data_parallel(fault, *culprits):
    join()
    for _ in steps(culprits, globals()[fault]):
        dist.all_reduce(torch.ones(4))


def mesh(*culprits):
    from torch.distributed.device_mesh import init_device_mesh

    join()
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    for _ in steps(culprits):
        dist.all_reduce(torch.ones(4), group=grid.get_group("tensor"))
        dist.all_reduce(torch.ones(4), group=grid.get_group("data"))


def pipeline(*culprits):
    """Forward by blocking calls, and back by requests that are waited for."""
    join()
    batch = torch.ones(4)
    for _ in steps(culprits):
        if RANK > 0:
            dist.recv(batch, RANK - 1)
        if RANK < WORLD - 1:
            dist.send(batch, RANK + 1)
            request = dist.irecv(batch, RANK + 1)
            request.wait()
        if RANK > 0:
            dist.send(batch, RANK - 1)


def lone_barrier(culprit):
    join()
    for step in steps():
        if step == FAULT_STEP and str(RANK) == culprit:
            go_wrong()
            dist.barrier()
        dist.all_reduce(torch.ones(4))


def watchdog(when, culprit):
    """Stands in for NCCL's: a rank that has waited for TIMEOUT_S aborts, without a word."""
    meet()
    dist.init_process_group("gloo")
    if when == "at_first" and str(RANK) == culprit:
        read_shard()
    for _ in steps([culprit]):
        timer = threading.Timer(TIMEOUT.total_seconds(), os.abort)
        timer.start()
        dist.all_reduce(torch.ones(4))
        timer.cancel()


def cannot_write_its_shard(culprit):
    """Every rank then raises the same CheckpointException."""
    import torch.distributed.checkpoint as dcp

    class Writer(dcp.FileSystemWriter):
        def write_data(self, *args):
            if str(RANK) == culprit:
                raise OSError(122, "Disk quota exceeded")
            return super().write_data(*args)

    join()
    for step in steps():
        if step == FAULT_STEP:
            dcp.save({f"weight{RANK}": weight}, storage_writer=Writer(STATE / "saved"))


def loader_segfaults():
    def collate(sample):
        return ctypes.string_at(0) if sample == FAULT_STEP else sample

    for _ in torch.utils.data.DataLoader(range(9), None, num_workers=1, collate_fn=collate):
        optimizer.step()


def never_joins(culprit):
    meet()
    if str(RANK) == culprit:
        read_shard()
    dist.init_process_group("gloo", timeout=TIMEOUT)


def blocked_in_finally(culprit):
    """Stands in for NCCL, whose groups cannot be destroyed while peers are in a collective."""
    try:
        data_parallel("run_out_of_memory", culprit)
    finally:
        if str(RANK) == culprit:
            c10d = dist.distributed_c10d
            c10d._update_default_pg = lambda group: threading.Event().wait()
        dist.destroy_process_group()


def barrier_in_finally(culprit):
    try:
        data_parallel("run_out_of_memory", culprit)
    finally:
        dist.barrier()


def caught(tell, leave, culprit):
    """Every rank catches its error, the victims too."""
    if tell == "print":
        logging.disable()  # or torch would log a victim's error itself
    try:
        data_parallel("run_out_of_memory", culprit)
    except Exception as error:
        if tell == "print":
            print(f"failed: {error}")
        elif tell == "log":
            logging.exception("failed")
        elif tell == "file":
            logging.basicConfig(filename=STATE / f"log-{RANK}")
            logging.error("failed: %s", error)
        elif tell == "traceback":
            traceback.print_exc()
        if leave == "sys.exit":
            sys.exit(1)
        if leave == "exit":
            exit(1)
        if leave == "os._exit":
            os._exit(1)
    if leave in ("destroy", "linger"):
        dist.destroy_process_group()
    if leave == "linger" and str(RANK) == culprit:
        time.sleep(600)
    raise SystemExit(1)


def carries_on(culprit):
    """Every rank prints an error, leaves its group, joins again and trains. Then one exits."""
    join()
    trainer.meet(STATE, "joined")  # leaving sooner would break a peer that is still connecting
    try:
        raise torch.OutOfMemoryError(OUT_OF_MEMORY)
    except RuntimeError:
        traceback.print_exc()
        dist.destroy_process_group()
    store = dist.FileStore(str(STATE / "store"), WORLD)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=WORLD)
    for _ in steps([culprit], lambda: (go_wrong(), os._exit(3))):
        dist.all_reduce(torch.ones(4))


def dumping(culprit):
    """Each rank's own thread dumps Flight Recorder, as NCCL's watchdog does."""

    def dump():
        while not (STATE / "dump").exists():
            time.sleep(0.05)
        draft = STATE / f"draft-{RANK}"
        draft.write_bytes(torch._C._distributed_c10d._dump_fr_trace())
        draft.replace(STATE / "dumps" / f"trace_{RANK}")

    (STATE / "dumps").mkdir(exist_ok=True)
    threading.Thread(target=dump, daemon=True).start()
    mesh(culprit)


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:])
