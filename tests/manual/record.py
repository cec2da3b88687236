"""`python -m tests.manual.record [NAME...]` runs the jobs of examples/ anew, on two real agents.

Their journals are kept as written, but for this machine's paths, host name and user.
"""

import json
import shutil
import signal
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.cluster import Cluster, ft_profile
from tests.manual.pages import ROOT

EXAMPLES = ROOT / "examples"
# The script's arguments, and how often torchrun may restart it.
JOBS = {
    "bad-sample": (["--fault=corrupt_sample"], 1),
    "bad-gpu": (["--fault=bad_gpu"], 1),
    "hang": (["--fault=stuck_read"], 1),
    "straggler": (["--fault=slow_read"], 1),
    "slow-restarts": (["--fault=slow_start", "--steps=300"], 2),
}
HOSTS = ("n1", "n2")
PATIENCE_S = 600


def record(name):
    arguments, restarts = JOBS[name]
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        shutil.copy(EXAMPLES / "train.py", folder)
        for host in HOSTS:
            options = {"restarts": restarts, "conf": f"is_host={int(host == HOSTS[0])}"}
            cluster.node(host, "train.py", *arguments, **options, FT_PROFILING_JOB_ID=name)
        if name == "hang":
            show_and_stop(cluster)
        for agent in cluster.agents:
            agent.process.wait(PATIENCE_S)
        print(neutral(cluster.agents[0].output, cluster))
        keep(cluster, EXAMPLES / name)


def show_and_stop(cluster):
    """What only a live job shows is printed, to be copied into the manual."""
    cluster.wait_for_report(lambda report: (report.job.step or 0) > 200)
    cluster.wait_for_report(lambda report: {node.state for node in report.nodes} == {"stalled"})
    for words in (["status"], ["capture", "--kind=stacks"]):
        print(neutral(ft_profile(*words, cluster.profile).stdout, cluster))
    shutil.rmtree(cluster.profile / "captures")
    for agent in cluster.agents:
        agent.process.send_signal(signal.SIGTERM)


def neutral(text, cluster):
    packages = "/usr/lib/python3/site-packages"
    for here, anywhere in (
        (cluster.root, "/srv/job"),
        (sysconfig.get_path("purelib"), packages),
        (sysconfig.get_path("stdlib"), "/usr/lib/python3"),
        (sys.executable, "/usr/bin/python3"),
        (ROOT, packages),
    ):
        text = text.replace(str(here), anywhere)
    return text


def keep(cluster, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for journal in Path(cluster.profile).glob("*.jsonl"):
        first, records = neutral(journal.read_text(), cluster).split("\n", 1)
        header = json.loads(first)
        header |= {"host": header["node"], "user": None, "process": None}
        (folder / journal.name).write_text(f"{json.dumps(header)}\n{records}")


if __name__ == "__main__":
    for chosen in sys.argv[1:] or JOBS:
        record(chosen)
