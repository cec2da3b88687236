"""Training that passes by the functions which the probe wraps: unlisted.py NAME STATE [HOW]"""

import io
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import torch
from pauses import RANK, RESTARTS, STATE, timed
from trainer import init_gloo

MODEL = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 1))


def compute(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        MODEL(torch.ones(64, 64)).sum().backward()


def wait_for(name, work=lambda: time.sleep(0.05)):
    while not (STATE / name).exists():
        work()


def rollouts():
    optimizer = torch.optim.SGD(MODEL.parameters(), lr=0)
    for index in range(7):
        compute(0.8)
        if index == 4:
            with timed("stall"):
                time.sleep(3)
        for _ in range(4):
            optimizer.step()


def rollouts_elsewhere():
    optimizer = torch.optim.SGD(MODEL.parameters(), lr=0)
    own, servers = multiprocessing.Pipe()
    if not os.fork():
        while servers.recv():
            time.sleep(2)
            servers.send("a rollout")
        os._exit(0)
    for _ in range(6):
        for _ in range(8):
            optimizer.step()
        own.send(True)
        own.recv()
    own.send(False)
    optimizer.step()


def unseen_steps():
    optimizer = torch.optim.SGD(MODEL.parameters(), lr=0)
    for _ in range(5):
        optimizer.step()
    spin = "import time\nuntil = time.time() + 6\nwhile time.time() < until: pass"
    subprocess.run([sys.executable, "-S", "-c", spin], check=True)
    wait_for("hang", lambda: compute(0.01))
    with timed("hung"):
        pass
    while True:
        pass


def skipped_steps():
    optimizer, scaler = torch.optim.SGD(MODEL.parameters(), lr=0), torch.amp.GradScaler("cpu")
    for step in range(1, 31):
        optimizer.zero_grad()
        scaler.scale(MODEL(torch.full([64], 0.01 if step <= 12 else torch.nan)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()


def replayed_steps():
    """Without CUDA, a graph's native base does nothing but refuse to be made."""
    native = torch.cuda.CUDAGraph.__base__
    native.__new__ = lambda cls, *_: object.__new__(cls)
    native._has_graph_exec = True
    captures = ("capture_begin", "capture_end", "capture_end_pre", "capture_end_post")
    for name in ("__init__", *captures, "instantiate", "replay"):
        setattr(native, name, lambda *_, **__: None)
    optimizer = torch.optim.SGD(MODEL.parameters(), lr=0)
    for _ in range(3):
        optimizer.step()
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph, work in zip(graphs, (optimizer.step, MODEL.zero_grad), strict=True):
        graph.capture_begin()
        work()
        graph.capture_end()
    for graph in graphs * 17:
        graph.replay()


def emptied_groups():
    parameters = list(MODEL.parameters())
    optimizer = torch.optim.SGD([{"params": [weights]} for weights in parameters], lr=0)
    for _ in range(20):
        for stepped in parameters:
            for group, weights in zip(optimizer.param_groups, parameters, strict=True):
                group["params"] = [weights] if weights is stepped else []
            optimizer.step()


def short_evaluations():
    optimizer, spent = torch.optim.SGD(MODEL.parameters(), lr=0), 0.0
    for _ in range(400):
        for _ in range(3):
            optimizer.step()
        start = time.monotonic()
        MODEL.eval()
        time.sleep(0.001)
        MODEL.train()
        spent += time.monotonic() - start
        time.sleep(0.004)
    print("EVALUATED", spent)


def saved_through_a_buffer():
    """Saves at step 10, and dies after step 25. HOW says what in it counts the steps."""
    how, file = sys.argv[3], STATE / "checkpoint"
    optimizer = (torch.optim.Adam if how == "optimizer" else torch.optim.SGD)(MODEL.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    done = 0
    if file.exists():
        done, *states = torch.load(io.BytesIO(file.read_bytes()))
        optimizer.load_state_dict(states[0])
        scheduler.load_state_dict(states[1])
    for step in range(done + 1, 31):
        MODEL(torch.ones(64)).sum().backward()
        optimizer.step()
        if how == "scheduler" or step % 5 == 0:
            scheduler.step()
        if step == 10:
            torch.save(
                [step, optimizer.state_dict(), scheduler.state_dict()], saved := io.BytesIO()
            )
            file.write_bytes(saved.getvalue())
        if step == 25 and not done:
            os._exit(1)


class Fatal:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)


def killed_while_saving():
    optimizer = torch.optim.SGD(MODEL.parameters(), lr=0)
    if RESTARTS:
        torch.load(max(STATE.glob("*.pt")))
    for step in range(1, 21):
        optimizer.step()
        if step % 10 == 0:
            torch.save([MODEL.state_dict(), Fatal() if step == 20 else None], STATE / f"{step}.pt")


def slow_to_start():
    if RANK == 1:
        wait_for("go")
    init_gloo(STATE, 120)
    torch.optim.SGD(MODEL.parameters(), lr=0).step()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
