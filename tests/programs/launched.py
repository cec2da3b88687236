"""Training as people write it for each launcher. It knows nothing of us, unless --annotate.

    launched.py STYLE STATE [the options of trainer.py]

Like trainer.py, it fails where it is told to and writes what really happened to STATE/truth.
"""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from trainer import Trainer, options


class Script(Trainer):
    def __init__(self, given, rank):
        self.given, self.rank = given, rank
        self.checkpoint = given.state / "checkpoint.pt"
        self.timeout = datetime.timedelta(seconds=given.timeout_s)
        self.told_to_save = False

    def meet(self, world_size):
        """On a busy machine the ranks' imports lie further apart than a short timeout allows."""
        launch = "-".join(os.environ.get(it, "") for it in ("SLURM_JOB_ID", "SLURM_RESTART_COUNT"))
        (self.given.state / f"met-{launch}-{self.rank}").touch()
        while len(list(self.given.state.glob(f"met-{launch}-*"))) < world_size:
            time.sleep(0.01)

    def train(self, model, one_step):
        signal.signal(signal.SIGUSR1, self.note_usr1)
        self.tell("started", host=os.uname().nodename)
        step = 0
        if self.checkpoint.exists():
            saved = torch.load(self.checkpoint)
            model.load_state_dict(saved["model"])
            step = saved["step"]
        while self.goes_on(step):
            step += 1
            self.misbehave(step)
            time.sleep(self.given.step_s)
            one_step()
            if self.given.annotate:
                __import__("ft_profiling").step(step)
            self.tell("step", step=step)
            if self.rank == 0 and (step % self.given.save_every == 0 or self.told_to_save):
                torch.save({"model": model.state_dict(), "step": step}, self.checkpoint)
                self.tell("saved", step=step, asked=self.told_to_save)
                self.told_to_save = False
        self.tell("done")

    def note_usr1(self, number, frame):
        self.told_to_save = True
        self.tell("usr1")

    def goes_on(self, step):
        """Ranks see the file at different moments, and must agree on their last step."""
        going = torch.tensor([float(bool(super().goes_on(step)))])
        if dist.is_initialized() and self.given.until:
            dist.all_reduce(going, dist.ReduceOp.MIN)
        return bool(going)

    def plain(self, model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def one_step():
            model(torch.ones(2, 8)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

        self.train(model, one_step)


def leave():
    dist.barrier()
    os._exit(0)  # gloo's teardown aborts now and then, which would be one failure more


def alone(given):
    loader = torch.utils.data.DataLoader(range(4), num_workers=2)
    assert len(list(loader)) == 4
    Script(given, 0).plain(torch.nn.Linear(8, 8))


def ddp(rank, given, world_size):
    script, model = Script(given, rank), torch.nn.Linear(8, 8)
    torch.optim.SGD(model.parameters())  # the first takes seconds, which no collective must wait
    script.meet(world_size)
    dist.init_process_group("gloo", rank=rank, world_size=world_size, timeout=script.timeout)
    script.plain(torch.nn.parallel.DistributedDataParallel(model))
    leave()


def task(given):
    names = [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_NTASKS"),
    ]
    rank, world_size = next(pair for pair in names if pair[0] in os.environ)
    ddp(int(os.environ[rank]), given, int(os.environ[world_size]))


def spawn(given):
    torch.multiprocessing.spawn(ddp, (given, 2), nprocs=2)


def fork(given):
    torch.multiprocessing.start_processes(ddp, (given, 2), nprocs=2, start_method="fork")


def deepspeed(given):
    import deepspeed

    script, model = Script(given, int(os.environ["RANK"])), torch.nn.Linear(8, 8)
    optimizer = torch.optim.Adam(model.parameters())
    script.meet(2)
    deepspeed.init_distributed("gloo", timeout=script.timeout)
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": {"stage": 1}}
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    for group in dist.distributed_c10d._world.pg_map:  # DeepSpeed's own keep the default
        dist.distributed_c10d._set_pg_timeout(script.timeout, group)

    def one_step():
        engine.backward(engine(torch.ones(2, 8)).sum())
        engine.step()

    script.train(model, one_step)
    leave()


def accelerate(given):
    from accelerate import Accelerator, InitProcessGroupKwargs

    rank = os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
    script, model = Script(given, int(rank)), torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    script.meet(2)
    group = InitProcessGroupKwargs(backend="gloo", timeout=script.timeout)
    accelerator = Accelerator(cpu=True, kwargs_handlers=[group])
    model, optimizer = accelerator.prepare(model, optimizer)

    def one_step():
        accelerator.backward(model(torch.ones(2, 8)).sum())
        optimizer.step()
        optimizer.zero_grad()

    script.train(model, one_step)
    leave()


def lightning(given):
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    script = Script(given, int(os.environ.get("LOCAL_RANK", "0")))

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 8)

        def on_train_start(self):
            dist.distributed_c10d._set_pg_timeout(script.timeout)

        def training_step(self, batch, index):
            script.misbehave(self.global_step + 1)
            time.sleep(given.step_s)
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    strategy = DDPStrategy(process_group_backend="gloo")
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy=strategy, max_steps=given.steps, **quiet
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(400, 8), 2, num_workers=1))


if __name__ == "__main__":
    style, *words = [word for word in sys.argv[1:] if not word.startswith("--local_rank")]
    globals()[style](options(words))
