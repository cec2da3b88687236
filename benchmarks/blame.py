"""Who gets the blame, from us and from torch's "Root Cause", where the latter is often wrong."""

import re
import sys

from benchmarks.figures import fresh_cluster, row, verdict

CASES = {
    "rank 1 is SIGKILLed, and its victim is dead by the next poll": ("SIGKILL", "--victims-exit"),
    "rank 1 raises, and its victim calls os._exit(1)": ("raise", "--victims-exit"),
    "rank 1 hangs until rank 0 times out": ("hang", "--timeout-s=4"),
}


def blamed(how, option):
    with fresh_cluster() as cluster:
        program = cluster.trainer("--ddp", f"--fault=1:3:{how}", option)
        agent = cluster.run(*program, restarts=0, flags=["--monitor-interval=1"])
        torchs = re.search(r"Root Cause.*?rank +: (\d+)", agent.output, re.DOTALL)
        return cluster.report().cycles[-1].cause.rank, int(torchs[1])


def main(runs=20):
    print(f"The right rank, in {runs} jobs of each kind")
    perfect = True
    for case, arguments in CASES.items():
        ours, torchs = zip(*(blamed(*arguments) for _ in range(runs)), strict=True)
        row(case, f"  ours {ours.count(1)}, torch's {torchs.count(1)}")
        perfect &= ours.count(1) == runs
    verdict("right every time", perfect)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
