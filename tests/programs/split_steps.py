"""Scripts of one rank that check, from inside, what splitting their steps does."""

import inspect
import os
import sys
import time
import traceback
from types import SimpleNamespace

import torch
import torch.distributed as dist

weight = torch.nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], lr=0.1)


def looks():
    loader = torch.utils.data.dataloader._BaseDataLoaderIter
    functions = loader.__next__, torch.autograd._engine_run_backward
    operator = torch.ops._c10d_functional.wait_tensor
    code = [(it.__code__, it.__name__, inspect.getfullargspec(it), repr(it)) for it in functions]
    return code, dist.Work.wait.__doc__, hash(operator), hash(operator.default)


def files_in_the_traceback(action):
    try:
        action()
    except (RuntimeError, ZeroDivisionError) as error:
        return [frame.filename for frame in traceback.extract_tb(error.__traceback__)]


class Broken(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return 1 / index


def backward_twice():
    loss = (weight * weight).sum()
    loss.backward()
    loss.backward()


class OwnWork(dist.Work):
    pass


def tracebacks():
    actions = backward_twice, lambda: next(iter(torch.utils.data.DataLoader(Broken())))
    return [files_in_the_traceback(action) for action in actions]


def looks_at_torch():
    dist.init_process_group("gloo")
    before, loader = (looks(), tracebacks()), torch.utils.data.dataloader._BaseDataLoaderIter
    optimizer.step()
    assert (looks(), tracebacks()) == before or sys.version_info < (3, 11)
    assert looks() == before[0]
    assert inspect.isbuiltin(OwnWork().wait.__func__)

    theirs, calls = loader.__next__, []
    loader.__next__ = lambda self: calls.append(1) or theirs(self)
    for _ in torch.utils.data.DataLoader(range(600)):
        optimizer.step()
    assert len(calls) == 601


class Device:
    """Its clock is moved by hand, and it has reached an event only some steps later."""

    now_ms = step = 0
    broken = False

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            if Device.broken:
                raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
            self.at_ms, self.step = Device.now_ms, Device.step

        def query(self):
            return Device.step >= self.step + 3

        def elapsed_time(self, end):
            assert self.query()
            assert end.query()
            return end.at_ms - self.at_ms


class Starving(torch.utils.data.Dataset):
    """The host waits for no data, but the device runs dry for a fifth of each step."""

    def __len__(self):
        return 80

    def __getitem__(self, index):
        Device.now_ms += 10
        return index


def on_a_device(breaks_at):
    stream = SimpleNamespace(device=0)
    vars(torch.cuda).update(
        is_initialized=lambda: True,
        current_device=lambda: 0,
        current_stream=lambda: stream,
        is_current_stream_capturing=lambda: False,
        Event=Device.Event,
    )
    torch._C._cuda_hasPrimaryContext = lambda device: True
    for index in torch.utils.data.DataLoader(Starving(), batch_size=None):
        time.sleep(0.05)
        Device.now_ms, Device.step, Device.broken = Device.now_ms + 40, index, index >= breaks_at
        optimizer.step()


if sys.argv[1] == "looks_at_torch":
    looks_at_torch()
else:
    on_a_device(breaks_at=5 if sys.argv[1] == "device_breaks" else 999)
os._exit(0)
