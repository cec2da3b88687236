"""A worker that fails where it is told to, and writes what really happened to STATE/truth.

--fault RANK:STEP:HOW[:DETAIL] fires once, before that step. HOW is raise, exit (os._exit),
sys_exit, hang, or the name of a signal. A file STATE/cue-RANK that holds HOW[:DETAIL] does the
same at the next step. Without --ddp it needs only the standard library.
"""

import argparse
import atexit
import contextlib
import datetime
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path


def options(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", type=Path)
    parser.add_argument("--fault", action="append", default=[])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--until", help="train on past --steps until this file is in STATE")
    parser.add_argument("--step-s", type=float, default=0.05)
    parser.add_argument("--load-s", type=float, default=0.0)
    parser.add_argument("--save-every", type=int, default=5)
    parser.add_argument("--save-s", type=float, default=0.0)
    parser.add_argument("--sigterm-s", type=float, default=0.0, help="time taken to obey SIGTERM")
    parser.add_argument("--linger-s", type=float, default=0.0, help="time to leave after a raise")
    parser.add_argument("--annotate", action="store_true", help="call step() and phase()")
    parser.add_argument("--together", action="store_true", help="wait for all ranks to start")
    parser.add_argument("--import", dest="module", help="import this as it starts")
    parser.add_argument(
        "--gate", type=int, action="append", default=[], help="wait for STATE/gate-N"
    )
    parser.add_argument("--ddp", action="store_true")
    parser.add_argument("--timeout-s", type=float, default=60.0, help="of collectives")
    parser.add_argument("--victims-exit", action="store_true", help="os._exit(1) on a lost peer")
    return parser.parse_args(argv)


class Trainer:
    def __init__(self, given):
        self.given = given
        self.rank = int(os.environ["RANK"])
        self.checkpoint = given.state / "checkpoint"
        self.model = None
        self.phase, self.step_done = contextlib.nullcontext, lambda number: None
        if given.annotate:
            import ft_profiling

            self.phase, self.step_done = ft_profiling.phase, ft_profiling.step

    def tell(self, what, **facts):
        fact = {"t": time.time(), "what": what, "rank": self.rank, "pid": os.getpid(), **facts}
        with (self.given.state / "truth").open("a") as truth:
            truth.write(json.dumps(fact) + "\n")

    def obey_sigterm(self, number, frame):
        time.sleep(self.given.sigterm_s)
        self.tell("left")
        os._exit(128 + number)

    def join_peers(self):
        import torch

        model = torch.nn.Linear(8, 8)
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        self.batch = torch.ones(2, 8)
        init_gloo(self.given.state, self.given.timeout_s)
        self.model = torch.nn.parallel.DistributedDataParallel(model)

    def misbehave(self, step):
        cue = self.given.state / f"cue-{self.rank}"
        if cue.exists():
            how, _, detail = cue.read_text().partition(":")
            cue.unlink()
            self.tell("fault", how=how, step=step)
            self.fail(how, detail)
        for index, fault in enumerate(self.given.fault):
            rank, at, how, detail = [*fault.split(":", 3), ""][:4]
            spent = self.given.state / f"spent-{index}"
            if (int(rank), int(at)) == (self.rank, step) and not spent.exists():
                spent.touch()
                self.tell("fault", how=how, step=step)
                self.fail(how, detail)
                return

    def fail(self, how, detail):
        if how == "raise":
            atexit.register(time.sleep, self.given.linger_s)
            raise RuntimeError(detail or "staged failure")
        if how == "exit":
            os._exit(int(detail))
        if how == "sys_exit":
            sys.exit(int(detail))
        if how == "hang":
            return wait_for_data(float(detail or 600))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return os.kill(os.getpid(), getattr(signal, how))

    def compute(self):
        time.sleep(self.given.step_s)
        if self.model is None:
            return
        try:
            self.model(self.batch).sum().backward()
        except RuntimeError:
            if self.given.victims_exit:
                os._exit(1)
            raise
        self.optimizer.step()
        self.optimizer.zero_grad()

    def save(self, step):
        began = time.time()
        with self.phase("checkpoint_save"):
            time.sleep(self.given.save_s)
            draft = self.checkpoint.with_name(f"draft-{os.getpid()}")
            draft.write_text(str(step))
            draft.replace(self.checkpoint)
        self.tell("saved", step=step, seconds=time.time() - began)

    def goes_on(self, step):
        until = self.given.until
        return step < self.given.steps or (until and not (self.given.state / until).exists())

    def run(self):
        signal.signal(signal.SIGTERM, self.obey_sigterm)
        self.tell("started")
        if self.given.module:
            __import__(self.given.module)
        if self.given.ddp:
            self.join_peers()
        step = int(self.checkpoint.read_text()) if self.checkpoint.exists() else 0
        if self.given.together:
            meet(self.given.state, f"attempt-{os.environ['TORCHELASTIC_RESTART_COUNT']}")
        with self.phase("load_data"):
            time.sleep(self.given.load_s)
        while self.goes_on(step):
            step += 1
            while step in self.given.gate and not (self.given.state / f"gate-{step}").exists():
                time.sleep(0.005)
            self.misbehave(step)
            self.compute()
            self.step_done(step)
            self.tell("step", step=step)
            if self.rank == 0 and step % self.given.save_every == 0:
                self.save(step)
        self.tell("done")
        if self.given.ddp:
            sys.modules["torch.distributed"].barrier()
            os._exit(0)  # gloo's teardown aborts now and then, which would be one failure more


def meet(state, place):
    (state / f"{place}-{os.environ['RANK']}").touch()
    while len(list(state.glob(f"{place}-*"))) < int(os.environ["WORLD_SIZE"]):
        time.sleep(0.01)


def init_gloo(state, timeout_s):
    """On a busy machine the ranks' imports lie further apart than a short timeout allows."""
    import torch.distributed

    meet(state, f"imported-{os.environ['MASTER_PORT']}")
    torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=timeout_s))


def leave_before_gloo_aborts():
    """Now and then it does, profiled or not, if its threads live on as Python is torn down."""
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text())
    if any("gloo" in name for name in names):
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)


def wait_for_data(seconds):
    time.sleep(seconds)


def main(*argv):
    Trainer(options(argv or None)).run()


if __name__ == "__main__":
    main()
