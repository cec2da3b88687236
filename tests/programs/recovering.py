"""Scripts that return to training by themselves, and ones that only seem to.

recovering.py NAME STATE [numbered]. Each writes its steps, faults and loads to STATE/truth.
"""

import contextlib
import itertools
import json
import logging
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from trainer import leave_before_gloo_aborts

STATE, STEPS, SAVE_EVERY = Path(sys.argv[2]), 40, 10


def rank():
    return int(os.environ["RANK"])


def tell(what, **facts):
    with (STATE / "truth").open("a") as truth:
        truth.write(json.dumps({"t": time.time(), "what": what, "rank": rank(), **facts}) + "\n")


def once(name):
    with contextlib.suppress(FileExistsError):
        (STATE / name).touch(exist_ok=False)
        return True


def join(name, timeout_s=60):
    store, size = f"file://{STATE}/store-{name}", int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", store, timedelta(seconds=timeout_s), size, rank())


def new_model():
    model = torch.nn.Linear(4, 1)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def load(model, back=0):
    saved = sorted(STATE.glob("step-*.pt"))
    if not saved:
        return 0
    step, weights = torch.load(saved[-1 - back])
    model.load_state_dict(weights)
    return step


def make_step(model, optimizer, step):
    time.sleep(0.03)
    model(torch.ones(4)).sum().backward()
    if dist.is_initialized():
        dist.all_reduce(model.weight.grad)
    optimizer.step()
    tell("step", step=step)
    if "numbered" in sys.argv:
        __import__("ft_profiling").step(step)
    if step % SAVE_EVERY == 0:
        if rank() == 0:
            torch.save([step, model.state_dict()], STATE / f"step-{step:03}.pt")
        if dist.is_initialized():
            dist.barrier()


def train(faults, after_step=lambda: None):
    """Rank 1 meets each fault once, before its step."""
    model, optimizer = new_model()
    for step in range(load(model) + 1, STEPS + 1):
        if rank() == 1 and step in faults and once(f"struck-{step}"):
            tell("fault")
            if faults[step] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            while faults[step] == "hang":
                time.sleep(0.1)
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        make_step(model, optimizer, step)
        after_step()


def give_up_soon():
    """gloo keeps a destroyed group's sockets open, so its peers learn of that only by a timeout."""
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=6))


def by_hand():
    for generation in itertools.count():
        try:
            join(generation)
            train({15: "raise"}, give_up_soon)
            break
        except RuntimeError:
            dist.destroy_process_group()
        time.sleep(2.5)
    dist.destroy_process_group()


def is_restarted():
    """It leaves that to its launcher."""
    dist.init_process_group("gloo")
    train({15: "kill"})
    dist.destroy_process_group()


def goes_on_alone():
    """Rank 0 reloads once its peer is dead, and meets no error on the way."""
    join(0)
    model, optimizer = new_model()
    for step in range(1, 15):
        make_step(model, optimizer, step)
    dist.barrier()
    if rank() == 1:
        tell("fault")
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(2)
    dist.destroy_process_group()
    os.environ["WORLD_SIZE"] = "1"
    join(1)
    train({})
    dist.destroy_process_group()


@contextlib.contextmanager
def logged_as_an_error():
    try:
        yield
    except OSError:
        logging.exception("could not write the metrics")


def rolls_back():
    join(0)
    (model, optimizer), step, spiked = new_model(), 0, False
    while step < STEPS:
        if step == 27 and not spiked:
            tell("fault")
            step, spiked = load(model, back=1), True
            if "unsure" in sys.argv:
                with logged_as_an_error():
                    open(STATE / "no" / "metrics").close()
                step, optimizer = load(model, back=1), torch.optim.SGD(model.parameters(), lr=0)
        make_step(model, optimizer, step := step + 1)
    dist.destroy_process_group()


def trains_in_a_handler():
    try:
        torch.load(STATE / "none.pt")
    except FileNotFoundError:
        model, optimizer = new_model()
        for step in range(1, 25):
            make_step(model, optimizer, step)
            if step % SAVE_EVERY == 0:
                load(model)


def only_seems_to():
    join(0)
    model, optimizer = new_model()
    torch.save(model.state_dict(), STATE / "initial.pt")
    for fold in range(3):
        if fold == 2:
            model, optimizer = new_model()
        model.load_state_dict(torch.load(STATE / "initial.pt"))
        for step in range(1, 25):
            make_step(model, optimizer, step)
            if step == 12:
                load(new_model()[0])
            elif step == 14:
                present = {name: weights.clone() for name, weights in model.state_dict().items()}
                load(model)
                model.load_state_dict(present)
            elif step == 16:
                dist.destroy_process_group()
                join(f"{fold}-again")
        load(model, back=1)
    dist.destroy_process_group()


def under_nvrx():
    """Two ranks train, and any more are spares. FAULTS is JSON."""
    import torch._dynamo  # noqa: F401  # or its import would count against the soft timeout
    from nvidia_resiliency_ext import inprocess

    class LeaveGloo(inprocess.abort.Abort):
        def __call__(self, state):
            if dist.is_initialized():
                dist.destroy_process_group()
            return state

    assignment = inprocess.rank_assignment
    faults = {int(step): fault for step, fault in json.loads(os.environ["FAULTS"]).items()}
    os.environ.pop("LOCAL_RANK", None)  # it would choose a GPU

    @inprocess.Wrapper(
        store_kwargs={"port": int(os.environ["STORE_PORT"])},
        abort=LeaveGloo(),
        rank_assignment=inprocess.Compose(
            assignment.MaxActiveWorldSize(2), assignment.ShiftRanks()
        ),
        soft_timeout=timedelta(seconds=10),
    )
    def function(call: inprocess.CallWrapper = None):
        join(call.iteration, timeout_s=15)
        train(faults, call.ping)
        dist.destroy_process_group()

    function()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    leave_before_gloo_aborts()
