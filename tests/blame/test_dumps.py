"""Flight Recorder's dumps, as files and as a running worker reads them."""

import gzip
import json
import os
import pickle
import random
import sys
import types

import pytest

from ft_profiling import load
from ft_profiling.analysis.blame.stall_suspects import suspects_among
from ft_profiling.model.history import RankState
from ft_profiling.sources.dumps import files
from ft_profiling.sources.dumps.schema import as_dump, comm_state
from ft_profiling.worker.collectives import flight_recorders
from tests.blame.judging import judge, named_in, named_live
from tests.blame.simulator import DECIDABLE, UNDECIDABLE, simulate
from tests.replay import EPOCH, Node


def entry(sequence, kind="all_reduce", group="0", at=EPOCH + 10, **fields):
    return {
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "pg_id": int(group),
        "profiling_name": f"nccl:{kind}",
        "collective_seq_id": sequence,
        "state": "scheduled",
        "time_created_ns": int(at * 1e9),
        "input_sizes": [[8]],
        **fields,
    }


def sending(kind, sequence, **fields):
    return entry(0, kind, is_p2p=True, p2p_seq_id=sequence, **fields)


def dump(*entries, ranks=4, **groups):
    listed = {"0": list(range(ranks))} | {name[1:]: members for name, members in groups.items()}
    config = {name: {"ranks": str(members)} for name, members in listed.items()}
    return {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": list(entries)}


IDLE, WAITING = dump(entry(6, state="completed")), dump(entry(6, state="completed"), entry(7))


def save(folder, dumps, name="trace_{}", encode=pickle.dumps):
    folder.mkdir(exist_ok=True)
    for rank, content in enumerate(dumps):
        if content is not None:
            (folder / name.format(rank)).write_bytes(encode(content))
    return folder


def cause_in(folder, *dumps):
    return load(save(folder, dumps)).cycles[-1].cause


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("nccl_trace_rank_{}", lambda it: pickle.dumps(it, 2)),
        ("rank{}.pkl.gz", lambda it: gzip.compress(pickle.dumps(it, 5))),
        ("rank_{}.json", lambda it: json.dumps(it).encode()),
        ("rank_{}.json", lambda it: json.dumps(it, indent=2).encode("utf-8-sig")),
    ],
)
def test_the_forms_of_a_dump(tmp_path, name, encode):
    (tmp_path / "shard_0.pkl").write_bytes(pickle.dumps({"tokens": []}))
    report = load(save(tmp_path, [WAITING, IDLE, WAITING, WAITING], name, encode))

    cause = report.cycles[-1].cause
    assert (cause.type, cause.rank, cause.certain, report.job.world_size) == ("hang", 1, True, 4)
    assert (
        cause.evidence[0].text
        == "ranks 0, 2-3 waited in all_reduce #7 of the default group for rank 1"
    )
    assert (report.cycles[-1].total_s, report.job.lost_is_lower_bound) == (None, True)


def test_missing_and_cut_files_cost_the_certainty(tmp_path):
    cause = cause_in(tmp_path / "culprit", WAITING, WAITING, WAITING, None)
    assert (cause.ranks, cause.certain) == ([3], False)

    folder = save(tmp_path / "victim", [WAITING, IDLE, WAITING, WAITING])
    (folder / "trace_2").write_bytes(pickle.dumps(WAITING)[:-40])
    report = load(folder)
    assert (report.cycles[-1].cause.ranks, report.cycles[-1].cause.certain) == ([1], False)
    assert any("trace_2: the dump is cut or damaged" in text for text in report.warnings)

    (folder / "trace_2").write_bytes(b"")
    assert load(*folder.iterdir()).cycles[-1].cause.ranks == [1]


def test_a_dump_that_an_earlier_hang_left_is_not_evidence(tmp_path):
    cause = cause_in(tmp_path, WAITING, WAITING, WAITING, dump(entry(900, at=EPOCH - 9000)))

    assert (cause.ranks, cause.certain) == ([3], False)


def test_dumps_with_nothing_unfinished_show_no_failure(tmp_path):
    assert cause_in(tmp_path, IDLE, IDLE, IDLE, IDLE) is None


@pytest.mark.parametrize(
    ("odd", "others", "says"),
    [
        (
            dump(entry(7, "broadcast")),
            WAITING,
            "rank 0 called broadcast on 8; ranks 1-3 called all_reduce",
        ),
        (dump(entry(7, input_sizes=[[3, 3]])), WAITING, "rank 0 called all_reduce on 9"),
        (WAITING, IDLE, "rank 0 alone called all_reduce #7"),
        (WAITING, dump(entry(2, group="1"), g1=[0, 1, 2, 3]), "ranks disagree about the group"),
    ],
    ids=["kind", "size", "alone", "group"],
)
def test_ranks_that_disagree(tmp_path, odd, others, says):
    cause = cause_in(tmp_path, odd, others, others, others)

    assert (cause.ranks, cause.category) == ([0], "user_code")
    assert says in cause.evidence[0].text


def test_nobody_is_named_when_all_are_in_the_collective(tmp_path):
    cause = cause_in(tmp_path, *[WAITING] * 4)

    assert (cause.ranks, cause.certain) == ([], False)
    assert "one of their devices or to a link" in cause.evidence[0].text


def test_the_sends_of_a_batch_that_finished_are_not_waits(tmp_path):
    def batch(own, number, **state):
        ops = (f"send {own}->{1 - own}", f"recv {own}<-{1 - own}")
        return [*(sending(op, number) for op in ops), sending("coalesced", number, **state)]

    waits = dump(*batch(0, 1, state="completed"), *batch(0, 2), ranks=2)
    cause = cause_in(tmp_path, waits, dump(*batch(1, 1, state="completed"), ranks=2))
    assert (cause.ranks, cause.certain) == ([1], True)


def test_dumps_explain_an_abort_in_the_journals_of_their_time(tmp_path):
    for index, name in enumerate("ab"):
        node = Node(tmp_path, name, group_rank=index).start(0, 1, 2, round=0, world_size=4)
        aborted = {"failed_rank": 0, "signal": "SIGABRT"} if name == "a" else {}
        node.steps([1, 2], 8, 1).fail(670, 671, **aborted).close(672, "failed")
    assert load(tmp_path).cycles[-1].cause.type == "signal"

    final = load(save(tmp_path, [WAITING, WAITING, WAITING, IDLE])).cycles[-1]
    assert (final.cause.type, final.cause.rank, final.cause.certain) == ("hang", 3, True)
    assert (final.started_at, final.victims) == (EPOCH + 9, [0])


class Command:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_dump_runs_no_code(tmp_path, protocol):
    (tmp_path / "trace_0").write_bytes(pickle.dumps(dump(Command(tmp_path / "ran")), protocol))

    with pytest.raises(ValueError, match="names code to run"):
        load(tmp_path / "trace_0")
    assert not (tmp_path / "ran").exists()


def test_a_dump_has_a_limit_of_size(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "SIZE_LIMIT", 1 << 20)

    with pytest.raises(ValueError, match="at most 1 MiB"):
        load(save(tmp_path, [IDLE | {"more": "x" * (1 << 20)}]))


SHAPES = [[1] * 1000] * 1000
SWELLING = {
    "JSON": b'{"pg_status": {}, "entries": [' + b"[]," * 5_000_000 + b"[]]}",
    "a pickle": b"\x80\x02(" + b"}" * 9_000_000 + b".",
    "one value, referred to often": pickle.dumps({"entries": [{"input_sizes": SHAPES}] * 1000}, 2),
}


@pytest.mark.parametrize("kind", SWELLING)
def test_a_small_dump_of_very_many_values_is_refused(tmp_path, kind):
    (tmp_path / "trace_0.gz").write_bytes(gzip.compress(SWELLING[kind], 1))

    with pytest.raises(ValueError, match="at most 8,000,000 values"):
        load(tmp_path / "trace_0.gz")


def test_a_damaged_dump_is_read_or_refused(tmp_path):
    chance, sound = random.Random(0), pickle.dumps(WAITING, 2)
    refused = 0
    for _ in range(150):
        damaged = bytearray(sound)
        damaged[chance.randrange(2, len(damaged))] = chance.randrange(256)
        (tmp_path / "trace_0").write_bytes(damaged)
        try:
            load(tmp_path / "trace_0")
        except ValueError as error:
            refused += "trace_0: " in str(error)
            assert type(error).__name__ == "InputError"
    assert 0 < refused < 150


@pytest.mark.parametrize("fault", DECIDABLE + UNDECIDABLE)
def test_simulated_hangs(fault):
    hangs = [simulate(seed, (8, 16)[seed % 2], fault) for seed in range(8)]
    results = {judge(hang, named_in(hang)) for hang in hangs}

    assert results == {"right"} or fault in UNDECIDABLE
    assert "certain and wrong" not in results | {judge(it, named_live(it)) for it in hangs}


def nccl_stand_in(monkeypatch, groups):
    """`groups` has, by name: the members, the collectives entered, and the two counters."""

    def dump_trace(entries, stacks, only_active):
        assert not entries, "this queries the device"
        names = ("last_enqueued_collective", "last_completed_collective")
        counters = (dict(zip(names, group[2:], strict=True)) for group in groups.values())
        return pickle.dumps({"pg_status": {str(uid): it for uid, it in enumerate(counters)}})

    class Group:
        def __init__(self, uid, entered):
            self.uid, self._get_sequence_number_for_group = uid, lambda: entered
            self._get_backend = lambda device: self

    made = {Group(uid, it[1]): name for uid, (name, it) in enumerate(groups.items())}
    ranks = {group: dict.fromkeys(groups[name][0]) for group, name in made.items()}
    world = types.SimpleNamespace(pg_names=made, pg_group_ranks=ranks)
    for name, fields in {
        "torch": {"device": str},
        "torch._C._distributed_c10d": {"_dump_nccl_trace": dump_trace},
        "torch.distributed.distributed_c10d": {"_world": world},
    }.items():
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**fields))
    return comm_state([as_dump(it) for it in json.loads(json.dumps(flight_recorders()))])


def test_a_running_job_on_nccl_is_judged_by_counters_alone(monkeypatch):
    """Rank 3 is stuck. Its tensor peer waits for it, and the first stage, which sends less, too."""
    groups = [
        {"1": ([0, 1], 40, 40, 40), "3": ([0, 2], 1, 11, 10)},
        {"1": ([0, 1], 40, 40, 40), "4": ([1, 3], 1, 11, 10)},
        {"2": ([2, 3], 39, 39, 37), "3": ([0, 2], 1, 20, 20)},
        {"4": ([1, 3], 1, 20, 20), "2": ([2, 3], 37, 37, 37)},
    ]
    states = [RankState(r, comms=nccl_stand_in(monkeypatch, it)) for r, it in enumerate(groups)]

    suspects = suspects_among(states, 4)
    assert (suspects.ranks, suspects.certain) == ([3], True)
    assert suspects.evidence[0].text == "rank 2 waited in collective #38 of group 2 for rank 3"
