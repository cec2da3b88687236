"""Training scripts that know nothing of the profiler: torch_scripts.py NAME STATE"""

import atexit
import contextlib
import io
import json
import os
import sys
import time
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from trainer import init_gloo, leave_before_gloo_aborts


def model_and_optimizer(kind=torch.optim.SGD):
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8)
    return model, kind(model.parameters(), lr=0.1)


class Nested(torch.optim.SGD):
    def step(self, closure=None):
        if closure:
            closure()
        super().step()
        super().step()


def counting(state):
    """Seven steps, among much that is not a step."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

    dist.init_process_group("gloo")
    other_model, other = model_and_optimizer()
    get_optimizer_state_dict(*model_and_optimizer(torch.optim.Adam))
    model, optimizer = model_and_optimizer(Nested)
    with contextlib.suppress(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    dcp.save(model.state_dict(), checkpoint_id=state / "dcp")
    dcp.load(model.state_dict(), checkpoint_id=state / "dcp")
    for index, batch in enumerate(torch.utils.data.DataLoader(torch.ones(21, 8), num_workers=1)):
        (model(batch) + other_model(batch)).sum().backward()
        if index % 3 == 2:
            optimizer.step()
            other.step()
            dist.all_gather_object([None], model.weight)  # calls torch.save, to memory
            torch.save(model.state_dict(), io.BytesIO())
        if index == 8:
            dcp.async_save(model.state_dict(), checkpoint_id=state / "async").result()
        if index == 14:
            torch.save(model.state_dict(), state / "model.pt")
            torch.load(state / "model.pt", weights_only=True)
    os._exit(1)


def compiled(state):
    model, optimizer = model_and_optimizer(torch.optim.Adam)
    forward = torch.compile(model, backend="aot_eager")
    step = torch.compile(optimizer.step, backend="aot_eager")
    losses = []

    @torch.compile(backend="aot_eager")
    def save(weight):
        torch.save(weight * 2, str(state / "weight.pt"))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(5):
            optimizer.zero_grad()
            loss = forward(torch.randn(4, 8)).square().mean()
            loss.backward()
            step()
            losses.append(loss.item().hex())
        save(model.weight.detach())
    counters = torch._dynamo.utils.counters
    breaks, graphs = sum(counters["graph_break"].values()), counters["stats"]["unique_graphs"]
    warned = [str(warning.message) for warning in caught]
    print("RESULT", json.dumps([losses, graphs, breaks, warned]))


def looks_at_torch(state):
    """Prints what a script can learn of the functions that the probe wraps."""
    import copy
    import functools
    import inspect
    import pickle
    from unittest import mock

    import torch.distributed.checkpoint as dcp
    import torch.distributed.checkpoint.state_dict
    from torch.distributed.elastic.rendezvous import registry

    functions = [torch.load, torch.save, dist.init_process_group, dist.destroy_process_group]
    functions += [dcp.save, dcp.async_save, dcp.load, dcp.state_dict._init_optim_state]
    for function in [*functions, registry.get_rendezvous_handler]:
        code = function.__code__
        print("SEEN", code.co_name, code.co_filename, code.co_varnames, function.__defaults__)
        print("SEEN", function.__kwdefaults__, inspect.getfullargspec(function), vars(function))
        print("SEEN", inspect.isfunction(function), len(inspect.getsource(function)), dir(function))
        print("SEEN", vars(functools.wraps(function)(lambda: None)).keys(), function.__module__)
        assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
    print("SEEN", os.execv, inspect.isbuiltin(os.execv), os.execve in os.supports_fd)

    class Holder:
        load = torch.load

    assert Holder().load.__func__ is Holder.load is torch.load
    with mock.patch("torch.load", autospec=True):
        torch.load("anything")
    torch.save(Path("not a tensor"), state / "path.pt")
    torch.load.__kwdefaults__ = {**torch.load.__kwdefaults__, "weights_only": False}
    assert torch.load(state / "path.pt") == Path("not a tensor")

    torch.jit.save(torch.jit.script(torch.nn.Linear(1, 1)), state / "script.pt")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.load(state / "script.pt")
        dist.init_process_group("gloo")
        dcp.save_state_dict({"a": torch.ones(1)}, dcp.FileSystemWriter(state / "dcp"))
    for warning in caught:
        print("SEEN", warning.category, warning.message)


def long_save(state):
    """Rank 0 saves for longer than rank 1 will wait."""

    class Slow:
        def __reduce__(self):
            time.sleep(120)

    optimizer = join_with_timeout(state)
    optimizer.step()
    if dist.get_rank() == 0:
        torch.save(Slow(), state / "slow.pt")
    dist.barrier()


def slow_resume(state):
    optimizer = join_with_timeout(state)
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "1" and dist.get_rank() == 1:
        skip_batches()
    dist.barrier()
    optimizer.step()
    dist.barrier()
    if dist.get_rank() == 0:
        os._exit(3)
    time.sleep(120)


def slow_to_exit(state):
    optimizer = join_with_timeout(state)
    optimizer.step()
    try:
        if dist.get_rank() == 1:
            atexit.register(time.sleep, 120)
            sys.exit(3)
        dist.barrier()
    finally:
        dist.destroy_process_group()


def annotated_and_compiled(state):
    import ft_profiling

    @torch.compile(backend="eager", fullgraph=True)
    def double(tensor):
        with ft_profiling.phase("forward"):
            ft_profiling.step(9)
            return tensor * 2

    for step in (1, 2):
        assert double(torch.ones(1)) == 2
        ft_profiling.step(step)


def skip_batches():
    time.sleep(120)


def join_with_timeout(state):
    optimizer = model_and_optimizer()[1]
    init_gloo(state, timeout_s=6)
    return optimizer


def lightning(state):
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, batch, index):
            return self.layer(batch).sum()

        def on_train_batch_end(self, *outputs):
            if "saves_alone" in sys.argv and self.global_step == 6 and self.global_rank == 0:
                self.trainer.save_checkpoint(state / "alone.ckpt")

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    ddp = DDPStrategy(timeout=timedelta(seconds=15)) if "saves_alone" in sys.argv else "ddp"
    trainer = lightning.Trainer(
        max_steps=12, accumulate_grad_batches=2, strategy=ddp, devices=2, default_root_dir=state
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(16, 8)))


def hugging_face(state):
    import transformers

    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)
    arguments = transformers.TrainingArguments(
        str(state),
        max_steps=12,
        gradient_accumulation_steps=2,
        save_steps=5,
        use_cpu=True,
        report_to=[],
    )
    data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 64
    transformers.Trainer(
        transformers.GPT2LMHeadModel(config), arguments, train_dataset=data
    ).train()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    leave_before_gloo_aborts()
