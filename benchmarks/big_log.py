"""Time and peak memory of `ft-profile report -` on large and hostile logs.

python -m benchmarks.big_log [--gigabytes 1] [CASE...]

Each log is made as it is piped in, so it needs no disk. Exits 1 if a case takes 200 MB or more,
takes over five times as long as `training` (three, if it is all progress lines), or loses one of
the failures amid its output.
"""

import argparse
import contextlib
import gzip
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "tests" / "sources" / "samples"
MOST_MEGABYTES = 200
MOST_TIMES_AS_SLOW, MOST_FOR_PROGRESS = 5, 3
FAILURES = 100
OUTPUT = b"[rank0]: read 120000 | size 2.3456 | lr 3.0e-04 | 1234.5 tokens/s | grad norm 0.912\n"
BANNER = (SAMPLES / "torchrun-default.log").read_bytes().partition(b"Traceback")[0]


def stamp(second):
    return time.strftime("%m%d %H:%M:%S", time.gmtime(1_798_200_000 + second)).encode()


def failure(second, message=b"staged"):
    head = b"%s.000000 3104 torch/distributed/elastic/multiprocessing/api.py:1] "
    frames = b'  File "train.py", line 1, in main\n    step()\n' * 10
    return (
        b"Traceback (most recent call last):\n%sRuntimeError: %s\n" % (frames, message)
        + b"W" + head % stamp(second) + b"Sending process 9 closing signal SIGTERM\n"
        + b"E" + head % stamp(second + 1)
        + b"failed (exitcode: 1) local_rank: 1 (pid: 8) of binary: python\n"
    )  # fmt: skip


def training(size, output=OUTPUT):
    """A hundred failures amid the job's own output."""
    yield BANNER
    for number in range(FAILURES):
        chunk = output * (1 + 100_000 // len(output))
        yield from itertools.repeat(chunk, size // (FAILURES * len(chunk)) + 1)
        yield failure(60 * number)


def chatty(size):
    """Every block has a line that must be looked at."""
    return training(size, OUTPUT * 50 + b"warning from torch.distributed: ValueError: ignored\n")


def of_one_kind(name, lines):
    """Return a case in which all of the job's output is these lines."""

    def case(size):
        return training(size, lines)

    case.__name__ = name
    return case


HEAD = b"W1225 07:27:02.832000 3104 torch/distributed/elastic/multiprocessing/api.py:1] "
KINDS = {
    "error_words": b"step 12 | ValueError: ignored | error: 0.25 | the worker got a signal\n",
    "stamped": b"2025-03-10 10:00:00,123 INFO " + OUTPUT,
    "bars": " 10%|█         | 1/10 [00:01<00:09,  1.00it/s]\r".encode(),
    "colour": b"\x1b[32mstep\x1b[0m \x1b[1m12\x1b[0m \x1b[32mloss\x1b[0m \x1b[1m2.34\x1b[0m\n",
    "blank": b"\n" * 80,
    "launcher": HEAD + b"a message that means nothing\n",
    "frames": b'  File "train.py", line 1, in main\n    step()\n',
    "handled": b'Traceback (most recent call last):\n  File "a.py", line 1, in f\nOSError: x\n',
    "watchdog": b"[rank1]:[E1225 07:27:02 x.cpp:1] Watchdog caught collective operation timeout\n",
    "markers": b"distributed exitcode signal Killed " * 400 + b"\n",
}


PROGRESS = {
    "torchtitan": b"[rank0]:[titan] DATE,120 - root - INFO - step: %d  loss:  2.6900  tps: 5,210\n",
    "megatron": b" [DATE] iteration %d/ 999999999 | elapsed time per iteration (ms): 20.0 | "
    b"lm loss: 3.8900E+00 |\n",
    "hugging_face": "\r 10%%|█    | %d/999999999 [CLOCK<9:00:00,  9.00it/s]".encode(),
    "plain": b"DATE step %d loss 2.3\n",
}


def of_progress(name, line):
    """Return a case in which each line is of a further step, with a hundred restarts."""

    def case(size):
        yield BANNER
        per_second, second, step = 1000, 0, 0
        for _ in range(FAILURES):
            for elapsed in range(1 + size // (FAILURES * per_second * (len(line) + 20))):
                when = time.strftime("%F %T", time.gmtime(1_798_200_000 + (second := second + 1)))
                clock = b"%02d:%02d" % divmod(elapsed, 60)
                form = line.replace(b"DATE", when.encode()).replace(b"CLOCK", clock)
                yield form * per_second % tuple(range(step + 1, step + per_second + 1))
                step += per_second
            yield b"\n{'loss': 2.3, 'epoch': 0.1}\n" + failure(second)
            second, step = second + 5, step - per_second

    case.__name__ = name
    return case


def tracebacks(size):
    """Nothing but handled exceptions, each different, on 2,000 nodes."""
    yield BANNER + failure(0)
    for number in range(size // 4100):
        lines = b"Traceback (most recent call last):\n", b'  File "%s"\n', b"OSError: %s\n"
        label, filler = b"%d: " % (number % 2000), b"%2000d" % number
        yield label + lines[0] + label + lines[1] % filler + label + lines[2] % filler


def failures(size):
    """As many as are allowed, each with a message of its own."""
    from ft_profiling.sources.logs.agent import MOST_STARTS

    yield BANNER
    for number in range(MOST_STARTS):
        yield failure(5 * number, b"%1900d" % number)


def nodes(size):
    """512 nodes that restart 90 times, at the INFO level, in one labelled log."""
    lines = (SAMPLES / "torchrun-two-nodes-0.log").read_bytes().splitlines(keepends=True)
    start = b"".join(lines[:41]).replace(b"size=2", b"size=512").replace(b": 2\n", b": 512\n")
    for restart in range(91):
        part = b"".join(lines[41:62]).replace(b"size=2", b"size=512") if restart else start
        part = part.replace(b"1225 07:31", stamp(60 * restart)[:-3])
        for node in range(512):
            yield b"".join(b"%d: %s" % (node, line) for line in part.splitlines(keepends=True))


def endless_line(size):
    return itertools.repeat(b"x" * 65536)


def endless_gzip(size):
    return itertools.repeat(gzip.compress(b"\n" * (8 << 20)))


CASES = (
    training,
    chatty,
    *(of_one_kind(name, lines) for name, lines in KINDS.items()),
    *(of_progress(name, line) for name, line in PROGRESS.items()),
    tracebacks,
    failures,
    nodes,
    endless_line,
    endless_gzip,
)


def measure(chunks):
    command = [sys.executable, "-m", "ft_profiling", "report", "-", "--format", "json"]
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output)
        size = 0
        with contextlib.suppress(BrokenPipeError), child.stdin:
            for chunk in chunks:
                size += child.stdin.write(chunk)
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        if status:
            result = output.read().decode().strip()
        else:
            result = re.search(r'"restarts": \d+', output.read(2000).decode())[0]
    return size / 1e6, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    given = parser.parse_args()
    print(f"{'case':<14}{'read MB':>9}{'CPU s':>8}{'peak MB':>9}  result")
    worst, spent, missed = 0.0, {}, False
    for case in CASES:
        if case.__name__ in given.cases or not given.cases:
            size, seconds, peak, result = measure(case(int(given.gigabytes * 1e9)))
            print(
                f"{case.__name__:<14}{size:>9.1f}{seconds:>8.1f}{peak:>9.0f}  {result}", flush=True
            )
            worst, spent[case] = max(worst, peak), seconds
            if case.__name__ in ("training", "chatty", *KINDS, *PROGRESS):
                missed |= result != f'"restarts": {FAILURES}'
    slowest = max(spent.values()) / spent[training] if training in spent else 0.0
    if slowest:
        progress = (seconds for case, seconds in spent.items() if case.__name__ in PROGRESS)
        missed |= max(progress, default=0) > MOST_FOR_PROGRESS * spent[training]
        print(f"the slowest took {slowest:.1f} times as long as ordinary output")
    return missed or worst >= MOST_MEGABYTES or slowest > MOST_TIMES_AS_SLOW


if __name__ == "__main__":
    sys.exit(main())
