"""The ways in which trainers save, evaluate and resume: saving_habits.py NAME STATE"""

import contextlib
import importlib
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import torch

STATE = Path(sys.argv[2])
MODEL = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 1))
WEIGHTS = MODEL.state_dict()


def save(content, name):
    (path := STATE / name).parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, path)
    return path


def files():
    """One habit at each step. Plain SGD has no state, so sizes tell nothing."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    state = optimizer.state_dict()
    both = {"state": {"model": WEIGHTS, "optimizers": [state]}}
    habits = [
        {"1/model.pt": WEIGHTS, "1/optimizer.pt": state, "1/history.pt": [0.1]},
        {"2/optimizer.pt": state, "best/model.pt": WEIGHTS, "2/model.pt": WEIGHTS},
        {"3/weights/3.pt": WEIGHTS, "3/optimizer/3.pt": state},
        {
            "4/last.pt": both,
            "4/ema.pt": WEIGHTS,
            "4/best.pt": both,
            "4/outputs.pt": torch.ones(100_000),
        },
        {"5/model.tmp": WEIGHTS, "5/optimizer.tmp": state},
        {"best/model.pt": WEIGHTS},
        {"7/outputs.pt": torch.ones(100_000)},
    ]
    for habit in habits:
        optimizer.step()
        for path in [save(content, name) for name, content in habit.items()]:
            if path.suffix == ".tmp":
                path.rename(path.with_suffix(".pt"))
    optimizer.step()
    os._exit(1)


class Fatal:
    def __reduce__(self):
        os.kill(os.getpid(), 9)


def copies():
    """It is killed while it overwrites one of the two copies that it makes."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    both = {"model": WEIGHTS, "optimizer": optimizer.state_dict()}
    os.environ["HUB_TOKEN"] = "set-by-the-script"
    for step in (1, 2):
        optimizer.step()
        save(both, "latest.pt")
        save(both, "other.tmp").rename(STATE / sys.argv[3].format(step))
    optimizer.step()
    save(Fatal(), "latest.pt")


def overwrites():
    optimizer = torch.optim.SGD(MODEL.parameters())
    if (STATE / "latest.pt").exists():
        torch.load(STATE / "latest.pt")
    optimizer.step()
    save({"model": WEIGHTS, "optimizer": optimizer.state_dict()}, "latest.pt")
    optimizer.step()
    save(Fatal(), "latest.pt")


def opens_its_file():
    """It is killed once it has emptied its checkpoint. Before, it had copied that of step 1."""
    optimizer, file = torch.optim.SGD(MODEL.parameters()), STATE / "last.pt"
    if file.exists():
        torch.load(file)
    for step in (1, 2, 3):
        optimizer.step()
        with file.open("wb") as opened:
            if step == 3:
                os.kill(os.getpid(), 9)
            torch.save({"model": WEIGHTS, "optimizer": optimizer.state_dict()}, opened)
        if step == 1:
            shutil.copy(file, STATE / "backup.pt")


def side_by_side():
    optimizer = torch.optim.SGD(MODEL.parameters())
    for step in (1, 2):
        optimizer.step()
        save(WEIGHTS, f"model-{step}.pt")
        save(optimizer.state_dict(), f"optimizer-{step}.pt")
    os._exit(1)


def renames():
    optimizer = torch.optim.SGD(MODEL.parameters())
    for last in (None, Fatal()):
        optimizer.step()
        state = {"model": WEIGHTS, "optimizer": optimizer.state_dict(), "last": last}
        save(state, "draft").replace(STATE / "latest.pt")


def drafts():
    """It is killed in the draft of a file that it renames to be a part of its checkpoint."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    for weights in (WEIGHTS, Fatal()):
        optimizer.step()
        save(weights, "latest/next-model").replace(STATE / "latest/model.pt")
        save(optimizer.state_dict(), "latest/optimizer.pt")


def deletes_first():
    optimizer = torch.optim.SGD(MODEL.parameters())
    for step, last in enumerate((None, None, Fatal()), 1):
        optimizer.step()
        time.sleep(0.15)
        optimizer.step()
        (STATE / f"{step - 1}.pt").unlink(missing_ok=True)
        save({"model": WEIGHTS, "optimizer": optimizer.state_dict(), "last": last}, f"{step}.pt")


def diverges():
    """Its weights are NaN from step 5 on, which it notices after step 9. It may keep only a few."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    for step in range(1, 10):
        MODEL(torch.full([64], torch.nan if step == 5 else 1.0)).sum().backward()
        optimizer.step()
        if step % 2 == 0:
            scores = {"val.loss": torch.tensor(torch.nan), "val.f1": torch.tensor(torch.nan)}
            state = {"scores": scores, "model": WEIGHTS, "optimizer": optimizer.state_dict()}
            if sys.argv[3] == "async":
                dcp = importlib.import_module("torch.distributed.checkpoint")
                dcp.async_save(state, checkpoint_id=STATE / f"{step}.pt").result()
                continue
            save(state, sys.argv[3].format(step))
            for kept in map(int, sys.argv[4:]):
                (STATE / f"{step - 2 * kept}.pt").unlink(missing_ok=True)
    if "UNNOTICED" not in os.environ:
        raise ValueError("loss is NaN")


def two_networks():
    optimizer = torch.optim.SGD(MODEL.parameters())
    optimizer.step()
    for name, width in zip("GD", (int(sys.argv[3]), 8), strict=True):
        weights = torch.nn.Linear(width, width).state_dict()
        save({"model": weights, "optimizer": optimizer.state_dict()}, f"{name}.pt")
    optimizer.step()
    os._exit(1)


def killed_in_the_background():
    import torch.distributed.checkpoint as dcp

    class FatalWriter(dcp.FileSystemWriter):
        def finish(self, *args, **kwargs):
            returned.wait()
            os.kill(os.getpid(), 9)

    optimizer, returned = torch.optim.SGD(MODEL.parameters()), threading.Event()
    for step, writer in enumerate((dcp.FileSystemWriter, FatalWriter), 1):
        optimizer.step()
        state = {"model": WEIGHTS, "optimizer": optimizer.state_dict()}
        future = dcp.async_save(state, storage_writer=writer(STATE / sys.argv[3].format(step)))
        if writer is FatalWriter:
            optimizer.step()
            returned.set()
        future.result()


def leaves_on_sigterm():
    """As Lightning does: with no save, and exit code 0."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    optimizer.step()
    signal.raise_signal(signal.SIGTERM)


def outlasts_its_grace():
    signal.signal(signal.SIGTERM, lambda *_: save(Fatal(), "last.pt"))
    torch.optim.SGD(MODEL.parameters()).step()
    signal.raise_signal(signal.SIGTERM)


def bare_recurrent_network():
    model = torch.nn.GRU(4, 4)
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.step()
    save({"m": model.state_dict(), "o": optimizer.state_dict()}, "last.pt")
    os._exit(1)


def best_and_last():
    optimizer = torch.optim.SGD(MODEL.parameters())
    for step, last in enumerate((None, None, Fatal()), 1):
        optimizer.step()
        save({"model": WEIGHTS, "optimizer": optimizer.state_dict(), "last": last}, "last.pt")
        if step == 1:
            save(WEIGHTS, "best.pt")


def never_asks():
    """Its saves in the background fail from step 2 on."""
    import torch.distributed.checkpoint as dcp

    class FullWriter(dcp.FileSystemWriter):
        def finish(self, *args, **kwargs):
            raise OSError(28, "No space left on device")

    optimizer, done = torch.optim.SGD(MODEL.parameters()), threading.Semaphore(0)
    for step, writer in enumerate((dcp.FileSystemWriter, FullWriter, FullWriter), 1):
        optimizer.step()
        state = {"model": WEIGHTS, "optimizer": optimizer.state_dict()}
        future = dcp.async_save(state, storage_writer=writer(STATE / f"step-{step}"))
        future.add_done_callback(lambda _: done.release())
        done.acquire()


def tries_again():
    optimizer = torch.optim.SGD(MODEL.parameters())
    optimizer.step()
    with contextlib.suppress(TypeError):
        save(threading.Lock(), "last.pt")
    save({"model": WEIGHTS, "optimizer": optimizer.state_dict()}, "last.pt")


def cleans_up():
    optimizer = torch.optim.SGD(MODEL.parameters())
    for _ in range(2):
        optimizer.step()
        file = save({"model": WEIGHTS, "optimizer": optimizer.state_dict()}, "backup.pt")
    file.unlink()


def takes_turns():
    critic, actor = (torch.optim.SGD(layer.parameters()) for layer in MODEL)
    for _ in range(30):
        for _ in range(int(sys.argv[3])):
            critic.step()
        actor.step()


def delays_its_actor():
    critic, actor = (torch.optim.SGD(layer.parameters()) for layer in MODEL)
    for turn in range(1, 31):
        critic.step()
        if turn % 5 == 0:
            actor.step()


def several_files():
    """It is killed at step 3, before or in the last of the files that it saves at each step."""
    when, *names = sys.argv[3:]
    optimizer = torch.optim.SGD(MODEL.parameters())
    state, other = optimizer.state_dict(), torch.nn.Linear(8, 8).state_dict()
    contents = {
        "model": WEIGHTS,
        "optimizer": state,
        "D": {"model": other, "optimizer": state},
        "all": {"G": WEIGHTS, "D": other, "optimizers": [state, state]},
    }
    for step in (1, 2, 3):
        optimizer.step()
        for name in names:
            content = contents.get(name.split("-")[0], {"model": WEIGHTS, "optimizer": state})
            if step == 3 and name == names[-1]:
                content = Fatal() if when == "in" else os.kill(os.getpid(), 9)
            if step == 1 or not name.endswith("once"):
                save(content, name.format(step))


def loses_its_tail():
    """Its second checkpoint is damaged only after its launch, as by a loss of power."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    if (file := STATE / "2.pt").exists():
        os.truncate(file, int(sys.argv[3]))
        torch.load(file)
    for step in (1, 2):
        optimizer.step()
        save({"model": WEIGHTS, "optimizer": optimizer.state_dict()}, f"{step}.pt")
    optimizer.step()
    sys.exit("the evaluation failed")


def goes_on():
    """From a checkpoint of plain SGD that we did not see saved."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    state = {"model": WEIGHTS, "optimizer": optimizer.state_dict(), sys.argv[3]: 45}
    with open(STATE / "last.pt", "wb") as file:
        torch.serialization._legacy_save(state, file, pickle, 2)
    saved = torch.load(STATE / "last.pt")
    if "anew" not in sys.argv:
        optimizer.load_state_dict(saved["optimizer"])
    for _ in range(10):
        optimizer.step()


def with_a_buffer():
    """It is killed in the pickle that completes its second checkpoint."""
    optimizer = torch.optim.SGD(MODEL.parameters())
    for step, buffer in enumerate(([1], Fatal()), 1):
        optimizer.step()
        path = save({"model": WEIGHTS, "optimizer": optimizer.state_dict()}, f"{step}/agent.pt")
        with open(path.with_name("replay.pkl"), "wb") as file:
            pickle.dump(buffer, file)


def dumps():
    optimizer = torch.optim.SGD(MODEL.parameters())
    for content in ({"model": WEIGHTS, "optimizer": optimizer.state_dict()}, [0.1] * 10_000):
        optimizer.step()
        with open(STATE / f"{type(content).__name__}.pkl", "wb") as file:
            pickle.dump(content, file)
    assert pickle.loads(pickle.dumps(pickle.dump)) is pickle.dump
    os._exit(3)


def reads_a_stub():
    """Its checkpoints are from before we watched, and the last is cut short."""
    for step in (80, 90, 100):
        (file := STATE / sys.argv[3].format(step)).parent.mkdir(exist_ok=True)
        file.write_bytes(b"PK\x03\x04" + bytes(100))
    MODEL.load_state_dict(torch.load(file))


def falls_back():
    optimizer = torch.optim.SGD(MODEL.parameters())
    for last in (None, threading.Lock()):
        optimizer.step()
        state = {"model": WEIGHTS, "optimizer": optimizer.state_dict()}
        try:
            save(state | {"last": last}, "shared/last.pt")
        except TypeError:
            save(state, "scratch/last.pt")


def grows():
    model = torch.nn.Linear(int(sys.argv[3]), 1)
    optimizer = torch.optim.SGD(model.parameters())
    if (STATE / "latest.pt").exists():
        model.load_state_dict(torch.load(STATE / "latest.pt")["model"])
    optimizer.step()
    save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "latest.pt")
    optimizer.step()
    os._exit(1)


def shards():
    """Rank 2 dies at step 6 once the others have saved, and before it begins to."""
    optimizer, rank = torch.optim.SGD(MODEL.parameters()), os.environ["RANK"]
    torch.distributed.init_process_group("gloo")
    for step in range(1, 7):
        optimizer.step()
        if step % 2 == 0 and (rank, step) != ("2", 6):
            save(
                {"model": WEIGHTS, "optimizer": optimizer.state_dict()},
                sys.argv[3].format(step, rank),
            )
        torch.distributed.barrier()
    os._exit(1) if rank == "2" else time.sleep(60)


def without_steps():
    """Its last checkpoint is copied elsewhere, from a file that it then removes."""
    for epoch in range(3):
        MODEL(torch.ones(64)).sum().backward()
        save(WEIGHTS, f"{epoch}.pt")
    if "moved" in sys.argv:
        shutil.copy(STATE / "2.pt", STATE / "kept.pt")
        os.remove(STATE / "2.pt")


def modes():
    """Only the first three are evaluations."""
    optimizer, batches = torch.optim.SGD(MODEL.parameters()), torch.utils.data.DataLoader([0])

    def around_a_pass():
        MODEL.train(False)
        for _ in batches:
            time.sleep(0.2)
        MODEL.train(True)

    def in_a_pass():
        for _ in batches:
            MODEL.train(False)
            time.sleep(0.2)
        for _ in batches:
            MODEL.train(True)

    def without_gradients():
        with torch.no_grad():
            for _ in batches:
                time.sleep(0.2)

    def rollout(begin=lambda: MODEL.train(False)):
        begin()
        time.sleep(0.2)
        MODEL.train(True)

    def slow_first_batch():
        for _ in batches:
            time.sleep(0.2)
            MODEL.train()

    def delayed_actor():
        MODEL.eval()
        time.sleep(0.2)
        actor.step()
        MODEL.train()

    def average():
        for _ in range(3):
            time.sleep(0.5)
            optimizer.step()
        MODEL.eval().train()

    actor = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    others = rollout, slow_first_batch, delayed_actor, average, MODEL.train
    if "acting" in sys.argv:
        sys.modules["gymnasium"] = sys
        MODEL.eval().train()
        others = (lambda: rollout(MODEL.eval), *others)
    for between in (around_a_pass, in_a_pass, without_gradients, *others):
        for _ in range(5):
            optimizer.step()
        between()


def plain():
    """The commonest script. Each launch fails five steps after a save."""
    optimizer, file, done = torch.optim.AdamW(MODEL.parameters()), STATE / "last.pt", 0
    if file.exists():
        saved = torch.load(file)
        MODEL.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    for step in range(done + 1, done + 16):
        MODEL(torch.ones(64)).sum().backward()
        optimizer.step()
        if step % 10 == 0:
            save({"model": WEIGHTS, "optimizer": optimizer.state_dict(), "step": step}, file.name)
    os._exit(1)


def pickled():
    """It saves its checkpoint of step 10 by pickle, and its best weights by torch."""
    optimizer = getattr(torch.optim, sys.argv[3])(MODEL.parameters())
    file, done = STATE / "checkpoint", 0
    if file.exists():
        done, weights, state = pickle.loads(file.read_bytes())
        optimizer.step()  # as some do, to have a state to load into
        MODEL.load_state_dict(weights)
        optimizer.load_state_dict(state)
    for step in range(done + 1, 31):
        MODEL(torch.ones(64)).sum().backward()
        optimizer.step()
        if step == 5:
            save(WEIGHTS, "best.pt")
        if step == 10:
            file.write_bytes(pickle.dumps([step, WEIGHTS, optimizer.state_dict()]))
        if step == 25 and not done:
            os._exit(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
