"""A job that knows nothing of the profiler, in which some ranks are slow.

Work is mostly sleep, so that more ranks than cores do not slow each other.
"""

import argparse
import gc
import json
import os
import random
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("state", type=Path)
parser.add_argument("--parallel", choices=("ddp", "fsdp", "tensor", "pipeline"), default="ddp")
parser.add_argument("--steps", type=int, default=80)
parser.add_argument("--work", type=float, default=0.05)
parser.add_argument("--late", default="", help="ranks, or 'wander'")
parser.add_argument("--by", type=float, default=0.0, help="a share of the work")
parser.add_argument("--where", choices=("forward", "backward", "data"), default="forward")
parser.add_argument("--since", type=int, default=0, help="a step")
parser.add_argument("--loaders", type=int, default=0)
parser.add_argument("--garbage", choices=("none", "collected", "frozen"), default="none")
parser.add_argument("--compile", action="store_true")
parser.add_argument("--until", help="a file, which ends the job before its last step")
given = parser.parse_args()

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
step = 0
MICROBATCHES = 4


def delay(where, at_step):
    if where != given.where or at_step < given.since:
        return 0.0
    if given.late == "wander":
        late = random.Random(f"{given.state}{at_step}").randrange(size) == rank
    else:
        late = str(rank) in given.late.split(",")
    return given.by * given.work * late


class Work(torch.autograd.Function):
    share = 1 / MICROBATCHES if given.parallel == "pipeline" else 1

    @staticmethod
    def forward(context, x):
        time.sleep(Work.share * (given.work / 2 + delay("forward", step)))
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(Work.share * (given.work / 2 + delay("backward", step)))
        return gradient


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(8, 16), torch.nn.Linear(16, 8)
        self.register_buffer("scale", torch.ones(1))

    def forward(self, x):
        return self.last(work(self.first(x * self.scale)))


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return given.steps

    def __getitem__(self, index):
        if seconds := delay("data", index):
            time.sleep(seconds)
        return torch.full((MICROBATCHES, 8), index / given.steps)


def parallel(model):
    from torch.distributed.device_mesh import init_device_mesh

    if given.parallel == "ddp":
        return torch.nn.parallel.DistributedDataParallel(model)
    if given.parallel == "fsdp":
        from torch.distributed.fsdp import fully_shard

        return fully_shard(model, mesh=init_device_mesh("cpu", (size,)))
    if given.parallel == "tensor":
        from torch.distributed.tensor import parallel as tp

        plan = {"first": tp.ColwiseParallel(), "last": tp.RowwiseParallel()}
        return tp.parallelize_module(model, init_device_mesh("cpu", (size,)), plan)
    return model


def pipelined(model):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    stage = PipelineStage(model, rank, size, torch.device("cpu"))
    schedule = ScheduleGPipe(stage, MICROBATCHES, torch.nn.functional.mse_loss)
    return lambda x: schedule.step(*([x] if rank == 0 else []), target=x)


def make_garbage():
    """Each rank's full collections come at steps of its own."""
    if given.garbage != "none" and step % (2 * size) == 2 * rank:
        gc.collect()


def told_to_stop():
    stop = torch.tensor(int((given.state / given.until).exists()))
    dist.all_reduce(stop)
    return stop.item()


work = torch.compiler.disable(Work.apply) if given.compile else Work.apply
model = parallel(Model())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
forward = torch.compile(model, backend="aot_eager") if given.compile else model
run_pipeline = pipelined(model) if given.parallel == "pipeline" else None
loader = torch.utils.data.DataLoader(Samples(), batch_size=None, num_workers=given.loaders)
if given.garbage == "frozen":
    gc.freeze()
losses, times = [], []
for batch in loader:
    optimizer.zero_grad()
    make_garbage()
    if run_pipeline:
        run_pipeline(batch)
    else:
        loss = torch.nn.functional.mse_loss(forward(batch), batch)
        loss.backward()
        losses.append(loss.item().hex())
    optimizer.step()
    times.append(time.time())
    step += 1
    if given.until and told_to_stop():
        break

facts = {"losses": losses, "times": times}
if given.compile:
    counters = torch._dynamo.utils.counters
    facts["compiled"] = [
        sum(counters["graph_break"].values()),
        dict(counters["stats"]),
        dict(counters["frames"]),
    ]
(given.state / f"slow-{rank}.json").write_text(json.dumps(facts))
dist.barrier()
os._exit(0)
