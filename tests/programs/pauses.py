"""Scripts whose time goes into more than steps: pauses.py NAME STATE"""

import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from trainer import init_gloo, leave_before_gloo_aborts

RANK, STATE = int(os.environ["RANK"]), Path(sys.argv[2])
RESTARTS = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
PAUSE_S = 3.0


@contextlib.contextmanager
def timed(what):
    start = time.time()
    yield
    fact = {"what": what, "rank": RANK, "seconds": time.time() - start}
    with (STATE / "truth").open("a") as truth:
        truth.write(json.dumps(fact) + "\n")


def model_and_optimizer():
    model = torch.nn.Linear(8, 8)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        if (RANK, index) == (1, 20):
            with timed("data"):
                read_shard()
        return torch.ones(8)


def read_shard():
    time.sleep(PAUSE_S)


class SlowToFree:
    def __del__(self):
        time.sleep(PAUSE_S)


def collect_garbage():
    cycle = SlowToFree()
    cycle.itself = cycle
    del cycle
    gc.collect()


def be_stopped():
    with subprocess.Popen(["sh", "-c", f"sleep {PAUSE_S}; kill -CONT {os.getpid()}"]):
        os.kill(os.getpid(), signal.SIGSTOP)


def compile_slowly():
    def backend(graph, inputs):
        time.sleep(PAUSE_S)
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))


def evaluate(model):
    model.eval()
    time.sleep(PAUSE_S)
    model.module.train()  # as Lightning does, which leaves the wrapper in eval mode


def every_kind():
    from ft_profiling import phase

    def in_a_phase():
        for _ in range(30):
            with phase("sampling"):
                time.sleep(PAUSE_S / 30)

    torch.compile(lambda x: x * 2, backend="eager")(torch.ones(1))  # its imports are no pause
    init_gloo(STATE, 120)
    (model, optimizer), teacher = model_and_optimizer(), torch.nn.Linear(1, 1)
    model = torch.nn.parallel.DistributedDataParallel(model)
    pauses = {
        (0, 30): ("evaluation", lambda: evaluate(model)),
        (1, 30): ("evaluation", lambda: evaluate(model)),
        (0, 40): ("sampling", in_a_phase),
        (1, 50): ("gc", collect_garbage),
        (1, 60): ("stopped", be_stopped),
        (0, 77): ("compile", compile_slowly),  # the job ends before the agent looks again
    }
    with phase("training"):
        for index, batch in enumerate(torch.utils.data.DataLoader(Shards())):
            teacher.eval()
            with phase("forward"):
                time.sleep(0.03)
                loss = model(batch).sum()
            loss.backward()
            optimizer.step()
            if pause := pauses.get((RANK, index)):
                with timed(pause[0]):
                    pause[1]()
    torch.distributed.barrier()
    os._exit(0)


def forgetful():
    """It saves through a rename. Its restarts load the latest, an older one, and then none."""
    model, optimizer = model_and_optimizer()
    done = [0, 20, 10, 0][RESTARTS]
    if done:
        torch.load(STATE / f"{done}.pt", weights_only=True)
    for step in range(done + 1, [25, 34, 14, 5][RESTARTS] + 1):
        optimizer.step()
        if step % 10 == 0:
            with open(STATE / "draft", "wb") as draft:
                torch.save(model.state_dict(), draft)
            os.replace(STATE / "draft", STATE / f"{step}.pt")
    os._exit(RESTARTS < 3)


def dies_in_an_async_save():
    import torch.distributed.checkpoint as dcp

    class Slow(dcp.FileSystemWriter):
        def finish(self, *args, **kwargs):
            time.sleep(PAUSE_S if self.path.name == "10" else 600)
            super().finish(*args, **kwargs)

    model, optimizer = model_and_optimizer()
    writing = None
    for step in range(1, 26):
        optimizer.step()
        if step % 10 == 0:
            with timed("save"):
                if writing:
                    writing.result()
                writing = dcp.async_save(model.state_dict(), storage_writer=Slow(STATE / str(step)))
    os._exit(1)


def hard_to_count():
    """Twelve steps on another thread, one for each group as under ZeRO, after a trial."""
    model, trial = model_and_optimizer()
    trial.step()
    time.sleep(1.2)  # for the agent to take that for a step
    optimizer = torch.optim.SGD([{"params": [it]} for it in model.parameters()], lr=0.01)
    groups = optimizer.param_groups
    with ThreadPoolExecutor(1) as other_thread:
        for step in range(1, 13):
            for group in groups:
                optimizer.param_groups = [group]
                other_thread.submit(optimizer.step).result()
            if step == 5:
                torch.save(model.state_dict(), STATE / "5.pt")
            if step == 9:
                saver = threading.Thread(
                    target=torch.save, args=(model.state_dict(), STATE / "9.pt")
                )
                saver.start()
                saver.join()
    os._exit(1)


def two_stages():
    """Ten steps of a critic that steps five times for each of its generator's, then ten more."""
    generator, critic, tuner = (model_and_optimizer()[1] for _ in range(3))
    for step in range(10):
        critic.step()
        if step % 5 == 4:
            generator.step()
    for _ in range(10):
        tuner.step()


def frozen_inside_a_graph():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(2)

        def forward(self, x):
            self.norm.eval()
            return self.norm(x)

    optimizer, net = model_and_optimizer()[1], torch.compile(Net(), backend="eager", fullgraph=True)
    for _ in range(3):
        net(torch.ones(2, 2))
        optimizer.step()
    torch.jit.script(torch.nn.Sequential(torch.nn.ReLU())).eval()
    net.eval()


def interrupted_in_a_collection():
    """The collector would drop what a signal's handler raised inside a callback."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    objects = [[] for _ in range(1_000_000)]
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.005)
        gc.collect()
        time.sleep(60)
    except KeyboardInterrupt:
        print("interrupted among", len(objects))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    leave_before_gloo_aborts()
