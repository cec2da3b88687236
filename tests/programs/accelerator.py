"""Scripts on a stand-in for an accelerator: accelerator.py NAME [ARGUMENT...]

The device works off its queue in real time. As in torch, freeing one of its events aborts a fork,
and a process whose device has failed.
"""

import contextlib
import os
import sys
import time

import torch
import torch.distributed as dist
from trainer import leave_before_gloo_aborts

PID = os.getpid()


class Device:
    idle_at = 0.0
    broken = capturing = False
    calls = events = 0

    @classmethod
    def queue(cls, seconds):
        cls.idle_at = max(cls.idle_at, time.monotonic()) + seconds

    @classmethod
    def synchronize(cls):
        time.sleep(max(0.0, cls.idle_at - time.monotonic()))

    @classmethod
    def touch(cls):
        cls.calls += 1
        assert not cls.capturing
        if cls.broken:
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")


class Event:
    def __init__(self, enable_timing):
        assert enable_timing
        Device.events += 1

    def record(self, stream):
        Device.touch()
        self.at = max(Device.idle_at, time.monotonic())

    def query(self):
        Device.touch()
        return time.monotonic() >= self.at

    def elapsed_time(self, end):
        assert self.query() and end.query()
        return 1000 * (end.at - self.at)

    def __del__(self, device=Device, pid=PID, getpid=os.getpid, abort=os.abort):
        if device.broken or getpid() != pid:
            abort()


class Stream:
    device = 0

    def wait_event(self, seconds):
        Device.queue(seconds)

    def wait_stream(self, other):
        self.wait_event(getattr(other, "busy_s", 0.0))


class Graph:
    def replay(self):
        pass


@contextlib.contextmanager
def capturing(graph):
    Device.capturing = True
    yield
    Device.capturing = False


def plug_in(kind="cuda"):
    def current_stream():
        Device.calls += 1
        return stream

    stream = Stream()
    getattr(torch, kind).is_initialized = lambda: True
    if kind == "cuda":
        torch._C._cuda_hasPrimaryContext = lambda device: True
        vars(torch.cuda).update(
            current_device=lambda: 0,
            current_stream=current_stream,
            is_current_stream_capturing=lambda: Device.capturing,
            synchronize=Device.synchronize,
            stream=contextlib.nullcontext,
            graph=capturing,
            Event=Event,
            Stream=Stream,
            CUDAGraph=Graph,
        )
    return stream


optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)


class Samples(torch.utils.data.Dataset):
    def __init__(self, count, load=lambda: None):
        self.count, self.load = count, load

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.load()
        return index


def loader(count, load=lambda: None, **options):
    return torch.utils.data.DataLoader(Samples(count, load), batch_size=None, **options)


def runs_ahead(kind):
    """The devices are busy throughout. Rank 1's host is slower, and both wait every tenth step."""
    plug_in(kind)
    dist.init_process_group("gloo")
    for step in range(1, 61):
        time.sleep(0.002 + 0.02 * dist.get_rank())
        Device.queue(0.15)
        dist.all_reduce(torch.ones(1))
        if step % 10 == 1:
            Device.synchronize()
        optimizer.step()
    print(f"RESULT {Device.calls} {Device.events}", flush=True)  # one write, for ranks share it
    dist.barrier()
    os._exit(0)


def starves():
    """The device runs dry for half of each step."""
    plug_in()
    for _ in loader(60, lambda: time.sleep(0.05)):
        Device.queue(0.05)
        Device.synchronize()
        optimizer.step()


def forks_and_breaks():
    plug_in()
    for _epoch in range(3):
        for _ in loader(20, num_workers=1, multiprocessing_context="fork"):
            Device.queue(0.01)
            optimizer.step()
    print("RESULT", Device.events > 0)
    Device.broken = True
    optimizer.step()
    sys.exit(7)


def waits_often():
    """Thousands of waits in a step, and one for a stream that holds no collective."""
    stream, copies = plug_in(), Stream()
    copies.busy_s = 0.3
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    as_fsdp = {"__name__": "torch.distributed.fsdp._fully_shard", "stream": stream}
    for _ in range(8):
        for _ in loader(2500):
            pass
        stream.wait_stream(copies)
        exec("stream.wait_event(0.1)", as_fsdp)
        Device.synchronize()
        optimizer.step()
    print("RESULT", Device.events < 2500, flush=True)
    os._exit(0)


def trial(scene, breaks=""):
    """One of `doctor --device`, on the CPU."""
    from ft_profiling.doctor import device_trial

    plug_in()
    Device.broken = scene == breaks
    device_trial.DEVICE, device_trial.BACKEND = "cpu", "gloo"
    getattr(device_trial, scene)()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    leave_before_gloo_aborts()
