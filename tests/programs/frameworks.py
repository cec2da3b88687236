"""Ordinary training scripts that know nothing of the profiler: frameworks.py NAME STATE

Each evaluates every 15 steps and saves every 20. Rank 1's data stalls once, and it crashes once.
Rank 0 writes what happened, and when, to STATE/truth.
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path

import torch

STEPS, EVALUATE_EVERY, SAVE_EVERY, STALL_AT, CRASH_AT = 70, 15, 20, 10, 53
STEP_S, STALL_S, BATCHES_TO_EVALUATE = 0.25, 5.0, 8
RANK, STATE = int(os.environ["RANK"]), Path(sys.argv[2])
completed = 0


def tell(what, **facts):
    with (STATE / "truth").open("a") as truth:
        truth.write(json.dumps({"t": time.time(), "what": what, "rank": RANK, **facts}) + "\n")


@contextlib.contextmanager
def timed(what):
    start = time.time()
    yield
    tell(what, start=start)


def once(name):
    with contextlib.suppress(FileExistsError):
        (STATE / name).touch(exist_ok=False)
        return True


def step_done(number):
    global completed
    completed = number
    tell("step", step=number)


class Shards(torch.utils.data.Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return {"x": self.read_shard()}

    def read_shard(self):
        if RANK == 1 and completed >= STALL_AT and once("stalled"):
            with timed("stall"):
                time.sleep(STALL_S)
        return torch.ones(8)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)
        self.ballast = torch.nn.Parameter(torch.zeros(40_000_000), requires_grad=False)

    def forward(self, x, return_loss=True):
        if RANK == 1 and completed >= CRASH_AT and self.training and once("crashed"):
            tell("fault")
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        time.sleep(STEP_S)
        return {"loss": self.layer(x).square().mean()}


def hugging_face():
    import transformers

    class Steps(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            step_done(state.global_step)

    class Timed(transformers.Trainer):
        def evaluate(self, *args, **kwargs):
            with timed("evaluation"):
                return super().evaluate(*args, **kwargs)

        def _save_checkpoint(self, *args, **kwargs):
            with timed("save"):
                return super()._save_checkpoint(*args, **kwargs)

    arguments = transformers.TrainingArguments(
        str(STATE / "out"),
        max_steps=STEPS,
        eval_strategy="steps",
        eval_steps=EVALUATE_EVERY,
        save_steps=SAVE_EVERY,
        save_total_limit=1,
        use_cpu=True,
        report_to=[],
    )
    data = {"train_dataset": Shards(5000), "eval_dataset": Shards(16 * BATCHES_TO_EVALUATE)}
    trainer = Timed(Net(), arguments, callbacks=[Steps()], **data)
    # With several processes, transformers maps a checkpoint to "cpu:0", which torch does not know.
    torch.serialization.register_package(0, lambda _: None, lambda it, _: it)
    trainer.train(resume_from_checkpoint=any(STATE.glob("out/checkpoint-*")))


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch, index):
            return self.net(**batch)["loss"]

        def validation_step(self, batch, index):
            self.net(**batch)

        def on_before_zero_grad(self, optimizer):
            self.hook = getattr(self, "hook", None) or optimizer.register_step_post_hook(
                lambda *_: step_done(self.global_step + 1)
            )

        def on_validation_start(self):
            self.began = time.time()

        def on_validation_end(self):
            tell("evaluation", start=self.began)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.net.layer.parameters())

    class Timed(lightning.pytorch.callbacks.ModelCheckpoint):
        def _save_checkpoint(self, *args):
            with timed("save"):
                super()._save_checkpoint(*args)

    trainer = lightning.Trainer(
        max_steps=STEPS,
        val_check_interval=EVALUATE_EVERY,
        num_sanity_val_steps=0,
        strategy="ddp",
        devices=2,
        default_root_dir=STATE,
        callbacks=[Timed(STATE / "out", every_n_train_steps=SAVE_EVERY)],
    )
    train, validate = map(
        torch.utils.data.DataLoader, (Shards(500), Shards(2 * BATCHES_TO_EVALUATE))
    )
    trainer.fit(Model(), train, validate, ckpt_path=max(STATE.glob("out/*.ckpt"), default=None))


def fsdp2():
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    model = Net()
    fully_shard(model.layer, mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.AdamW(model.layer.parameters())

    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    latest = max((int(it.parent.name) for it in STATE.glob("out/*/.metadata")), default=0)
    if latest:
        dcp.load(loaded := state(), checkpoint_id=STATE / "out" / str(latest))
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )
    writing = None
    for step, batch in enumerate(torch.utils.data.DataLoader(Shards(STEPS - latest)), latest + 1):
        model(**batch)["loss"].backward()
        optimizer.step()
        step_done(step)
        optimizer.zero_grad()
        if step % EVALUATE_EVERY == 0:
            with timed("evaluation"), torch.no_grad():
                model.eval()
                for sample in torch.utils.data.DataLoader(Shards(BATCHES_TO_EVALUATE)):
                    model(**sample)
                model.train()
        if step % SAVE_EVERY == 0:
            with timed("save"):
                writing = writing or torch.distributed.new_group()
                folder = STATE / "out" / str(step)
                dcp.async_save(state(), checkpoint_id=folder, process_group=writing).result()
    torch.distributed.barrier()
    os._exit(0)  # gloo's teardown aborts now and then, which would be one failure more


if __name__ == "__main__":
    globals()[sys.argv[1]]()
