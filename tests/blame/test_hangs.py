"""A stall that never ends is the cause, on a fake clock."""

import json

import pytest

from ft_profiling.analysis.blame.stacks import where
from ft_profiling.render import text
from ft_profiling.render.answer import answer_of
from tests.blame.journals import (
    IN_ALL_REDUCE,
    PEER_LOST,
    READING,
    STUCK,
    WAITING,
    cancelled,
    ended,
    failure,
    stall,
    started,
    steps,
    stopped,
)
from tests.replay import play, report_of

TRAINING = started() + steps(2, 3, 4, 5)


def hanging(until, states=None, **options):
    return TRAINING + stall(until, 5, states or {0: WAITING, 1: STUCK}, **options)


def last_cause(*journals):
    return play(*journals).cycles[-1].cause


def test_a_rank_that_waits_for_its_loaders_workers_is_said_to():
    stack = READING + '\n  File "/v/torch/utils/data/dataloader.py", line 9, in _try_get_data'

    report = play(hanging(32, {0: WAITING, 1: {**STUCK, "stack": stack}}) + cancelled(32))

    assert "waiting for a batch from its DataLoader's workers" in report.cycles[-1].cause.message
    assert report.job.verdict.why.startswith("First look at what the data set reads")


@pytest.mark.parametrize(("group", "named"), [("gloo:0", True), ("nccl:0", False)])
def test_a_rank_that_is_a_collective_ahead_in_the_same_call_made_an_extra_one(group, named):
    def inside(number):
        pending = [[group, number, "all_reduce", False, None, "9 x Float"]]
        return {**WAITING, "pending": pending, "entered": {group: number}, "step": 4}

    cause = last_cause(hanging(32, {0: inside(8), 1: inside(7)}) + cancelled(32))

    assert ("rank 0 probably made a collective" in cause.evidence[0].text) == named
    assert not (named and cause.certain)


def test_restarts_are_not_advised_for_a_hang_at_a_line_of_the_script():
    timeout = "RuntimeError: Timed out waiting 12000ms for recv operation to complete"
    gave_up = failure(32, "exception", rank=0, message=timeout)
    report = play(hanging(32) + gave_up + stopped(33) + ended(33), settings={"max_restarts": 0})

    assert report.job.end_cause.message.endswith("read_shard; rank 0 gave up waiting.")
    assert "no_restarts_allowed" not in [advice.id for advice in report.advice]


def test_a_hang_that_is_cancelled_costs_all_its_time():
    report = play(hanging(32) + cancelled(32))

    final, job = report.cycles[-1], report.job
    assert (final.cause.type, final.cause.ranks, final.cause.certain) == ("hang", [1], True)
    assert (final.started_at, final.total_s, final.cause.traceback) == (5, 27, READING)
    assert final.cause.where == "data.py:58 in read_shard"
    assert (job.outcome, job.end_cause.signal) == ("interrupted", "SIGTERM")
    assert "rank 0 waited in all_reduce #7 of the default group for rank 1" in text.render(report)
    assert "no_restarts_allowed" not in [advice.id for advice in report.advice]


def test_the_cure_is_the_hangs_and_not_that_of_the_signal_which_ended_it():
    killed = {"type": "signal", "at": 32, "rank": 0, "exit_code": -15, "signal": "SIGTERM"}
    ended = [(32, "failure", killed), (32, "end", {"outcome": "failed"})]

    why = play(hanging(32) + ended).job.verdict.why

    assert why.startswith("First look at what it waited for at data.py:58")


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ({"rank": 0, "signal": "SIGKILL"}, "hang"),
        ({"rank": 0, "signal": "SIGKILL", "oom_killed": True}, "hang"),
        ({"rank": 0, "signal": "SIGABRT"}, "hang"),
        ({"rank": 0, "type": "exit", "exit_code": 1}, "hang"),
        ({"rank": 0, "type": "exception", "message": "Alarm", "traceback": IN_ALL_REDUCE}, "hang"),
        ({"rank": 1, "signal": "SIGKILL"}, "hang"),
        ({"rank": 1, "signal": "SIGKILL", "oom_killed": True}, "signal"),
        ({"rank": 1, "signal": "SIGSEGV"}, "signal"),
        ({"rank": 1, "type": "exception", "message": "OSError: gone"}, "exception"),
        (
            {"rank": 0, "signal": "SIGABRT", "message": "uncorrectable ECC error encountered"},
            "signal",
        ),
    ],
)
def test_how_a_hang_may_end(ending, kind):
    cause = last_cause(hanging(20) + failure(20, **ending) + ended(20))

    assert (cause.type, cause.rank) == (kind, 1 if kind == "hang" else ending["rank"])


def test_a_death_on_another_node_comes_before_the_wait_for_it():
    waits = TRAINING + stall(60, 5, {0: WAITING}, reported=True) + cancelled(70)
    dies = TRAINING + failure(5.5, rank=1, signal="SIGKILL") + ended(6)

    assert (last_cause(waits, dies).type, last_cause(waits, dies).node) == ("signal", "n1")


def test_a_short_pause_is_no_hang_and_neither_is_work_without_steps():
    assert last_cause(hanging(8) + cancelled(8)).type == "interrupted"
    busy = {0: WAITING | {"moving": True}, 1: STUCK}
    assert last_cause(hanging(300, busy) + cancelled(300)).type == "interrupted"


def test_records_that_stop_in_a_hang():
    report = play(hanging(32))

    assert (report.cycles[-1].kind, report.cycles[-1].cause.ranks) == ("final", [1])
    assert (report.job.restarts, report.job.end_cause) == (0, None)
    assert report.job.lost_is_lower_bound


@pytest.mark.parametrize(("lasted", "kind"), [(19, "interrupted"), (40, "hang")])
@pytest.mark.parametrize("phase", ["checkpoint_save", "evaluation"])
def test_a_save_or_evaluation_is_a_stall_only_if_longer_than_the_earlier_ones(phase, lasted, kind):
    saved = (23, "save", {"start": 3, "by_lead": True, "completed": True})
    evaluated = (23, "side_work", {"name": phase, "start": 3, "ranks": [0]})
    earlier = [*started(), saved if phase == "checkpoint_save" else evaluated, *steps(2, 3, 24, 25)]
    states = {0: STUCK | {"phase": phase}, 1: WAITING}

    cause = last_cause(earlier + stall(25 + lasted, 25, states) + cancelled(25 + lasted))
    assert (cause.type, cause.certain) == (kind, True)


def test_the_saves_of_an_earlier_launch_count_too(tmp_path):
    saved = (23, "save", {"start": 3, "by_lead": True, "completed": True})
    first = [*started(), saved, *steps(2, 3, 24, 25), *cancelled(25)]
    saving = stall(119, 104, {0: STUCK | {"phase": "checkpoint_save"}, 1: WAITING})
    second = started(at=100) + steps(102, 103, 104, first=5) + saving + cancelled(119)
    for start, records in ((0, first), (100, second)):
        header = {"format": "ft_profiling.journal", "version": 1, "started_at": start}
        header |= {"node": "a", "journal": f"{start}", "launch": f"{start}", "job_id": "job"}
        lines = [header, *({"t": at, "k": kind, **fields} for at, kind, fields in records)]
        (tmp_path / f"{start}.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in lines))

    assert [cycle.cause.type for cycle in report_of(tmp_path).cycles[1:]] == ["interrupted"] * 2


def test_a_mistake_in_the_timeout_argument_is_no_timeout():
    joining = IN_ALL_REDUCE.replace("all_reduce", "init_process_group")
    message = "TypeError: Expected timeout argument to be of type datetime.timedelta"
    mistake = failure(3, "exception", rank=0, message=message, traceback=joining)

    cause = last_cause(started() + mistake + ended(4))
    assert (cause.type, cause.category, cause.certain) == ("exception", "user_code", True)


def test_an_address_that_refuses_a_restart_is_no_hang_of_the_rank_that_came_later():
    joining = IN_ALL_REDUCE.replace("all_reduce", "init_process_group")
    message = (
        "RuntimeError: Gloo connectFullMesh failed with timed out connecting: Connection refused"
    )
    first = TRAINING + failure(6, "exit", rank=1, exit_code=1) + stopped(6)
    late = stall(11, 8, {0: {"stack": joining, "waiting": True}, 1: STUCK}, stepped=False)
    refused = failure(12, "exception", rank=0, message=message, traceback=joining)

    report = play(first + started(at=7, round=1) + late + refused + ended(13))
    assert (report.cycles[-1].cause.type, report.cycles[-1].cause.rank) == ("exception", 0)
    assert "stale_store_keys" in [advice.id for advice in report.advice]
    assert "rank 1" in answer_of(report).findings[0].what


@pytest.mark.parametrize("shared", [True, False])
def test_a_restart_in_which_all_ranks_hang_may_be_the_shared_stores_doing(shared):
    joining = {"stack": IN_ALL_REDUCE.replace("all_reduce", "init_process_group"), "waiting": True}
    first = TRAINING + failure(6, "exit", rank=1, exit_code=1) + stopped(6)
    hung = stall(100, 8, {0: joining, 1: joining}, reported=True, stepped=False)
    settings = [(7, "settings", {"shares_store": shared})]

    report = play(first + settings + started(at=7, round=1) + hung + cancelled(101))
    assert ("TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1" in report.job.verdict.why) == shared


def test_a_first_save_may_or_may_not_hang():
    cause = last_cause(
        hanging(32, {0: STUCK | {"phase": "checkpoint_save"}, 1: WAITING}) + cancelled(32)
    )

    assert (cause.type, cause.rank, cause.certain) == ("hang", 0, False)


@pytest.mark.parametrize(
    ("phase", "kind"),
    [("retrieval", "hang"), ("run_eval", "interrupted"), ("runTests", "interrupted")],
)
def test_only_a_whole_word_makes_a_phase_an_evaluation(phase, kind):
    assert last_cause(hanging(15, {0: STUCK | {"phase": phase}}) + cancelled(15)).type == kind


def test_a_first_evaluation_that_moves_on_is_no_hang_however_long():
    busy = {0: STUCK | {"phase": "evaluation", "since": 295}, 1: WAITING}

    assert last_cause(hanging(300, busy, reported=True) + cancelled(300)).type == "interrupted"


def test_before_the_first_step_it_takes_a_rank_that_waits():
    def cancelled_in(states):
        return play(started() + stall(40, 1, states, stepped=False) + cancelled(40)).cycles[-1]

    assert cancelled_in({0: STUCK, 1: STUCK}).cause.type == "interrupted"
    final = cancelled_in({0: WAITING, 1: STUCK})
    assert (final.cause.type, final.cause.rank, final.started_at) == ("hang", 1, 3)


def test_an_abort_after_a_long_silence_is_no_certain_crash():
    def aborted(at):
        return last_cause(TRAINING + failure(at, rank=0, signal="SIGABRT") + ended(at))

    assert (aborted(6).certain, aborted(665).certain) == (True, False)


def test_a_rank_that_is_stuck_leaving_with_an_error_raised_it():
    leaving = STUCK | {"absence": "left", "error": "OutOfMemoryError: CUDA out of memory."}

    cause = last_cause(hanging(32, {0: WAITING, 1: leaving}))
    assert (cause.type, cause.rank, cause.category) == ("exception", 1, "out_of_memory")


def test_both_errors_are_told_when_the_restart_dies():
    first = failure(6, "exception", rank=1, message="ValueError: mine") + stopped(7)
    timeout = failure(607, "agent_error", message="RendezvousTimeoutError")
    ending = [(7, "rendezvous_started", {}), *timeout, (607, "end", {"outcome": "failed"})]

    report = play(TRAINING + first + ending)
    assert report.cycles[-1].cause.message == "ValueError: mine"
    assert report.job.end_cause.message == "RendezvousTimeoutError"
    assert "RendezvousTimeoutError" in text.render(report)


def test_a_node_that_used_up_its_restarts_ends_the_job_whatever_the_others_then_raise():
    gives_up = TRAINING + failure(6, "exception", rank=1, message="ValueError: mine") + ended(7)
    closed = failure(8, "agent_error", message="RendezvousClosedError") + ended(8)

    assert play(gives_up, TRAINING + closed).job.end_cause.message == "ValueError: mine"


def test_only_a_rank_that_missed_a_peer_is_a_victim():
    errors = ["RuntimeError: bad row 1", "RuntimeError: bad row 2", "Oops: another", PEER_LOST]
    failures = [
        failure(6 + r / 8, "exception", rank=r, message=it)[0] for r, it in enumerate(errors)
    ]
    crashed = failure(7, rank=4, signal="SIGSEGV")

    final = play(started(5) + failures + crashed + ended(8)).cycles[-1]
    assert (final.cause.ranks, final.victims) == ([0, 1], [3])
    assert [item.text for item in final.cause.evidence] == [
        "rank 0 raised first",
        "the error of rank 3 only blames a peer",
    ]


@pytest.mark.parametrize(
    ("paths", "place"),
    [
        (["train.py", "/w/data.py", "/usr/lib/python3.11/selectors.py"], "data.py:1 in f"),
        (["/w/train.py", "/v/lib/python3.11/site-packages/lightning/fit.py"], "train.py:1 in f"),
        (["/w/train.py", "/src/pytorch/torch/utils/data/dataloader.py"], "train.py:1 in f"),
        (
            ["/v/bin/tune", "/v/site-packages/tune/run.py", "/v/site-packages/torch/a.py"],
            "run.py:1 in f",
        ),
        (["<frozen runpy>", "/usr/lib64/python3.12/threading.py"], None),
    ],
)
def test_where_is_the_users_innermost_frame(paths, place):
    assert where("\n".join(f'  File "{path}", line 1, in f' for path in paths)) == place
