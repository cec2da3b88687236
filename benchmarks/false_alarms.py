"""How much of a healthy job is taken for stalls, on replays whose steps vary by nature."""

import logging
import random
import tempfile
from itertools import accumulate

from benchmarks.figures import row, verdict
from tests.replay import Node, report_of

# Steps, and so many seeds. The journal thins out the longest job's steps.
SIZES = {20: 100, 200: 100, 10_000: 5}


def stalled_share(durations):
    with tempfile.TemporaryDirectory() as folder:
        node = Node(folder).start(0, 0, 0)
        for number, node.now in enumerate(accumulate(durations)):
            node.profiler.record_step(number)
        node.close(node.now)
        report = report_of(folder)
    return report.goodput.seconds["stalled"] / report.job.wall_s


def healthy(seed, steps, sigma, grows):
    """Steps of about 1 s. A batch that grows doubles three times."""
    chance = random.Random(seed)
    sizes = (2 ** (4 * index // steps) if grows else 1 for index in range(steps))
    return [size * chance.lognormvariate(0, sigma) for size in sizes]


def main():
    logging.disable()
    print("The share of healthy replays that leaves `productive`: the mean, and the worst job")
    means = []
    for steps, seeds in SIZES.items():
        for sigma, grows in ((0.1, False), (0.5, False), (0.1, True), (0.5, True)):
            shares = [stalled_share(healthy(seed, steps, sigma, grows)) for seed in range(seeds)]
            means.append(sum(shares) / seeds)
            job = f"{steps:,} steps, sigma {sigma}" + ", a batch that grows" * grows
            over = sum(share >= 0.01 for share in shares)
            row(job, f"{means[-1]:.3%}, {max(shares):.2%}; {over} of {seeds} at 1% or more")
    verdict("under 1%", max(means) < 0.01)


if __name__ == "__main__":
    main()
