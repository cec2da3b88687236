"""A torchft job of three replica groups, of which one is killed and heals.

`replicas.py job STATE HOW COMMAND...` runs it, each group as `COMMAND replicas.py group STATE HOW`.
torchft's servers bind all addresses, so it insists on a network namespace with only loopback.
HOW is ddp, discarding, localsgd or diloco. The groups write what happens to STATE/truth.
"""

import contextlib
import fcntl
import json
import logging
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

STATE, HOW = Path(sys.argv[2]), sys.argv[3]
STEPS_TOGETHER, STEP_S, SYNC_EVERY = 15, 0.2, 4
LIGHTHOUSE = "127.0.0.1:29510"


def job():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as any_socket:
        set_flags, up = 0x8914, 0x1
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))
    words = ["--bind", LIGHTHOUSE, "--min_replicas", "2", "--join_timeout_ms", "2000"]
    program = Path(os.environ["PYTHONPATH"], "bin/torchft_lighthouse")
    with contextlib.ExitStack() as stack:

        def start(*command, **env):
            process = stack.enter_context(subprocess.Popen(command, env={**os.environ, **env}))
            stack.callback(process.terminate)
            return process

        def launch(number):
            command = (*sys.argv[4:], __file__, "group", STATE, HOW)
            return start(*command, TORCHFT_LIGHTHOUSE=f"http://{LIGHTHOUSE}", REPLICA=str(number))

        start(sys.executable, program, *words)
        groups = [launch(number) for number in range(3)]
        killed = int(os.environ["KILLED"])
        if groups[killed].wait():  # and its launcher has not restarted it
            groups[killed] = launch(killed)
        sys.exit(max(abs(group.wait()) for group in groups))


def tell(what, **facts):
    with (STATE / "truth").open("a") as truth:
        facts = {"t": time.time(), "what": what, "replica": int(os.environ["REPLICA"]), **facts}
        truth.write(json.dumps(facts) + "\n")


def group():
    """torchft's own events go into the truth too, and nowhere else."""
    import torch
    import torchft
    from torchft.local_sgd import DiLoCo, LocalSGD

    for name in ("torchft_quorums", "torchft_errors"):
        logging.getLogger(name).setLevel(logging.INFO)
        logging.getLogger(name).addFilter(lambda record: tell("event"))
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    locally = HOW in ("localsgd", "diloco")
    manager = torchft.Manager(
        pg=torchft.ProcessGroupGloo(timeout=timedelta(seconds=5)),
        min_replica_size=2,
        load_state_dict=model.load_state_dict,
        state_dict=model.state_dict,
        replica_id=f"replica_{os.environ['REPLICA']}",
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        hostname="127.0.0.1",
        use_async_quorum=not locally,
    )
    forward, syncing = model, contextlib.nullcontext()
    if HOW == "localsgd":
        syncing = LocalSGD(manager, model, optimizer, SYNC_EVERY)
    elif HOW == "diloco":
        outer = torch.optim.SGD(model.parameters(), lr=0.7)
        syncing = DiLoCo(manager, [model], optimizer, outer, SYNC_EVERY, pin_memory=False)
    else:
        optimizer = torchft.Optimizer(manager, optimizer)
        forward = torchft.DistributedDataParallel(manager, model) if HOW == "ddp" else model

    def make_step(dies):
        if dies and HOW != "discarding":
            die()
        for _ in range(SYNC_EVERY if locally else 1):
            optimizer.zero_grad()
            time.sleep(STEP_S / SYNC_EVERY if locally else STEP_S)
            forward(torch.ones(4)).sum().backward()
            if HOW == "discarding":  # torchft's own DDP does not outlive an all-reduce that fails
                manager.wait_quorum()
                if dies:
                    die()
                manager.allreduce(model.weight.grad).wait()
            optimizer.step()

    with syncing:
        train(manager, make_step)
    manager.shutdown(wait=False)


def die():
    (STATE / "struck").touch()
    tell("fault")
    os.kill(os.getpid(), signal.SIGKILL)


def train(manager, make_step):
    """The one that was killed says, once it is back, with which step all end."""
    killed, returned = os.environ["REPLICA"] == os.environ["KILLED"], (STATE / "struck").exists()
    last, together = STATE / "last", 0
    while not last.exists() or manager.current_step() < int(last.read_text()):
        before = manager.current_step()
        make_step(dies=killed and not returned and together == STEPS_TOGETHER)
        step, size = manager.current_step(), manager.num_participants()
        tell("step" if step > before else "discarded", step=step, size=size)
        together += size == 3
        if killed and returned and step > before and not last.exists():
            (STATE / "next").write_text(str(step + STEPS_TOGETHER))
            (STATE / "next").replace(last)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
