"""A CUDA job over NCCL that knows nothing of the profiler. It writes what happens to STATE/truth.

All ranks share one GPU. Work is mostly a kernel that watches the clock, so that it takes as long
when the ranks take turns on the device.
"""

import argparse
import datetime
import json
import os
import signal
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("state", type=Path)
parser.add_argument("--model", default="ddp", choices=("ddp", "fsdp", "plain"))
parser.add_argument("--replay", choices=("whole_step", "callables", "compiled"), help="CUDA graphs")
parser.add_argument("--steps", type=int, default=10**6, help="or until STATE/stop exists")
parser.add_argument("--work", type=float, default=0.05, help="seconds on the device, in a step")
parser.add_argument("--ahead", action="store_true", help="the host never waits for the device")
parser.add_argument("--log-every", type=int, default=1, help="the host waits only in those steps")
parser.add_argument("--culprit", type=int, default=1)
parser.add_argument("--load", type=float, default=0.0, help="seconds for the culprit's batch")
parser.add_argument("--extra", type=float, default=0.0, help="more work for the culprit")
parser.add_argument("--fault", help="a function, which the culprit calls in its first attempt")
parser.add_argument("--in-backward", action="store_true")
parser.add_argument("--timeout", type=float, default=600)
parser.add_argument("--finally", dest="cleans_up", action="store_true")
given = parser.parse_args()

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
IS_CULPRIT = given.culprit == RANK
FAULT_STEP, WIDTH = 20, 64
step = 0


def tell(what, **facts):
    fact = {"t": time.time(), "what": what, "rank": RANK, "pid": os.getpid(), **facts}
    with (given.state / "truth").open("a") as truth:
        truth.write(json.dumps(fact) + "\n")


def occupy_the_device(seconds):
    torch.cuda._sleep(int(seconds * CYCLES_PER_S))


def read_shard():
    threading.Event().wait()


def raise_an_error():
    raise FloatingPointError("loss is NaN")


def be_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def run_out_of_memory():
    torch.empty(1 << 40, device="cuda")


def index_out_of_range():
    torch.ones(4, device="cuda")[torch.tensor([9], device="cuda")]


def run_a_long_kernel():
    occupy_the_device(3 * given.timeout)


def call_a_lone_broadcast():
    dist.broadcast(torch.ones(4, device="cuda"), 0)


def go_wrong_if_due():
    if given.fault and IS_CULPRIT and step == FAULT_STEP and not (given.state / "once").exists():
        (given.state / "once").touch()
        tell("fault")
        globals()[given.fault]()


class Work(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        if not given.in_backward:
            go_wrong_if_due()
        occupy_the_device(given.work + given.extra * IS_CULPRIT)
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        if given.in_backward:
            go_wrong_if_due()
        return gradient


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        x = self.first(x).relu()
        return self.last(Work.apply(x) if given.work else x)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return given.steps

    def __getitem__(self, index):
        if IS_CULPRIT and given.load:
            time.sleep(given.load)
        return torch.full((8, WIDTH), (index + RANK) % 7 / 7)


def join():
    """NCCL refuses two ranks on one device of one host, so each rank poses as a host."""
    os.environ.update(NCCL_HOSTID=f"host-{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=given.timeout))


def parallel(model):
    if given.model == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model)
    if given.model == "fsdp":
        from torch.distributed.fsdp import fully_shard

        for module in (model.first, model.last, model):
            fully_shard(module)
    return model


def replayed(update, batch):
    """The optimizer's step is part of the graph."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            update()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        loss = update()
    return lambda: (graph.replay(), loss)[1]


def train():
    global step
    torch.manual_seed(0)
    model, batch = parallel(Model().cuda()), torch.zeros(8, WIDTH, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)
    if given.replay == "callables":
        model = torch.cuda.make_graphed_callables(model, (batch,))
    elif given.replay == "compiled":
        model = torch.compile(model, mode="reduce-overhead")

    def update():
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    if given.replay == "whole_step":
        update = replayed(update, batch)
    losses = []
    for step, samples in enumerate(torch.utils.data.DataLoader(Samples(), None, pin_memory=True)):
        batch.copy_(samples, non_blocking=True)
        losses.append(update().clone())
        if given.ahead:
            torch.cuda.set_sync_debug_mode("error")
        elif (step + 1) % given.log_every == 0:
            stop = torch.tensor(float((given.state / "stop").exists()), device="cuda")
            dist.all_reduce(stop)
            if stop.item():
                break
        tell("step", step=step + 1)
    torch.cuda.set_sync_debug_mode("default")
    tell("finished", losses=torch.stack(losses).tolist())


tell("started")
join()
CYCLES_PER_S = 1000 * torch.cuda.get_device_properties(0).clock_rate
try:
    train()
finally:
    if given.cleans_up:
        dist.destroy_process_group()
if not given.cleans_up:
    dist.destroy_process_group()
