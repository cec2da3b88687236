"""A script of one rank that checks, from inside, what splitting its steps does."""

import inspect
import os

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


class OwnWork(dist.Work):
    pass


def looks_at_torch():
    dist.init_process_group("gloo")
    before, loader = looks(), torch.utils.data.dataloader._BaseDataLoaderIter
    optimizer.step()
    assert looks() == before
    assert inspect.isbuiltin(OwnWork().wait.__func__)

    theirs, calls = loader.__next__, []
    loader.__next__ = lambda self: calls.append(1) or theirs(self)
    for _ in torch.utils.data.DataLoader(range(600)):
        optimizer.step()
    assert len(calls) == 601


looks_at_torch()
os._exit(0)
