"""A worker to take captures from. It does what the file STATE/do-RANK says, between two steps."""

import argparse
import ctypes
import gc
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("state", type=Path)
parser.add_argument("framework", choices=("none", "torch", "ddp", "jax"))
given = parser.parse_args()
RANK = int(os.environ["RANK"])


def tell(what, **facts):
    with (given.state / "truth").open("a") as truth:
        truth.write(json.dumps({"what": what, "rank": RANK, "pid": os.getpid(), **facts}) + "\n")


def until_released(name, act=lambda: time.sleep(0.02)):
    tell(name)
    while not (given.state / name).exists():
        act()


def train_torch():
    model(torch.ones(2, 8)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def train_plainly():
    if given.framework == "jax":
        product(jax.numpy.ones((8, 8))).block_until_ready()
    ft_profiling.step(1)


def step():
    time.sleep(0.05)
    train_torch() if given.framework in ("torch", "ddp") else train_plainly()


def step_until_traced():
    from ft_profiling.worker.tracing import Trace

    tell("awaiting a trace")
    while not getattr(Trace.current, "_patched", None):
        step()
    step()


def wait_deep_down(depth, there):
    if depth:
        return wait_deep_down(depth - 1, there)
    there.set()
    return threading.Event().wait()


def crowd():
    """Threads whose stacks take a while to dump."""
    for _ in range(20):
        there = threading.Event()
        threading.Thread(target=wait_deep_down, args=(60, there), daemon=True).start()
        there.wait()
    tell("crowded")


def hold_the_gil():
    """Until the test writes to the pipe. A signal would end the read with -1."""
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)  # as on a host without Yama
    os.mkfifo(given.state / "gil")
    pipe = os.open(given.state / "gil", os.O_RDWR)
    tell("holding")
    tell("let go", read=ctypes.PyDLL(None).read(pipe, ctypes.create_string_buffer(1), 1))


def profile(steps, **options):
    with torch.profiler.profile(**options) as theirs:
        steps(theirs)
    tell("profiled", products=sum(event.name == "aten::addmm" for event in theirs.events()))


def three_steps(theirs=None):
    for _ in range(3):
        step()


def profile_first():
    profile(lambda theirs: (three_steps(), until_released("running", idle_step)))


def warm_up_first():
    def steps(theirs):
        until_released("warming", step)
        theirs.step()
        three_steps()

    profile(steps, schedule=torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=1))


def idle_step():
    time.sleep(0.05)
    optimizer.step()


def profile_meanwhile():
    step_until_traced()
    profile(three_steps)


def three_products(theirs):
    for _ in range(3):
        torch.nn.functional.linear(torch.ones(2, 8), torch.ones(8, 8), torch.ones(8))
        time.sleep(0.3)


def profile_on_another_thread():
    step_until_traced()
    other = threading.Thread(target=profile, args=(three_products,))
    other.start()
    while other.is_alive():
        idle_step()


def profile_while_ours_starts():
    other = threading.Thread(target=profile, args=(three_products,))
    start = torch.profiler.profile.start

    def start_and_let_the_other_in(ours):
        torch.profiler.profile.start = start
        start(ours)
        other.start()
        while frame := sys._current_frames().get(other.ident):
            if frame.f_code.co_name in ("_give_way", "three_products"):
                return
            time.sleep(0.01)

    torch.profiler.profile.start = start_and_let_the_other_in
    tell("awaiting a trace")
    while other.ident is None or other.is_alive():
        idle_step()


def profile_jax(steps):
    with jax.profiler.trace(given.state / "theirs"), jax.profiler.TraceAnnotation("theirs"):
        steps()
    tell("profiled")


def profile_jax_first():
    profile_jax(lambda: until_released("running", step))


def profile_jax_meanwhile():
    step_until_traced()
    profile_jax(three_steps)


def fork_meanwhile():
    step_until_traced()
    if not (child := os.fork()):
        from ft_profiling.worker.tracing import Trace

        gc.collect()
        untouched = torch.autograd.profiler._prepare_profiler is torch.autograd._prepare_profiler
        os._exit(0 if untouched and Trace.current is None else 1)
    tell("forked", status=os.waitpid(child, 0)[1])


def be_signalled_during_the_export():
    def handler(number, frame):
        raise TimeoutError

    signal.signal(signal.SIGUSR1, handler)
    export = torch.profiler.profile.export_chrome_trace
    torch.profiler.profile.export_chrome_trace = lambda *_: signal.raise_signal(signal.SIGUSR1)
    try:
        until_released("awaiting a signal", step)
    except TimeoutError:
        tell("handled")
    torch.profiler.profile.export_chrome_trace = export


def span_two_traces():
    from ft_profiling.worker.tracing import Trace

    step_until_traced()
    with torch.profiler.record_function("epoch"):
        first = Trace.current
        while Trace.current is first:
            step()
        step_until_traced()


def train_on_a_thread_that_ends():
    thread = threading.Thread(target=step_until_traced)
    thread.start()
    thread.join()


def look_for_leftovers():
    from ft_profiling.worker import attachment

    patched = torch.autograd.profiler._prepare_profiler is not torch.autograd._prepare_profiler
    hooked = attachment.progress.between_steps is not None
    tell("leftovers", found=[patched, hooked, torch.autograd._profiler_enabled()])


def hurry():
    """Steps without a pause, so that a trace grows quickly."""
    until_released("hurrying", train_torch)


def run_out_of_memory():
    from ft_profiling.system.cgroup import Cgroup

    Cgroup.spare_bytes = lambda cgroup: 0


def pause():
    until_released("paused")


def exit_meanwhile():
    step_until_traced()
    sys.exit(0)


def die_meanwhile():
    step_until_traced()
    os.kill(os.getpid(), signal.SIGKILL)


if given.framework in ("torch", "ddp"):
    import torch

    model = torch.nn.Linear(8, 8)
    if given.framework == "ddp":
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
else:
    import ft_profiling
if given.framework == "jax":
    import jax

    product = jax.jit(lambda matrix: matrix @ matrix)

threading.Thread(target=threading.Event().wait, name="bystander", daemon=True).start()
order = given.state / f"do-{RANK}"
step()
tell("training")
while True:
    step()
    if order.exists():
        action = order.read_text()
        order.unlink()
        if action == "leave":
            break
        globals()[action]()
tell("done")
