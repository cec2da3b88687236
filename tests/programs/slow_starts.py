"""A DDP script with delays planted before its first step: slow_starts.py STATE [DELAY...]

It fails once, after step 3, and resumes. Each delay writes how long it took to STATE/truth.
"""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

STATE, DELAYS, RANK = Path(sys.argv[1]), sys.argv[2:], int(os.environ["RANK"])
RESTARTED = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
DELAY_S, BEGAN = 2.0, time.time()


def tell(what, **facts):
    with (STATE / "truth").open("a") as truth:
        truth.write(
            json.dumps({"what": what, "rank": RANK, "restarted": RESTARTED, **facts}) + "\n"
        )


@contextlib.contextmanager
def timed(what):
    start = time.time()
    yield
    tell(what, seconds=time.time() - start)


def delay_s():
    """On a slow machine a start is long, and its samples are further apart."""
    return max(DELAY_S, (time.time() - BEGAN) / 12)


sys.path.insert(0, str(STATE))
if "no_bytecode" in DELAYS:
    sys.pycache_prefix, sys.dont_write_bytecode = str(STATE / "empty"), True
os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(
    STATE / f"compiled-{RESTARTED * ('no_cache' in DELAYS)}"
)
if "import" in DELAYS:
    with timed("import"):
        __import__("slow_package")

import torch  # noqa: E402
from trainer import init_gloo  # noqa: E402


class Corpus(torch.utils.data.Dataset):
    def __init__(self):
        if "data_set" in DELAYS:
            with timed("data_set"):
                time.sleep(delay_s())

    def __len__(self):
        return 6

    def __getitem__(self, index):
        if "replay" in DELAYS and RESTARTED and index < 3:
            time.sleep(DELAY_S / 2)
        return torch.ones(8)


def build_index():
    time.sleep(delay_s())


def prepare_for_all():
    time.sleep(delay_s())


def slow_back_end(graph, inputs):
    time.sleep(delay_s())
    return graph


def flush_metrics(number, frame):
    time.sleep(2 * DELAY_S)
    os._exit(1)


def tell_of_the_probes_threads():
    """Those of torch have names of their own."""
    own = Path("/proc/self/comm").read_text()
    others = (task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid()))
    with contextlib.suppress(OSError):  # one has just ended
        ours = [task for task in others if (task / "comm").read_text() == own]
        seconds = sum(int((task / "schedstat").read_text().split()[0]) for task in ours) / 1e9
        tell("threads", count=len(ours), seconds=seconds, main_s=time.thread_time())


def train():
    init_gloo(STATE, 120)
    data = Corpus()
    if "function" in DELAYS:
        with timed("function"):
            build_index()
    torch.distributed.barrier()
    if "peer" in DELAYS and RANK == 0:
        with timed("peer"):
            prepare_for_all()
    torch.distributed.barrier()
    if "compile" in DELAYS:
        compiled = torch.compile(lambda x: x + 1, backend=slow_back_end)
        torch.distributed.barrier()
        with timed("compile"):  # with the wait for a peer that is still compiling
            compiled(torch.ones(1))
            torch.distributed.barrier()
    if "inductor" in DELAYS:
        torch.compile(lambda x: x.sin() @ x.cos() + x.softmax(0))(torch.ones(8, 8))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    if "exit" in DELAYS:
        signal.signal(signal.SIGTERM, flush_metrics)
    for step, batch in enumerate(torch.utils.data.DataLoader(data), 1):
        if step > 3 * RESTARTED:
            model(batch).sum().backward()
            time.sleep(0.1 * RANK)  # so that the rank which only waited is the last to step
            tell_of_the_probes_threads()
            optimizer.step()
        if step == 3 and not RESTARTED:
            time.sleep(600 * (int(os.environ["WORLD_SIZE"]) - 1 - RANK))
            os._exit(1)
    os._exit(0)


train()
