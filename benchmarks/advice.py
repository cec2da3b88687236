"""Runs a job, follows its advice, and holds the saving against the prediction."""

import re

from benchmarks.figures import fresh_cluster, row, verdict

FAULTS = ["--fault=0:3:exit:1", "--fault=0:8:exit:1"]


def run(trainer=(), flags=()):
    """The report, and the time from the agent's first rendezvous to the last step."""
    with fresh_cluster() as cluster:
        cluster.run(*cluster.trainer("--annotate", *FAULTS, *trainer), flags=flags)
        report = cluster.report()
        began = report.job.started_at + report.cycles[0].phases_s["other"]
        return report, cluster.truth("step")[-1]["t"] - began


def follow(name, before, cure):
    report, slow = run(**before)
    [advice] = [advice for advice in report.advice if advice.id == name]
    saved = slow - run(**cure(advice.text))[1]
    error = advice.saves_s / saved - 1
    row(name, f"predicted {advice.saves_s:.1f} s, saved {saved:.1f} s ({error:+.0%})")
    return abs(error) <= 0.25


def flag_in(text):
    return list(re.search(r"[Pp]ass (--\S+) (\S+?)\.(?: |$)", text).groups())


def main():
    print("Following advice on a real job")
    endless, elastic = ["--steps=60"], ["--nnodes=1:2"]
    held = [
        follow(
            "slow_termination",
            {"trainer": [*endless, "--sigterm-s=4"]},
            lambda _: {"trainer": endless},
        ),
        follow(
            "slow_detection",
            {"flags": ["--monitor-interval=5"]},
            lambda text: {"flags": flag_in(text)},
        ),
        follow(
            "last_call_timeout",
            {"flags": [*elastic, "--rdzv-conf=last_call_timeout=10"]},
            lambda text: {"flags": [*elastic, *flag_in(text)]},
        ),
    ]
    verdict("within 25% of the prediction", all(held))


if __name__ == "__main__":
    main()
