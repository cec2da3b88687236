"""The small jobs of `doctor --device`. Each does what device timing could break."""

import sys
from collections.abc import Callable

import torch

DEVICE, BACKEND = "cuda", "nccl"
_WIDTH, _STEPS = 16, 8


def _stepper(wrap: Callable[[torch.nn.Module], torch.nn.Module]) -> Callable[[], None]:
    model = wrap(torch.nn.Linear(_WIDTH, _WIDTH, device=DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.ones(4, _WIDTH, device=DEVICE)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

    return step


def _train(step: Callable[[], None]) -> None:
    for _ in range(_STEPS):
        step()
        torch.cuda.synchronize()


def find() -> None:
    torch.ones(1, device=DEVICE).item()


def forks() -> None:
    step, samples = (
        _stepper(lambda model: model),
        torch.utils.data.TensorDataset(torch.ones(_STEPS)),
    )
    for _epoch in range(3):
        for _ in torch.utils.data.DataLoader(
            samples, num_workers=2, multiprocessing_context="fork"
        ):
            step()
        torch.cuda.synchronize()


def graphs() -> None:
    step, side, graph = _stepper(lambda model: model), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        _train(step)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    _train(graph.replay)
    _train(step)


def collectives() -> None:
    store = torch._C._distributed_c10d.HashStore()
    torch.distributed.init_process_group(BACKEND, store=store, rank=0, world_size=1)
    step = _stepper(torch.nn.parallel.DistributedDataParallel)

    def step_and_reduce() -> None:
        step()
        torch.distributed.all_reduce(torch.ones(1, device=DEVICE))

    _train(step_and_reduce)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    {it.__name__: it for it in (find, forks, graphs, collectives)}[sys.argv[1]]()
