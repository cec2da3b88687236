"""`ft-profile demo`"""

import argparse
import os
import subprocess
import sys
import tempfile

from ft_profiling.settings import read_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile-dir", metavar="DIR", help="default: ./ft-profile")


def main(arguments: argparse.Namespace) -> int:
    directory = arguments.profile_dir or str(read_settings().directory)
    print(
        "Training a small model with DDP on two workers. One will raise an exception, and later\n"
        "the other will be killed. torchrun's own output comes first, then the summary.\n",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-m", "ft_profiling", "run", f"--profile-dir={directory}"]
        command += ["--nproc-per-node=2", "--max-restarts=2", "--local-addr=127.0.0.1"]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        command += ["-m", "ft_profiling.cli.demo_training", state]
        # With the store shared, gloo often fails after a restart, on the last attempt's keys.
        settings = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "OMP_NUM_THREADS": "1"}
        with subprocess.Popen(
            command, env={**os.environ, **settings}, stderr=subprocess.STDOUT
        ) as job:
            try:
                code = job.wait()
            finally:
                job.terminate()
    print(f"\nAs a page: ft-profile report {directory} -o report.html")
    return 1 if code else 0
