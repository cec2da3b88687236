"""Real trainers that crash and resume: the report from the log alone, against the journal's.

python -m benchmarks.log_and_journal [--keep FOLDER] [TRAINER...]

Each runs twice: restarted by torchrun, and launched again as by a shell's loop. Our own lines are
taken out of the log. `--keep` writes the logs there, and the journals' figures to `truth.jsonl`.
"""

import argparse
import json
import re
import socket
import sys
from pathlib import Path

import ft_profiling
from benchmarks.figures import fresh_cluster
from tests.cluster import PROGRAMS

TRAINERS = ("hugging_face", "hugging_face_at_info", "lightning", "mmengine", "plain")
UNTIMED_RESTARTS = ("lightning",)  # no line after the failure has a time
LOG_EVERY = 5
_OURS = re.compile(
    rb"\[ft_profiling\] Fault tolerance summary.*?(?=Traceback \(most|\Z)"
    rb"|\[ft_profiling\] [^\n]*\n",
    re.DOTALL,
)


def run(cluster, trainer, relaunched):
    """Return the job's log, and what its journals say."""
    program = PROGRAMS / "logging_trainers.py", trainer, cluster.state
    for _ in range(1 + relaunched):
        agent = cluster.run(*program, restarts=int(not relaunched), HF_HUB_OFFLINE=1)
    assert agent.process.returncode == 0, agent.output
    log = b"".join(_OURS.sub(b"", it.read_bytes()) for it in sorted(cluster.root.glob("*.log")))
    return log, figures(cluster.report())


def figures(report):
    job, goodput = report.job, report.goodput
    return {
        "outcome": job.outcome,
        "restarts": job.restarts,
        "step": job.step,
        "redone_steps": goodput and goodput.redone_steps,
        "lost_s": job.lost_s,
    }


def differences(found, truth, timed):
    """Return the figures in which a log's report is too far from the journal's."""
    least_lost = 0.9 * truth["lost_s"] if timed else 0.0
    right = {
        "outcome": found["outcome"] == truth["outcome"],
        "restarts": found["restarts"] == truth["restarts"],
        "step": abs((found["step"] or 0) - truth["step"]) <= LOG_EVERY,
        "redone_steps": abs((found["redone_steps"] or 0) - truth["redone_steps"]) <= LOG_EVERY,
        "lost_s": least_lost < found["lost_s"] <= 1.1 * truth["lost_s"],
    }
    return [name for name, holds in right.items() if not holds]


def _of_no_machine(log, cluster):
    places = {cluster.state: "/data", sys.prefix: "/opt/env", sys.base_prefix: "/opt/python"}
    for path, name in {**places, PROGRAMS: "/srv", PROGRAMS.parents[1]: "/srv"}.items():
        log = log.replace(str(path).encode(), name.encode())
    log = re.sub(rb"\(https://\S+\)", b"", log)  # Lightning's advertisement
    return log.replace(f": {socket.gethostname()}\n".encode(), b": node-a\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("trainers", nargs="*", default=TRAINERS, metavar="TRAINER")
    given, missed = parser.parse_args(), False
    for trainer in given.trainers:
        for relaunched in (False, True):
            with fresh_cluster() as cluster:
                log, truth = run(cluster, trainer, relaunched)
                name = f"{trainer}-{'relaunched' if relaunched else 'restarted'}.log"
                path = (given.keep or cluster.state) / name
                path.write_bytes(_of_no_machine(log, cluster))
                with path.with_name("truth.jsonl").open("a") as truths:
                    print(json.dumps({"file": name, **truth}), file=truths)
                found = figures(ft_profiling.load(path))
            missed |= bool(wrong := differences(found, truth, trainer not in UNTIMED_RESTARTS))
            print(
                f"{name}\n  journal {truth}\n  log     {found}\n  too far apart: {wrong}",
                flush=True,
            )
    return missed


if __name__ == "__main__":
    sys.exit(main())
