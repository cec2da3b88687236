"""Seeded jobs of many shapes, as each journal's records, and a folder in which they grow."""

import json
import random
import tempfile
from pathlib import Path

from benchmarks.large_job import write_large_job

_TIMES = ("t", "at", "start", "since", "died_at", "first_step", "last_step_at", "started_at")


def random_job(seed):
    """The simulated job, changed in the ways in which real ones differ from it."""
    chance = random.Random(seed)
    journals, began = {}, 0.0
    for launch in range(chance.choice([1, 1, 2, 3])):
        own = _launch(chance, f"launch-{launch}")
        for change in (_static, _without_steps, _slow_node, _killed, _skewed):
            if chance.random() < 0.25:
                change(own, chance)
        first, last = (end(r["t"] for rs in own.values() for r in rs[1:]) for end in (min, max))
        began = began or first
        journals |= {name: _shifted(records, began - first) for name, records in own.items()}
        began += last - first + 300
    return journals


def _launch(chance, name):
    steps = chance.choice([(10, 110), (10, 110), (200, 400)])
    size = chance.choice([1, 2, 3, 6]), chance.randint(0, 3 if steps[0] > 10 else 7)
    with tempfile.TemporaryDirectory() as folder:
        paths = sorted(write_large_job(folder, *size, chance.random(), steps).glob("*.jsonl"))
        journals = {path.name: read_records(path) for path in paths}
    for record in (record for records in journals.values() for record in records[1:]):
        record |= {"id": name} if record["k"] == "launch" else {}
    return journals


def read_records(path):
    return list(map(json.loads, path.read_text().splitlines()))


def _shifted(value, by, name=None):
    if isinstance(value, dict):
        return {key: _shifted(own, by, key) for key, own in value.items()}
    if isinstance(value, list):
        return [_shifted(own, by, "t" if name == "times" else None) for own in value]
    return round(value + by, 6) if name in (*_TIMES, "process_started_at") and value else value


def _static(journals, chance):
    backend = chance.choice(["static", None])
    for record in (record for records in journals.values() for record in records):
        record.pop("round", None)
        record |= {"backend": backend} if "backend" in record else {}


def _without_steps(journals, chance):
    """In the first attempts, or in all."""
    until = min(records[0]["started_at"] for records in journals.values())
    until += chance.choice([1500, 1e6])
    kinds = ("steps", "splits", "save", "side_work", "initialization")
    for records in journals.values():
        records[1:] = [r for r in records[1:] if r["k"] not in kinds or r["t"] > until]


def _slow_node(journals, chance):
    """It misses a round, and lives on."""
    records = chance.choice(list(journals.values()))
    starts = [index for index, r in enumerate(records) if r.get("k") == "rendezvous_started"]
    if len(starts) > 2:
        missed = chance.randrange(1, len(starts) - 1)
        del records[starts[missed] + 1 : starts[missed + 1] + 1]


def _killed(journals, chance):
    for records in journals.values():
        del records[len(records) - chance.randint(1, 4) :]


def _skewed(journals, chance):
    name = chance.choice(list(journals))
    journals[name] = _shifted(journals[name], chance.choice([-200, 7, 90]))


def grow(journals, folder, chance, times, lagging=0.06):
    """Yield after each of so many writes. A journal may lag, or end in the middle of a line."""
    lines = {name: [f"{json.dumps(r)}\n" for r in records] for name, records in journals.items()}
    moments = [record["t"] for records in journals.values() for record in records[1:]]
    written = dict.fromkeys(journals, "")
    for now in [*sorted(chance.uniform(min(moments), max(moments)) for _ in range(times)), 1e11]:
        for name, records in journals.items():
            late = chance.choice([30, 400, 3000]) if chance.random() < lagging else 0
            own = [record.get("t", record.get("started_at")) for record in records]
            count = next((n for n, at in enumerate(own) if at > now - late), len(own))
            text = "".join(lines[name][:count])
            if 0 < count < len(own) and chance.random() < 0.1:
                text += lines[name][count][: chance.choice([20, -1])]
            if len(text) > len(written[name]):
                written[name] = text
                Path(folder, name).write_text(text)
            if written[name]:
                alive = count < len(own) and not late
                pulse = {"journal": records[0]["journal"], "pending": [], "wall": float(alive)}
                pulse["t"] = now if alive else max(own[: written[name].count("\n")])
                Path(folder, name).with_suffix(".pulse").write_text(json.dumps(pulse))
        if any(written.values()):
            yield
