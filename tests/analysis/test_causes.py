"""Who failed first, on a fake clock."""

import random
import shutil

import pytest

from ft_profiling import FaultToleranceProfiler, load
from ft_profiling import ProfilingEvent as Event
from ft_profiling.analysis.signatures import recognise
from tests.blame import journals
from tests.replay import EPOCH, Node, play, report_of

PEER_LOST = "RuntimeError: [gloo] Connection closed by peer"
TIMEOUT = "Watchdog caught collective operation timeout"


def pair(folder, **skews):
    return [Node(folder, name, skew=skews.get(name, 0)).start(0, 1, 2, round=0) for name in "ab"]


def resume(*nodes, at=30, **details):
    for node in nodes:
        node.start(at, at + 1, at + 2, round=1, **details).close(60)


def test_a_rank_that_blames_a_peer_is_a_victim_even_if_it_was_first(tmp_path):
    a, b = pair(tmp_path)
    a.fail(10, 11, failed_at=9.9, failed_rank=0, message=PEER_LOST)
    b.fail(11, 12, failed_at=10.5, failed_rank=1, message="RuntimeError: CUDA out of memory.")
    resume(a, b)

    report = report_of(tmp_path)
    restart = report.cycles[1]
    assert (restart.cause.rank, restart.cause.category, restart.victims) == (
        1,
        "out_of_memory",
        [0],
    )
    assert restart.started_at == EPOCH + 9.9
    assert report.job.failures_by_category == {"out_of_memory": 1}

    alone = load(*tmp_path.glob("a-*.jsonl"))
    assert (alone.cycles[1].cause.certain, alone.nodes[0].failures_caused) == (False, 0)


def test_journals_given_twice_or_as_an_older_copy_count_once(tmp_path):
    folder = tmp_path / "live"
    a, b = pair(folder)
    a.vanish(), b.vanish()
    shutil.copytree(folder, tmp_path / "older")
    resume(a.fail(10, 11, failed_rank=0, exit_code=1), b.fail(12, 13))

    assert load(tmp_path / "older", folder, folder) == load(folder) == load(tmp_path)


def test_a_node_that_misses_the_round_without_an_end_record_is_lost(tmp_path):
    a, b = pair(tmp_path)
    b.steps([1, 2], 5, 1).vanish()
    resume(a.steps([1, 2], 5, 1).fail(10, 11, failed_rank=0, message=PEER_LOST))

    report = report_of(tmp_path)
    restart = report.cycles[1]
    assert (restart.cause.type, restart.cause.node, restart.victims) == ("node_lost", "b", [0])
    assert (restart.started_at, report.job.outcome) == (EPOCH + 6, "succeeded")
    assert [(node.state, node.failures_caused) for node in report.nodes] == [
        ("ended", 0),
        ("lost", 1),
    ]


def full_pair(folder):
    a, b = (Node(folder, name).start(0, 1, 2, round=0, world_size=2) for name in "ab")
    b.steps([1, 2], 5, 1).vanish()
    return a.steps(range(1, 12), 5, 1).fail(20, 21, failed_rank=0, message=PEER_LOST)


def test_a_node_whose_journal_stops_was_not_lost_if_the_next_round_is_full(tmp_path):
    resume(full_pair(tmp_path), world_size=2)

    report = report_of(tmp_path)
    cause = report.cycles[1].cause
    assert (cause.type, cause.category, cause.certain) == ("exception", "peer_lost", False)
    assert [(n.state, n.failures_caused) for n in report.nodes] == [("ended", 0), ("unknown", 0)]
    assert report.warnings[0].startswith("The records of b stop early")


@pytest.mark.parametrize("spares", [0, 1])
def test_it_was_lost_if_the_round_is_smaller_or_a_spare_took_its_place(tmp_path, spares):
    others = [Node(tmp_path, "spare", start=15) for _ in range(spares)]
    resume(full_pair(tmp_path), *others, world_size=1 + spares)

    cause = report_of(tmp_path).cycles[1].cause
    assert (cause.type, cause.node, cause.certain) == ("node_lost", "b", True)


def test_a_lost_nodes_step_is_that_of_the_peers_which_needed_it(tmp_path):
    resume(full_pair(tmp_path), world_size=1)

    assert report_of(tmp_path).cycles[1].cause.step == 11


def test_without_a_next_round_a_node_that_the_job_outlived_is_not_certainly_lost(tmp_path):
    full_pair(tmp_path).close(22, "failed")

    cause = report_of(tmp_path).cycles[1].cause
    assert (cause.type, cause.node, cause.certain) == ("node_lost", "b", False)


@pytest.mark.parametrize(("stepped", "cause"), [(True, "exception"), (False, "node_lost")])
def test_under_the_static_back_end_only_a_step_proves_a_full_world(stepped, cause):
    size = {"world_size": 2, "node_count": 2}
    step = {"source": "script", "numbered": True, "numbers": [1], "times": [14]}
    lost = [(1, "rendezvous_completed", size), (2, "worker_start_completed", {})]
    survivor = [
        *lost,
        (10, "failure", {"type": "exception", "rank": 0, "message": PEER_LOST}),
        (10, "failure_detected", {}),
        (11, "worker_terminated", {}),
        (12, "rendezvous_completed", size),
        (13, "worker_start_completed", {}),
        *[(14, "steps", step)] * stepped,
    ]

    assert play(survivor, lost, settings={"backend": "static"}).cycles[1].cause.type == cause


def test_a_node_that_misses_the_round_but_lives_was_only_slow(tmp_path):
    a, b = pair(tmp_path)
    resume(a.fail(10, 11, failed_rank=0, message=PEER_LOST))
    b.fail(40, 41).vanish()

    report = report_of(tmp_path)
    assert report.cycles[1].cause.type != "node_lost"
    assert report.cycles[1].phases_s["termination"] == 1
    assert any(text.startswith("Slow, not lost: b") for text in report.warnings)


def test_a_node_killed_right_after_anothers_error_is_not_the_cause(tmp_path):
    a, b = pair(tmp_path)
    b.steps([1, 2], 8.75, 1).vanish()
    a.fail(10.1, 10.2, failed_at=10, failed_rank=0, message="ValueError: mine").close(
        10.25, "failed"
    )

    cause = report_of(tmp_path).cycles[1].cause
    assert (cause.type, cause.node) == ("exception", "a")


def test_a_newcomer_is_a_membership_change_and_no_failure(tmp_path):
    a = Node(tmp_path).start(0, 1, 2, round=0, world_size=2).fail(21, 22)
    b = Node(tmp_path, "b", start=19).at(20, Event.RENDEZVOUS_STARTED)
    resume(a, b, world_size=4)

    report = report_of(tmp_path)
    cause = report.cycles[1].cause
    assert (cause.type, cause.node, report.cycles[1].started_at) == (
        "membership_change",
        "b",
        EPOCH + 21,
    )
    assert "from 2 to 4" in cause.message
    assert report.job.mean_time_between_failures_s is None


@pytest.mark.parametrize("seed", range(10))
def test_minutes_of_skew_change_no_cause(tmp_path, seed):
    def causes(folder, skews):
        chance = random.Random(seed)
        nodes = [Node(folder, f"n{i}", -1000, skew=skew) for i, skew in enumerate(skews)]
        for round_ in range(6):
            began = round_ * 100
            order = chance.sample(range(4), 4)
            for rank, node in enumerate(nodes):
                met = began + 5 + chance.random()
                node.start(began, met, met, round=round_)
                failed_at = began + 50 + 4.5 * order.index(rank)
                node.fail(began + 70, began + 71, failed_at, failed_rank=rank, signal="SIGABRT")
        for node in nodes:
            node.close(600, "failed")
        return [(c.cause, c.victims) for c in report_of(folder).cycles[1:]]

    skews = [random.Random(seed + index).uniform(-300, 300) for index in range(4)]
    true = causes(tmp_path / "true", [0] * 4)
    assert all(cause.certain for cause, _ in true)
    assert causes(tmp_path / "skewed", skews) == true


def test_of_two_exits_without_words_neither_is_certainly_the_first_failure(tmp_path):
    a, b = pair(tmp_path)
    a.fail(11, 12, failed_at=10, failed_rank=0, exit_code=1).close(12, "failed")
    b.fail(11, 12, failed_at=10.5, failed_rank=1, exit_code=1).close(12, "failed")

    report = report_of(tmp_path)
    assert (report.cycles[1].cause.rank, report.cycles[1].cause.certain) == (0, False)
    assert "any of them may have failed first" in report.warnings[0]


@pytest.mark.parametrize(
    "death", [{"type": "signal", "signal": "SIGABRT"}, {"type": "exit", "message": "It failed."}]
)
def test_a_death_just_after_a_peer_began_to_leave_is_not_certainly_the_first_failure(death):
    left = journals.failure(9, "exit", rank=1, only_left=True)
    records = [
        *journals.started(),
        *journals.steps(8),
        *left,
        *journals.failure(10, rank=0, **death),
    ]

    cause = play(records + journals.stopped(10) + journals.ended(10)).job.end_cause

    assert (cause.rank, cause.certain) == (0, False)


@pytest.mark.parametrize(("skew", "certain"), [(0, True), (1.5, True), (120, False)])
def test_close_failures_cannot_be_ordered_once_clocks_are_estimated(tmp_path, skew, certain):
    a, b = pair(tmp_path, b=skew)
    a.fail(11, 12, failed_at=10, failed_rank=0, message="KeyError: 0")
    b.fail(11, 12, failed_at=10.5, failed_rank=1, message="ValueError: 1")
    for node in (a, b):
        node.start(30, 31, 32, round=1).close(600)

    report = report_of(tmp_path)
    assert (report.cycles[1].cause.rank, report.cycles[1].cause.certain) == (0, certain)
    assert any("clocks differ" in text for text in report.warnings) == (not certain)


def test_without_rounds_nodes_restart_together_or_apart(tmp_path):
    a, b = (Node(tmp_path, name).start(0, 1, 2) for name in "ab")
    b.fail(10, 11, failed_rank=1, exit_code=1).start(11, 11, 12)
    a.fail(40, 41, failed_rank=0, message=PEER_LOST).start(41, 41, 42)
    b.fail(100, 101, failed_rank=1, exit_code=2).start(101, 101, 102)
    a.fail(200, 201, failed_rank=0, exit_code=3).start(201, 201, 202)
    a.close(300), b.close(300)

    restarts = report_of(tmp_path).cycles[1:]
    assert [(c.cause.exit_code, c.total_s, c.victims) for c in restarts] == [
        (1, 32, [0]),
        (2, 2, []),
        (3, 2, []),
    ]


def test_without_rounds_a_newcomer_belongs_to_the_restart_that_admits_it(tmp_path):
    a = Node(tmp_path).start(0, 1, 2).fail(95, 96).start(96, 99, 100)
    b = Node(tmp_path, "b", start=90).start(94, 99, 99.5)
    a.close(200), b.close(200)

    startup, restart = report_of(tmp_path).cycles
    assert (startup.total_s, restart.total_s, restart.cause.type) == (2, 5, "membership_change")


def test_without_rounds_skew_invents_no_restart(tmp_path):
    a, b = Node(tmp_path).start(0, 1, 2), Node(tmp_path, "b", skew=30).start(0, 1, 2)
    for node, details in ((a, {}), (b, {"failed_rank": 1, "exit_code": 1})):
        node.steps([1, 2], 3, 1).fail(50, 51, **details).start(51, 52, 53).steps([3], 54, 1).close(
            200
        )

    report = report_of(tmp_path)
    assert (report.job.restarts, report.job.wall_s, report.cycles[1].cause.node) == (1, 200, "b")


@pytest.mark.parametrize("details", [{}, {"signal": "SIGTERM"}])
def test_a_node_that_closes_as_interrupted_is_the_cause_and_no_failure(tmp_path, details):
    a, b = pair(tmp_path)
    b.fail(10, 11, **details).close(11, "interrupted")
    resume(a.fail(13, 14, failed_rank=0, message=PEER_LOST))

    report = report_of(tmp_path)
    restart = report.cycles[1]
    assert (restart.cause.type, restart.cause.node, restart.victims) == ("interrupted", "b", [0])
    assert (restart.started_at, report.job.mean_time_between_failures_s) == (EPOCH + 10, None)


def test_a_lost_node_is_certain_though_the_others_stepped_on(tmp_path):
    a, b = pair(tmp_path)
    b.vanish()
    resume(a.steps(range(20), 3, 1).fail(25, 26, failed_rank=0, message=PEER_LOST))

    restart = report_of(tmp_path).cycles[1]
    assert (restart.cause.type, restart.cause.certain, restart.started_at) == (
        "node_lost",
        True,
        EPOCH + 22,
    )


def test_a_spare_node_does_not_prolong_the_job(tmp_path):
    Node(tmp_path).start(0, 1, 2, round=0).close(100)
    Node(tmp_path, "spare").at(0, Event.RENDEZVOUS_STARTED).close(160, "interrupted")

    job = report_of(tmp_path).job
    assert (job.wall_s, job.outcome) == (100, "succeeded")


def test_one_profiler_records_for_several_participants(tmp_path):
    now = [0.0]
    profiler = FaultToleranceProfiler(tmp_path, clock=lambda: now[0])
    for round_, events in enumerate((list(Event)[2:], list(Event))):
        for event in events:
            for node in "xy":
                now[0] += 1
                blamed = (
                    {"failed_rank": 1} if (node, event) == ("y", Event.FAILURE_DETECTED) else {}
                )
                profiler.record_event(event, node, round=round_, **blamed)
    profiler.close("succeeded")

    report = load(tmp_path)
    assert [node.id for node in report.nodes] == ["x", "y"]
    assert (report.job.restarts, report.cycles[1].cause.node, report.cycles[1].total_s) == (
        1,
        "y",
        11,
    )


def hung(states, ending, reported=True):
    stacks = [state.pop("stack", "") for state in states]
    ranks = [{"rank": r, "last_step_at": 5, "stack": r, **state} for r, state in enumerate(states)]
    steps = {"rank": 0, "source": "script", "numbered": True, "numbers": [1, 2], "times": [4, 5]}
    journal = [
        (0, "rendezvous_completed", {"round": 0, "world_size": len(states)}),
        (1, "worker_start_completed", {}),
        (5, "steps", steps),
        (70, "stall", {"since": 5, "reported": reported, "ranks": ranks, "stacks": stacks}),
        *((606, "failure", failure) for failure in ending),
        (606, "failure_detected", {}),
        (607, "worker_terminated", {}),
        (607, "end", {"outcome": "failed"}),
    ]
    return play(journal).cycles[-1]


TIMED_OUT = {"type": "exception", "at": 605, "rank": 0, "message": TIMEOUT}
ABORTED = {"type": "signal", "at": 605, "rank": 0, "signal": "SIGABRT"}
ITEM, LOADER = '  File "t.py", line 9, in log_loss', '  File "t.py", line 3, in next_batch'


@pytest.mark.parametrize("ending", [TIMED_OUT, ABORTED])
def test_the_rank_that_is_behind_in_its_collectives_hung(ending):
    cycle = hung([{"collectives": count, "stack": ITEM} for count in (9, 9, 8)], [ending])

    assert (cycle.cause.type, cycle.cause.rank, cycle.cause.certain) == ("hang", 2, True)
    assert (cycle.started_at, cycle.phases_s["detection"], cycle.victims) == (5, 601, [0])


def test_without_counts_the_odd_stack_hung():
    cycle = hung([{"stack": stack} for stack in (ITEM, LOADER, ITEM, ITEM)], [TIMED_OUT])

    assert (cycle.cause.rank, cycle.cause.traceback) == (1, LOADER)


def test_without_evidence_no_rank_is_named():
    cycle = hung([{"collectives": 9, "stack": ITEM} for _ in range(2)], [TIMED_OUT])

    assert (cycle.cause.type, cycle.cause.rank, cycle.cause.certain) == ("hang", None, False)


def test_an_earlier_error_or_an_abort_in_a_short_pause_is_no_hang():
    own = {"type": "exception", "at": 300, "rank": 1, "message": "ValueError: mine"}
    assert hung([{}, {}], [own, TIMED_OUT]).cause.type == "exception"
    assert hung([{}, {}], [ABORTED], reported=False).cause.category == "crash"


@pytest.mark.parametrize(
    ("message", "category", "victim"),
    [
        (
            "watchdog thread terminated with exception: CUDA out of memory. Tried",
            "out_of_memory",
            False,
        ),
        ("watchdog thread terminated with exception: " + TIMEOUT, "collective_timeout", True),
        ("unable to write to file </torch_1_2>: No space left on device", "out_of_memory", False),
        ("uncorrectable ECC error encountered. device-side assert triggered?", "hardware", False),
        ("[gloo/transport/tcp/pair.cc] Read error: Connection reset by peer", "peer_lost", True),
        ("urllib3.ProtocolError: Connection reset by peer", "network", False),
        ("Gloo connectFullMesh failed with Connection closed by peer", "network", False),
        ("OSError: [Errno 122] Disk quota exceeded", "storage", False),
        ("ValueError: the loss is NaN", "numerical", False),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling", "out_of_memory", False),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling", "crash", False),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR", "crash", False),
        ("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED", "user_code", False),
        ("CUDA error: no kernel image is available for execution", "user_code", False),
        ("RuntimeError: CUDA error: invalid device ordinal", "user_code", False),
        ("Expected to have finished reduction in the prior iteration", "user_code", False),
        ("InductorError: RuntimeError: No valid triton configs", "user_code", False),
        ("InductorError: OSError: No space left on device", "storage", False),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a'", "user_code", False),
        ("OSError: Not enough disk space. Needed: 3.00 GiB", "storage", False),
        ("RuntimeError: NCCL communicator was aborted on rank 5", "peer_lost", True),
    ],
)
def test_the_most_specific_text_decides(message, category, victim):
    assert (recognise(message).category, recognise(message).victim) == (category, victim)


def test_source_code_in_a_traceback_is_not_an_error():
    traceback = '  File "t.py"\n    if "CUDA out of memory" in text:\nKeyError: 1'
    assert recognise("RuntimeError: no finances", traceback) is None
