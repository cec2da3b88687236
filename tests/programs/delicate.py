"""Scripts that a profiler could easily disturb: delicate.py NAME. Each prints RESULT lines.

Whatever a script imports, it imports in its own function.
"""

import os
import sys
import time


def result(*facts):
    sys.stdout.flush()
    os.write(1, " ".join(["RESULT", *map(str, facts)]).encode() + b"\n")


def train(steps=3):
    import torch

    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
    for _ in range(steps):
        optimizer.step()
    return optimizer


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)


def closes_all_descriptors():
    """Its files get the numbers that ours had. The test takes its stacks meanwhile."""
    optimizer = train()
    with open("data", "wb") as file:
        file.write(b"x\n" * 4000)
    os.closerange(3, 256)
    inputs = [open("data", "rb", buffering=0) for _ in range(3)]  # noqa: SIM115
    outputs = [open(f"output-{index}", "w") for index in range(3)]  # noqa: SIM115
    result("waiting")
    wait_for("go")
    if not (child := os.fork()):
        os._exit(len([os.fstat(file.fileno()) for file in inputs + outputs]))
    optimizer.step()
    result([len(file.read()) for file in inputs], os.waitpid(child, 0)[1] >> 8)
    result([os.path.getsize(file.name) for file in outputs])


def handles_every_signal():
    import ctypes
    import signal

    from ft_profiling import step

    heard = []
    step(1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM}:
        signal.signal(number, lambda number, frame: heard.append(number))
    allow_ptrace()
    os.mkfifo("go")
    pipe = os.open("go", os.O_RDWR)
    result("waiting")
    result(ctypes.PyDLL(None).read(pipe, ctypes.create_string_buffer(1), 1), heard)


def allow_ptrace():
    """As on a host without Yama, so that the tests pass on one with it."""
    import ctypes

    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1), 0, 0, 0)


def busy_threads():
    import threading

    from ft_profiling import step

    def recurse(depth):
        return sum(recurse(depth - 1) for _ in range(2)) if depth else 1

    def work():
        begin.wait()
        while not done.is_set():
            recurse(8)

    allow_ptrace()
    step(1)
    begin, done = threading.Event(), threading.Event()
    threads = [threading.Thread(target=work) for _ in range(90)]
    for thread in threads:
        thread.start()
    begin.set()
    result("waiting")
    wait_for("go")
    done.set()


class Deadline:
    """A handler that is no function, and raises what we catch elsewhere."""

    def __init__(self, kind):
        self.kind = kind

    def __call__(self, number, frame):
        del number, frame
        raise self.kind("deadline")


def until_the_alarm(action):
    import signal

    signal.setitimer(signal.ITIMER_REAL, 0.001)
    while signal.getitimer(signal.ITIMER_REAL)[0]:
        action()
    time.sleep(0.05)


def meets_its_deadlines():
    """Every alarm's exception must arrive, wherever in the loop it strikes."""
    import contextlib
    import gc
    import logging
    import signal

    import torch

    class Quiet(logging.Handler):
        def handle(self, record):
            """Those of the standard library catch all exceptions."""

    def once(*arguments):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        raise TimeoutError("deadline")

    def log_errors():
        try:
            raise KeyError(time.monotonic())
        except KeyError:
            print(end="")
            log.handle(record)

    def leave_in_vain():
        try:
            raise KeyError
        except KeyError:
            with contextlib.suppress(SystemExit):
                sys.exit(1)

    def end_a_step():
        """All but torch's own part of it, which loses an exception now and then."""
        for hook in sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks.values():
            hook(optimizer, (), {})

    def litter():
        gc.collect(0)

    optimizer, log = train(), logging.getLogger("script")
    log.handlers, log.propagate, record = [Quiet()], False, logging.makeLogRecord({"levelno": 40})
    model = torch.nn.Linear(1, 1)
    actions = [log_errors, leave_in_vain, litter, end_a_step, lambda: model.eval().train()]
    handlers = [once, *map(Deadline, (TimeoutError, RuntimeError, ValueError, TypeError))]
    for action in actions:
        action()
        met = 0
        for turn in range(200):
            signal.signal(signal.SIGALRM, handlers[turn % len(handlers)])
            try:
                until_the_alarm(action)
            except Exception as error:
                met += str(error) == "deadline"
        result(action.__name__, met)


def files_on_the_stack():
    import traceback

    return sorted({frame.filename for frame in traceback.extract_stack()})


def uses_greenlets():
    from gevent import monkey

    monkey.patch_all()
    import torch

    import ft_profiling

    train()
    torch.nn.Linear(1, 1).eval()
    ft_profiling.step(1)
    time.sleep(0.1)
    result("done")


def looks_at_python():
    import logging
    import marshal
    import pickle
    import threading

    train()
    result(marshal.loads(marshal.dumps(list(vars(sys)))) == list(vars(sys)), vars(sys.stdout))
    result(sys.excepthook is sys.__excepthook__, pickle.loads(pickle.dumps(sys.excepthook)))
    result(threading.excepthook is threading.__excepthook__, threading.excepthook.__name__)
    result({type(name) for name in vars(sys)}, sys.exit, os._exit, exit)
    result([pickle.loads(pickle.dumps(it)) is it for it in (sys.exit, os._exit, os.waitpid)])
    logging.basicConfig(stream=sys.stdout, format="RESULT %(funcName)s %(lineno)d %(message)s")
    logging.root.addFilter(lambda record: result(files_on_the_stack()) or True)
    files = []
    try:
        raise KeyError
    except KeyError:
        logging.error("logged")
        sys.settrace(lambda frame, *_: files.append(frame.f_code.co_filename))  # as pdb does
        print("printed")
        sys.settrace(None)
    result(files)


def never_trains():
    """Run beside a `types.py`, an `mmap.py` and a `token.py` of its own."""
    built_in = {*sys.builtin_module_names, "__future__", "sitecustomize"}
    result(sorted(it for it in sys.modules if it not in built_in and "ft_profiling" not in it))
    result(sorted(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
    for name in ("types", "mmap"):
        result(getattr(__import__(name), "MINE", None))
    raise ValueError("seen")


def only_imports_torch():
    import ctypes

    import torch

    torch.save(torch.ones(1), "tensor.pt")
    result(len(os.listdir("/proc/self/task")), ctypes.CDLL(None).unshare(0x10000000))


def starts_helpers():
    import subprocess

    folder = os.environ["FT_PROFILING_WORKER_FOLDER"]
    saves = (
        "import sys, types, os; module = sys.modules['safetensors'] = types.ModuleType('it');"
        "module.__path__ = [os.getcwd()]; import safetensors.torch as it; it.save_file({}, 'x')"
    )
    with open("torch.py", "w") as file:
        file.write("def save_file(tensors, filename): pass")
    for code in ["pass"] * 100 + [saves] * 10:
        subprocess.run([sys.executable, "-c", code], check=True)
    while sum(entry.stat().st_blocks for entry in os.scandir(folder)) * 512 > 1 << 20:
        time.sleep(0.05)  # for the monitor to catch up
    result("under 1 MiB")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
