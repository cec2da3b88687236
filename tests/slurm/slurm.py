"""A real Slurm of three nodes, which shares no network and no processes with this machine."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.cluster import PATIENCE_S, environment, wait_until
from tests.exporters.collectors import Sink
from tests.launchers.command.jobs import LAUNCHED, WITH_OUR_COMMANDS

SCRIPT = Path(__file__).with_name("slurm-cluster")
RECIPES = Path(__file__).parents[2] / "integrations"
PROGRAMS_NEEDED = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
TORCHRUN, TASKS = "slurm.sbatch", "slurm-tasks.sbatch"


class Slurm:
    """Jobs run in the folder of `cluster`, write their truth there, and export to `sink`."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._home = Path(tempfile.mkdtemp(prefix="slurm-"))  # a socket's path must be short
        self._env = environment(
            SLURM_DIR=self._home, PATH=WITH_OUR_COMMANDS, FT_PROFILING_HANG_S=600
        )
        del self._env["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"]  # that is the recipe's business

    @staticmethod
    def may_unshare():
        attempt = [
            "unshare",
            "--net",
            "--mount",
            "--uts",
            "--pid",
            "--fork",
            "--mount-proc",
            "true",
        ]
        return subprocess.run(attempt, capture_output=True).returncode == 0

    def __enter__(self):
        try:
            self.control("up")
            self.sink = self.listen(Sink)
        except BaseException:
            self.control("down")
            raise
        self._env["OTEL_EXPORTER_OTLP_ENDPOINT"] = self.sink.url
        return self

    def __exit__(self, *_):
        self.control("down")
        self.sink.__exit__()
        shutil.rmtree(self._home)

    def listen(self, server):
        """Makes the server on a thread, which alone moves into the cluster's network."""

        def inside():
            first = (self._home / "init.pid").read_text().strip()
            with open(f"/proc/{first}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return server()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def control(self, *words, **env):
        return subprocess.run(
            [SCRIPT, *map(str, words)],
            env={**self._env, **{name: str(value) for name, value in env.items()}},
            cwd=self._cluster.root,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
            timeout=PATIENCE_S,
        ).stdout.strip()

    def run(self, *command, **env):
        return self.control("in", *command, **env)

    def submit(self, recipe, *options, flags=(), program=None, per_node=1, **env):
        """Returns the job's id. Two nodes train launched.py, which is given `options`."""
        tasks = per_node if recipe == TASKS else 1
        size = [f"--gpus-per-node={per_node}", f"--ntasks-per-node={tasks}", "--job-name=train"]
        python = ["python"] if recipe == TASKS else []
        program = program or [*python, LAUNCHED, "task", self._cluster.state, *options]
        return self.run("sbatch", "--parsable", *size, *flags, RECIPES / recipe, *program, **env)

    def wait_until_idle(self):
        wait_until(lambda: not self.run("squeue", "-h"), "the queue to empty")

    def shown(self, job, field):
        return re.search(rf"\b{field}=(\S*)", self.run("scontrol", "show", "job", job))[1]

    def logs(self):
        return "".join(it.read_text() for it in sorted(self._cluster.root.glob("slurm-*.out")))
