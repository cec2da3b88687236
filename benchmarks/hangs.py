"""Who is named for simulated hangs under NCCL, and how fast: hangs.py [CASES [SEED]]"""

import pickle
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.figures import row, spread, timed, verdict
from ft_profiling import load
from tests.blame.judging import judge, named_in, named_live
from tests.blame.simulator import DECIDABLE, UNDECIDABLE, simulate

SIZES = (4, 8, 16, 16, 32, 32, 64, 128)
LARGEST = 4096


def score(faults, cases, seed, name=named_in):
    total = Counter()
    for fault in faults:
        counts, hidden = Counter(), 0
        for case in range(cases):
            hang = simulate(seed + case, SIZES[case % len(SIZES)], fault)
            named = name(hang)
            counts[judge(hang, named)] += 1
            hidden += not {*hang.culprits, *named.ranks} >= set(hang.broken)
        told = ", ".join(f"{count} {how}" for how, count in counts.most_common())
        row(fault, told + f"; in {hidden} a second fault hid behind the first" * bool(hidden))
        total += counts
    return total


def largest(seed, fault):
    """Time the verdict on dumps that are in memory, and the whole report from their files."""
    hang = simulate(seed, LARGEST, fault, culprits=2)
    _, judging_s = timed(named_in, hang)
    with tempfile.TemporaryDirectory() as folder:
        for rank, dump in hang.dumps.items():
            Path(folder, f"trace_{rank}").write_bytes(pickle.dumps(dump, 2))
        report, reporting_s = timed(load, folder)
    return judge(hang, report.cycles[-1].cause), judging_s, reporting_s


def main(cases=200, seed=0):
    print(f"Simulated hangs of 4 to 128 ranks with one or two culprits, {cases} of each kind")
    decidable = score(DECIDABLE, cases, seed)
    print("Hangs that the dumps cannot always tell from another")
    others = score(UNDECIDABLE, cases // 2, seed)
    print("By the counters alone, as while the job runs")
    others += score((*DECIDABLE, "device_hang"), cases // 2, seed, named_live)
    print(f"{LARGEST:,} ranks, with two faults")
    runs = [largest(seed + n, it) for n, it in enumerate(DECIDABLE)]
    results, judging_s, reporting_s = zip(*runs, strict=True)
    row("named", ", ".join(f"{count} {how}" for how, count in Counter(results).items()))
    row("processor time to judge the dumps", spread(judging_s, "s"))
    row("processor time to read their files and report", spread(reporting_s, "s"))
    decidable.update(results)
    share = decidable["right"] / decidable.total()
    misled = (decidable + others)["certain and wrong"]
    verdict("99% right", share >= 0.99, f"{share:.1%}")
    verdict("never certain and wrong", not misled, f"{misled} of {(decidable + others).total()}")
    verdict("judged in under 5 s at the largest size", max(judging_s) < 5)
    verdict("also from the files", max(reporting_s) < 5)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
