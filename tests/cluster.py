"""Real torchrun agents on loopback, for tests and benchmarks."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import ft_profiling
from ft_profiling.system.processes import is_running

PROGRAMS = Path(__file__).parent / "programs"
TRAINER = PROGRAMS / "trainer.py"
FT_PROFILE = [sys.executable, "-m", "ft_profiling"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
SLACK_S = 0.5  # what a busy machine may add to a time
PATIENCE_S = 180
OLD_TORCH = tuple(map(int, version("torch").split(".")[:2])) < (2, 8)
_NOT_INHERITED = ("FT_PROFILING_", "OTEL_", "SLURM_", "ONE_LOGGER_", "TORCHELASTIC_", "PET_")
_NOT_INHERITED += ("KUBERNETES_",)  # or a test in a pod would write its termination message


def wait_until(condition, what="the condition", patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return result


def free_port():
    """Below the range that the kernel hands out, where an agent's own sockets could take it."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2), "big") % 20_000
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def environment(**extra):
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)
    }
    quiet = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu"}
    given = {name: str(value) for name, value in extra.items()}
    return {**kept, **quiet, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", **given}


def ft_profile(*words, env=None, **options):
    command = [*FT_PROFILE, *map(str, words)]
    options = {"text": True, "timeout": PATIENCE_S, **options}
    return subprocess.run(command, capture_output=True, env=environment(**env or {}), **options)


class Agent:
    def __init__(self, command, log, env):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=log.parent,
                env=env,
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def warnings(self):
        """Under torch 2.4 the root logger has a handler, which words them differently."""
        return re.findall(r"(?:\[ft_profiling\] warning: |WARNING:ft_profiling:)(.*)", self.output)

    def wait(self):
        return self.process.wait(PATIENCE_S)

    def wait_for_output(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None, repr(text))
        assert text in self.output

    def children(self):
        tasks = Path(f"/proc/{self.process.pid}/task")
        with contextlib.suppress(OSError):
            return [
                int(pid) for path in tasks.glob("*/children") for pid in path.read_text().split()
            ]
        return []

    def kill_with_workers(self):
        """As when a host goes down."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            for pid in self.children():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.kill()
            self.process.wait()


class Cluster:
    """One job's folders and agents. Leaving the `with` block kills those that still run."""

    def __init__(self, root):
        self.root = Path(root)
        self.profile, self.state = self.root / "profile", self.root / "state"
        self.state.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.agents = []
        self._facts = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for agent in self.agents:
            agent.kill_with_workers()

    def spawn(self, *command, **env):
        if OLD_TORCH and "FT_PROFILING_DIR" in env and TORCHRUN[-1] in command:
            at = command.index(TORCHRUN[-1]) + 1  # without the flag it loads no plug-in
            command = (*command[:at], "--logs-specs=ft_profiling", *command[at:])
        log = self.root / f"agent-{len(self.agents)}.log"
        self.agents.append(Agent(command, log, environment(**env)))
        return self.agents[-1]

    def sidecars(self):
        """The pids of the processes that this job's agents have started beside them."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                ours = (process / "cwd").readlink() == self.root.resolve()
                if ours and b"sidecar_main" in (process / "cmdline").read_bytes():
                    found.append(int(process.name))
        return found

    def trainer(self, *options):
        return [TRAINER, self.state, *options]

    def alone(self, workers=2, restarts=3):
        """torchrun's arguments for a job of one node."""
        rendezvous = [
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
        ]
        return [*rendezvous, f"--nproc-per-node={workers}", f"--max-restarts={restarts}"]

    def start(self, *program, workers=2, restarts=3, flags=(), **env):
        """A job of one node, under `ft-profile run`. Other keywords are environment variables."""
        return self._profiled(*self.alone(workers, restarts), *flags, *program, **env)

    def run(self, *program, **options):
        agent = self.start(*program, **options)
        agent.wait()
        return agent

    def node(self, name, *program, nnodes="2", workers=1, restarts=3, conf="", flags=(), **env):
        """One node of a c10d job. The node named A hosts the store.

        torch ranks nodes by address and then by pid. Pids wrap around, so each node gets an
        address, which ranks them in the order of their starts.
        """
        return self._profiled(
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint=127.0.0.1:{self.port}",
            f"--local-addr=127.0.0.{100 + len(self.agents)}",
            f"--rdzv-conf=is_host={int(name == 'A')}" + (f",{conf}" if conf else ""),
            f"--nnodes={nnodes}",
            f"--nproc-per-node={workers}",
            f"--max-restarts={restarts}",
            *flags,
            *program,
            FT_PROFILING_NODE_ID=name,
            **env,
        )

    def _profiled(self, *words, **env):
        return self.spawn(*FT_PROFILE, "run", "--profile-dir", self.profile, *words, **env)

    def truth(self, what, **matching):
        path = self.state / "truth"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        self._facts += map(json.loads, lines[len(self._facts) :])
        wanted = {"what": what, **matching}.items()
        return [fact for fact in self._facts if wanted <= fact.items()]

    def wait_for(self, what, count=1, **matching):
        wait_until(lambda: len(self.truth(what, **matching)) >= count, f"{count} of {what!r}")
        return self.truth(what, **matching)

    def cue(self, rank, how):
        """Has a trainer fail at its next step, and returns the truth of that."""
        count = len(self.truth("fault"))
        (self.state / "cue").write_text(how)
        (self.state / "cue").replace(self.state / f"cue-{rank}")
        return self.wait_for("fault", count + 1)[-1]

    def wait_for_training(self, ranks, since=0.0):
        """Until so many workers, started after `since`, have made two steps. Gives their pids."""

        def training():
            pids = {fact["pid"] for fact in self.truth("started") if fact["t"] > since}
            steps = Counter(fact["pid"] for fact in self.truth("step") if fact["pid"] in pids)
            ready = [pid for pid, count in steps.items() if count > 1 and is_running(pid)]
            return ready if len(ready) >= ranks else None

        return wait_until(training, f"{ranks} training workers")

    def fail_in_turn(self, agent, ranks, faults):
        """One fault in each attempt of `--until=stop` trainers, which then finish."""
        since = 0.0
        for index, how in enumerate(faults):
            self.wait_for_training(ranks, since)
            since = self.cue(index % ranks, how)["t"]
        self.wait_for_training(ranks, since)
        self.release()
        assert agent.wait() == 0, agent.output

    def release(self, name="stop"):
        """Lets workers that were started with `--until NAME` finish."""
        (self.state / name).touch()

    def report(self):
        return ft_profiling.load(self.profile)

    def wait_for_report(self, condition):
        def satisfying():
            with contextlib.suppress(ValueError):
                report = self.report()
                return report if condition(report) else None

        return wait_until(satisfying, "the report")
