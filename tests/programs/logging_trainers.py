"""Trainers that log in their own way, crash once and resume: logging_trainers.py NAME STATE"""

import logging
import os
import sys
import time
from pathlib import Path

import torch

STEPS, LOG_EVERY, SAVE_EVERY, CRASH_AT, STEP_S = 100, 5, 40, 73, 0.25
RANK, STATE = int(os.environ["RANK"]), Path(sys.argv[2])


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.calls = torch.nn.Linear(8, 8), 0

    def forward(self, x, return_loss=True):
        self.calls += 1
        if RANK == 1 and self.calls > CRASH_AT and not (STATE / "crashed").exists():
            (STATE / "crashed").touch()
            raise ValueError("a sample has no label")
        time.sleep(STEP_S)
        return {"loss": self.layer(x).square().mean()}


def samples(count):
    return [{"x": torch.ones(8)}] * count


def hugging_face(log_level="passive"):
    import transformers

    arguments = transformers.TrainingArguments(
        str(STATE / "out"),
        max_steps=STEPS,
        logging_steps=LOG_EVERY,
        save_steps=SAVE_EVERY,
        log_level=log_level,
        disable_tqdm=False,
        use_cpu=True,
        report_to=[],
    )
    # With several processes, transformers maps a checkpoint to "cpu:0", which torch does not know.
    torch.serialization.register_package(0, lambda _: None, lambda it, _: it)
    trainer = transformers.Trainer(Net(), arguments, train_dataset=samples(5000))
    trainer.train(resume_from_checkpoint=any(STATE.glob("out/checkpoint-*")))


def hugging_face_at_info():
    import transformers

    transformers.logging.enable_explicit_format()
    hugging_face("info")


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch, index):
            return self.net(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = lightning.Trainer(
        max_steps=STEPS,
        strategy="ddp",
        devices=2,
        logger=False,
        callbacks=[
            lightning.pytorch.callbacks.ModelCheckpoint(STATE / "out"),
            lightning.pytorch.callbacks.TQDMProgressBar(),
        ],
    )
    latest = max(STATE.glob("out/*.ckpt"), default=None)
    trainer.fit(Model(), torch.utils.data.DataLoader(samples(2 * SAVE_EVERY)), ckpt_path=latest)


def mmengine():
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def forward(self, x, mode):
            return self.net(x)

    torch.distributed.init_process_group("gloo")
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # its checkpoints hold its own classes
    model = Model()
    model.net = torch.nn.parallel.DistributedDataParallel(model.net)
    Runner(
        model,
        str(STATE / "out"),
        train_dataloader=torch.utils.data.DataLoader(samples(SAVE_EVERY)),
        optim_wrapper={"optimizer": {"type": "AdamW"}},
        train_cfg={"by_epoch": True, "max_epochs": 3},
        default_hooks={"logger": {"type": "LoggerHook", "interval": LOG_EVERY}},
        resume=True,
    ).train()


def plain():
    torch.distributed.init_process_group("gloo")
    logging.basicConfig(format="%(asctime)s %(message)s", level="ERROR" if RANK else "INFO")
    model = torch.nn.parallel.DistributedDataParallel(Net())
    optimizer, path, done = torch.optim.AdamW(model.parameters()), STATE / "last.pt", 0
    if path.exists():
        state = torch.load(path)
        model.load_state_dict(state["model"])
        done = state["step"]
    for step in range(done + 1, STEPS + 1):
        loss = model(torch.ones(8))["loss"]
        loss.backward()
        optimizer.step()
        if step % LOG_EVERY == 0:
            logging.info("step %d/%d loss %.4f", step, STEPS, loss.item())
        if step % SAVE_EVERY == 0 and RANK == 0:
            torch.save({"model": model.state_dict(), "step": step}, path)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    torch.distributed.barrier()
    sys.stdout.flush()
    os._exit(0)  # gloo's teardown aborts now and then, which would be one failure more
