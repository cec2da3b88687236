"""Small workers, one for each function: oddities.py NAME [ARGUMENT...]"""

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
    sys.excepthook = lambda *_: os._exit(1)
    raise ValueError("begin " + "x" * 5_000_000 + " end")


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
        traceback.print_exc()
    time.sleep(0.1)
    ft_profiling.step(1)
    os._exit(1)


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
        time.sleep(1.2)  # for the agent to find the first slot
        os.execv(sys.executable, [sys.executable, *sys.argv, "again"])
    ft_profiling.step(1)
    ft_profiling.step(2)
    with ft_profiling.phase("checkpoint_save"):
        time.sleep(2)
        os._exit(1)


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
