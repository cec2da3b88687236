"""Small workers, one for each function: oddities.py NAME [ARGUMENT...]"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path


def recorded():
    probed = "ft_profiling" in sys.modules
    from torch.distributed.elastic.multiprocessing.errors import record

    @record
    def recorded():
        raise KeyError(f"no probe: {not probed}")

    recorded()


def own_excepthook_and_a_huge_error():
    sys.excepthook = lambda *_: None
    raise ValueError("begin " + "x" * 5_000_000 + " end")


def plain_error():
    assert not [name for name in vars(sys) if name.startswith("last_")]
    raise ValueError("seen")


def own_excepthook():
    def hook(*_):
        os._exit(1)

    sys.excepthook = hook
    assert sys.excepthook is hook
    raise ValueError("seen")


def audit_hooks():
    """An audit hook, once added, would hear this event, and show up among the calls made."""
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    id(calls)
    sys.setprofile(None)
    print("calls:", calls)


def native_abort():
    print("an old warning: CUDA out of memory, retrying", file=sys.stderr)
    print("terminate called after throwing an instance of 'c10::Error'", file=sys.stderr)
    print("  what():  CUDA error: uncorrectable ECC error encountered", file=sys.stderr, flush=True)
    os.abort()


def children():
    """Steps, and has children of every kind that step and fail."""
    import multiprocessing

    import ft_profiling

    code = "import ft_profiling; ft_profiling.step(500); raise SystemError"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 1
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=ft_profiling.step, args=(900,))
        child.start()
        child.join()
    ft_profiling.step(1)
    ft_profiling.step(2)
    print("slots:", len(list(Path(os.environ["FT_PROFILING_WORKER_FOLDER"]).glob("*.slot"))))


def surroundings():
    print("custom:", getattr(sys.modules.get("sitecustomize"), "MINE", None))
    print("pythonpath:", os.environ.get("PYTHONPATH"))
    print("boot on path:", any(entry.endswith("boot") for entry in sys.path))
    raise ValueError("seen")


def fast_steps(count):
    import ft_profiling

    for step in range(1, int(count) + 1):
        with ft_profiling.phase("checkpoint_save" if step % 10 == 0 else "forward"):
            pass
        ft_profiling.step(step)
    os.kill(os.getpid(), 9)


def errors_that_were_survived():
    import ctypes
    import traceback

    import ft_profiling

    ctypes.pythonapi.PyRun_SimpleString(b"raise ImportError('printed by native code')")
    try:
        raise ValueError("bad batch")
    except ValueError:
        sys.excepthook(*sys.exc_info())
        traceback.print_exc()
    time.sleep(0.1)
    ft_profiling.step(1)
    os._exit(1)


def reports_an_error_and_leaves(level, code):
    import logging

    try:
        import no_such_module  # noqa: F401
    except ImportError:
        getattr(logging, level)("going on without it")
    sys.exit(int(code) if code.isdecimal() else code)


def garbage_while_stalled():
    """Collects at every allocation, and each collection has a thread-local to free."""
    import gc
    import threading

    import ft_profiling

    def litter(phase, info):
        if phase == "stop":
            garbage = [threading.local()]
            garbage.append(garbage)

    def deep(levels):
        return deep(levels - 1) if levels else time.sleep(4)

    ft_profiling.step(1)
    gc.callbacks.append(litter)
    gc.set_threshold(1)
    for _ in range(8):
        threading.Thread(target=deep, args=(5,)).start()
    deep(5)
    assert gc.get_threshold()[0] in (0, 1)


def exec_and_die_in_a_save(again=""):
    import ft_profiling

    if not again:
        ft_profiling.step(1)
        time.sleep(1.2)  # for the agent to find the slot
        os.execv(sys.executable, [sys.executable, *sys.argv, "again"])
    ft_profiling.step(2)
    with ft_profiling.phase("checkpoint_save"):
        time.sleep(2)
        os._exit(1)


def ask_for_totals():
    import json

    import ft_profiling
    from ft_profiling.torchmetrics import FaultToleranceMetrics

    for step in (5, 6, 7):
        ft_profiling.step(step)
    time.sleep(1.2)  # for the agent to see the steps, and to answer if it did so unasked
    print("unasked:", list(Path(os.environ["FT_PROFILING_WORKER_FOLDER"]).glob("totals*")))
    metric = FaultToleranceMetrics()
    while (totals := metric.compute())["goodput"].isnan():
        time.sleep(0.05)
    print("TOTALS", json.dumps({name: value.item() for name, value in totals.items()}))


def slot_that_comes_late():
    time.sleep(1.2)  # for the agent to find its notes
    import ft_profiling

    ft_profiling.step(1)
    ft_profiling.step(2)


def no_room_for_a_slot():
    import resource

    import ft_profiling

    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    ft_profiling.step(1)
    os._exit(1)


def fail_after_exec(how):
    again = [sys.executable, __file__, "plain_error"]
    with contextlib.suppress(FileNotFoundError):
        os.execv("/no/such/program", again)
    assert "boot" not in subprocess.getoutput("echo $PYTHONPATH")
    if how == "execv":
        os.execv(sys.executable, again)
    elif how == "execvpe":
        os.execvpe(sys.executable, again, os.environ)
    elif how == "through a shell":
        os.execlp("sh", "sh", "-c", '"$@"; exit $?', "sh", *again)
    else:
        os.execl(sys.executable, sys.executable, "-I", "-c", "import time; time.sleep(1)")


def unranked_launcher(state, restarts):
    import ft_profiling

    def wait_for(name):
        while not Path(state, name).exists():
            time.sleep(0.02)

    profiler, events = ft_profiling.FaultToleranceProfiler(), list(ft_profiling.ProfilingEvent)
    for attempt in range(int(restarts) + 1):
        if attempt:
            wait_for(f"restart-{attempt - 1}")
        for event in events[0 if attempt else 2 :]:
            profiler.record_event(event, round=attempt)
        profiler.record_step(attempt)
    wait_for("stop")
    profiler.close()


def launcher_that_runs_short(folder):
    """Opens as many files as it could without us, restarts meanwhile, and closes them again."""
    import resource

    import ft_profiling

    def open_all():
        with contextlib.suppress(OSError):
            while True:
                hoard.append(os.open(os.devnull, os.O_RDONLY))
        return len(hoard)

    def close_all():
        while hoard:
            os.close(hoard.pop())

    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    hoard, events = [], list(ft_profiling.ProfilingEvent)
    without_us = open_all()
    close_all()
    profiler = ft_profiling.FaultToleranceProfiler(folder)
    for event in events[2:]:
        profiler.record_event(event)
    profiler.report()
    while open_all() < without_us:
        time.sleep(0.05)
    for event in events:
        profiler.record_event(event)
    close_all()
    while not ft_profiling.load(folder).job.restarts:
        time.sleep(0.05)
    profiler.close()


def eat_memory():
    hoard = []
    while True:
        hoard.append(bytearray(b"x") * (20 << 20))


def burn_cpu(state):
    import ft_profiling

    until = time.process_time() + 1.5
    while time.process_time() < until:
        pass
    ft_profiling.step(1)
    marker = Path(state, "burned")
    if not marker.exists():
        marker.touch()
        os._exit(1)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
