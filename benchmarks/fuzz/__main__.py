import contextlib
import json
import random
import re
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ft_profiling"]):
    from ft_profiling.model.errors import InputError
    from ft_profiling.render import text
    from ft_profiling.sources.loading import load_analysis

SAMPLES = Path(__file__).parents[2] / "tests" / "sources" / "samples"
NAMES = ("{}", "rank{}.log", "run/attempt_{}/0/stderr.log", "job.{stream}")
STREAMS = ("out", "err", "o1", "e1")
NEXT_FILE = b"\n\f\n"
VALUES = [b"0", b"1", b"-1", b"2", b"12", b"29", b"59", b"143", b"999999999", b"9e10", b"1e-9"]
JSON_VALUES = [b"null", b"true", b"[]", b"{}", b'""', b'"\\ud800"', b"NaN", b"1e999"]
NUMBER = re.compile(rb"-?\d+(?:\.\d+)?")


def mutate(data, most, seed):
    dice = random.Random(seed)
    for _ in range(dice.choice((1, 3, 10, 30))):
        data = mutate_once(data, most, dice)
    return data


def mutate_once(data, most, dice):
    """Whole lines and numbers, since few changes of single bytes get past the parsers."""
    lines = data.split(b"\n")
    here, there = dice.randrange(len(lines)), dice.randrange(len(lines))
    match dice.randrange(7):
        case 0:
            del lines[here : here + dice.choice((1, 1, 5, 20))]
        case 1:
            lines[there:there] = lines[here : here + dice.choice((1, 1, 5, 20))]
        case 2:
            lines.insert(there, lines.pop(here))
        case 3 | 4 if numbers := list(NUMBER.finditer(lines[here])):
            start, end = dice.choice(numbers).span()
            others = NUMBER.findall(lines[there])
            value = dice.choice(VALUES + 2 * others + JSON_VALUES * data.startswith(b"{"))
            lines[here] = lines[here][:start] + value + lines[here][end:]
        case 5:
            lines[here] = atheris.Mutate(lines[here] or b" ", len(lines[here]) + 20)
        case _:
            return atheris.Mutate(data or b" ", most)
    return b"\n".join(lines)[:most]


def check(data, scratch):
    """Any input gives InputError, or a report that adds up and is safe to print."""
    paths = []
    for number, content in enumerate(data.split(NEXT_FILE)[:4]):
        paths.append(scratch / NAMES[len(data) % len(NAMES)].format(number, stream=STREAMS[number]))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].write_bytes(content)
    with contextlib.suppress(InputError):
        analysis = load_analysis(paths, progress=False)
        report = analysis.report
        json.dumps(report.to_dict(), allow_nan=False)
        assert b"\x1b" not in "".join(text.stream(analysis)).encode()
        if goodput := report.goodput:
            assert min(goodput.seconds.values()) > -1e-3, goodput
            assert report.job.lost_s <= report.job.wall_s + 1e-3, report.job
        for cycle in report.cycles:
            phases = [spent for spent in cycle.phases_s.values() if spent is not None]
            assert min(phases, default=0) >= 0, cycle
            assert abs(sum(phases) - cycle.length_s) < 1e-3, cycle
            assert not cycle.cause or not set(cycle.cause.ranks) & set(cycle.victims), cycle


def log_seeds():
    from tests.sources import test_nodes_in_one_log as nodes
    from tests.sources import test_progress as progress
    from tests.sources.samples import started
    from tests.sources.test_dialects import CASES, WAITING

    logs = [path.read_bytes() for path in sorted(SAMPLES.rglob("*.*"))]
    pair = [path.read_bytes() for path in sorted(SAMPLES.glob("*two-nodes*"))]
    small = [path.read_bytes() for path in sorted(SAMPLES.glob("small/*.log"))]
    several = (
        nodes.BOTH_FAIL + nodes.TABLES,
        2 * (nodes.OPENS + nodes.WAITS) + nodes.meets(0) + nodes.meets(1) + nodes.TABLES,
        nodes.WORLD + nodes.FIRST_ENDS + nodes.UNTIMED + nodes.SECOND_ENDS,
    )
    others = [log.encode() for log in (*(log for log, _ in CASES.values()), WAITING, *several)]
    mixed = [join(two) for two in pairwise(small) for join in (NEXT_FILE.join, b"".join)]
    trained = (
        progress.launcher(started, 0)
        + progress.steps(0, 70, 20, trainer)
        + progress.gave_up(160)
        + "".join(progress.SAVES.get(trainer, ()))
        + progress.steps(40, 100, 200, trainer)
        for trainer in progress.LINES
    )
    others += (log.encode() for log in trained)
    return [*logs, *others, *mixed, NEXT_FILE.join(pair), b"".join(pair)]


def journal_seeds(scratch):
    """Add real jobs' journals to the corpus for the records that only the probe writes."""
    from tests.replay import Node

    for rank, name in enumerate("ab"):
        node = Node(scratch, name, group_rank=rank).start(0, 1, 2, round=0, world_size=2)
        node.steps(range(1, 5), 3, 1).fail(8, 9, failed_at=7, failed_rank=rank, exit_code=1)
        node.start(9, 10, 11, round=1, world_size=2).steps(range(3, 8), 12, 1).close(20)
    journals = [path.read_bytes() for path in sorted(scratch.glob("*.jsonl"))]
    return [*journals, NEXT_FILE.join(journals)]


def main():
    _, kind, corpus, *flags = sys.argv
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        Path(corpus).mkdir(exist_ok=True)
        for number, seed in enumerate(log_seeds() if kind == "log" else journal_seeds(scratch)):
            Path(corpus, f"seed-{number}").write_bytes(seed)
        arguments = [sys.argv[0], corpus, "-timeout=10", f"-artifact_prefix={corpus}-", *flags]
        atheris.Setup(arguments, lambda data: check(data, scratch), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
