"""Advice, on a fake clock."""

import pytest
from pytest import approx

from tests.replay import Node, play, report_of

GLOO_TIMEOUT = "RuntimeError: Timed out waiting 12000ms for recv operation to complete"


def advice_of(report):
    return {advice.id: advice for advice in report.advice}


def test_a_quick_restart_gets_none(tmp_path):
    node = Node(tmp_path).start(0, 1, 1).steps([1, 2], 2, 1)
    node.fail(3.1, 3.2, 3, failed_rank=0, exit_code=1).start(3.2, 3.3, 3.4).steps([3, 4], 5, 1)
    node.close(6)

    assert report_of(tmp_path).advice == []


def attempt(began, round_, *ending, steps=(), nodes=1, rendezvous=0):
    started = began + rendezvous
    times = [started + 1 + index for index in range(len(steps))]
    stepped = {
        "rank": 0,
        "source": "script",
        "numbered": True,
        "numbers": list(steps),
        "times": times,
    }
    return [
        (began, "rendezvous_started", {}),
        (started, "rendezvous_completed", {"round": round_, "node_count": nodes}),
        (started, "worker_start_started", {}),
        (started, "worker_start_completed", {}),
        *([(times[-1], "steps", stepped)] if steps else []),
        *ending,
    ]


def death(at, noticed_after=0.0, gone_after=0.0, **facts):
    failure = {"type": "exit", "at": at, "died_at": at, "rank": 0, **facts}
    noticed = at + noticed_after
    return [
        (noticed, "failure", failure),
        (noticed, "failure_detected", {}),
        (noticed + gone_after, "worker_terminated", {}),
    ]


def end(at, outcome="succeeded"):
    return [(at, "end", {"outcome": outcome})]


def test_savings_are_worked_out_and_ranked():
    journal = attempt(1, 0, *death(100, 4.05, 6.1), rendezvous=30) + attempt(111, 1, rendezvous=30)
    settings = {"monitor_interval": 5, "last_call_timeout": 30, "max_nodes": 2}

    advice = play(journal + end(200), settings=settings).advice
    assert [(item.id, item.saves_s) for item in advice] == [
        ("last_call_timeout", 56),
        ("slow_termination", 6),
        ("slow_detection", 4),
    ]
    assert "--rdzv-conf last_call_timeout=2" in advice[0].text
    assert "--monitor-interval 0.1" in advice[2].text


def test_failing_at_the_same_step_is_hopeless_unless_the_job_got_past_it():
    twice = attempt(0, 0, *death(5), steps=[1, 2, 3]) + attempt(5, 1, *death(10), steps=[1, 2, 3])

    assert "after step 3" in advice_of(play(twice + end(10, "failed")))["repeated_failure"].text
    assert "repeated_failure" not in advice_of(play(twice + attempt(10, 2, steps=[3, 4])))


def test_equally_long_attempts_that_each_saved_are_no_repeat():
    def counted(began):
        steps = {
            "source": "optimizer",
            "numbered": False,
            "numbers": [1, 9],
            "times": [began + 1, began + 3],
        }
        saved = {"start": began + 3, "by_lead": True, "completed": True}
        return [(began + 3, "steps", steps), (began + 4, "save", saved), *death(began + 5)]

    journal = attempt(0, 0, *counted(0)) + attempt(5, 1, *counted(5)) + end(10, "failed")
    assert "repeated_failure" not in advice_of(play(journal))


def test_a_node_that_causes_most_failures_is_named():
    def journal(guilty):
        noticed = [
            [(at, "failure_detected", {}), (at, "worker_terminated", {})] for at in (10, 20, 30)
        ]
        endings = [death(at) for at in (10, 20, 30)] if guilty else noticed
        attempts = [
            attempt(10 * n, n, *ending, rendezvous=1) for n, ending in enumerate([*endings, []])
        ]
        return [record for records in attempts for record in records] + end(50)

    advice = advice_of(play(journal(False), journal(True), journal(False)))["bad_node"]
    assert "--exclude=n1," in advice.text
    assert advice.saves_s == 3


def test_the_checkpoint_interval_follows_youngs_formula():
    def trained(began, first, hundreds):
        """Steps of 1 s, with a save of 2 s after every thousandth."""
        for block in range(hundreds):
            at, number = began + 1002 * block, first + 1000 * block
            times = {"numbers": [number + 1, number + 1000], "times": [at + 1, at + 1000]}
            yield at + 1000, "steps", {"rank": 0, "source": "script", "numbered": True, **times}
            yield at + 1002, "save", {"start": at + 1000, "by_lead": True, "completed": True}

    journal = attempt(0, 0, *trained(0, 0, 5), *death(5910)) + attempt(
        5910, 1, *trained(5910, 5000, 4)
    )
    report = play(journal + end(10_000))

    assert report.job.mean_time_between_failures_s == 10_000
    assert (
        "every 3m 20s (200 steps), not every 16m 40s"
        in advice_of(report)["checkpoint_interval"].text
    )
    assert advice_of(report)["checkpoint_interval"].saves_s == 320.8


def test_slow_initialization_and_throttling_have_no_saving_to_show():
    parts = {
        "rank": 0,
        "first_step": 40,
        "names": ["checkpoint_load", "unpack"],
        "times": [11, 39, 12, 15],
    }
    stepped = {
        "rank": 0,
        "source": "script",
        "numbered": True,
        "numbers": [3, 4],
        "times": [40, 41],
    }
    used = {"cycle": 1, "throttled_s": 12, "cpu_limit_cores": 2}
    resumed = [(40, "initialization", parts), (41, "steps", stepped), (40, "resources", used)]
    report = play(attempt(0, 0, *death(10), steps=[1, 2]) + attempt(10, 1, *resumed) + end(41))

    assert report.cycles[1].initialization_s == {
        **dict.fromkeys(("interpreter", "import_torch", "process_group")),
        **dict.fromkeys(("imports", "compile", "data", "waiting", "script")),
        "checkpoint_load": 25,
        "unpack": 3,
        "other": 2,
    }
    assert [(a.id, a.saves_s) for a in report.advice] == [
        ("slow_initialization", None),
        ("cpu_throttling", None),
    ]
    assert "25.0 s on checkpoint_load" in report.advice[0].text


def saving_job(every, save_s, attempts, steps=100, evaluation_s=0):
    """Steps of 0.25 s. Each attempt but the last dies 10 steps after its last save."""
    journal, at, first = [], 0.0, 1
    for index in range(attempts):
        journal += attempt(at, index)
        for number in range(first, first + steps + 10):
            at += 0.25
            counted = {"rank": 0, "source": "script", "numbered": True}
            journal.append((at, "steps", {**counted, "numbers": [number], "times": [at]}))
            if number % every == 0 and number < first + steps:
                evaluated = {"start": at, "name": "evaluation", "ranks": [0]}
                journal.append((at := at + evaluation_s, "side_work", evaluated))
                saved = {"start": at, "by_lead": True, "completed": True, "step": number}
                journal.append((at := at + save_s, "save", saved))
        first += steps
        journal += death(at) if index < attempts - 1 else end(at)
    return advice_of(play(journal))


def test_the_present_interval_is_given_in_the_jobs_own_steps():
    advice = saving_job(20, 2, attempts=4, steps=400, evaluation_s=2.7)["checkpoint_interval"]

    assert "not every 5s (20 steps)" in advice.text


def test_one_failure_in_a_short_job_says_nothing_of_how_often_to_save():
    assert "checkpoint_interval" not in saving_job(100, 0.001, attempts=2)


def test_saves_that_take_much_of_a_job_get_advice_without_any_failure():
    advice = saving_job(10, 1.5, attempts=1)["slow_checkpoints"]

    assert "35% of the job" in advice.text
    assert "(71 steps), not every 2.5s (10 steps)" in advice.text
    assert advice.saves_s == approx(15 * (1 - 10 / 71))


def hung_for(seconds, message=GLOO_TIMEOUT, stopped=False):
    behind = {"rank": 0, "collectives": 1, **({"absence": "stopped"} if stopped else {})}
    ranks = [behind, {"rank": 1, "collectives": 2, "waiting": True}]
    stall = {"since": 5, "reported": True, "ranks": ranks, "stacks": []}
    timeout = death(5 + seconds, 0, 30 * stopped, rank=1, type="exception", message=message)
    journal = attempt(0, 0, (4 + seconds, "stall", stall), *timeout, steps=range(1, 6))
    return advice_of(play(journal + end(35 + seconds, "failed")))


def test_a_timeout_is_lowered_only_by_much_and_for_every_group():
    assert "slow_detection" not in hung_for(9)
    advice = hung_for(1800)["slow_detection"]
    assert (advice.saves_s, "every new_group" in advice.text) == (1795, True)


def test_nccl_takes_a_minute_more_than_its_timeout():
    watchdog = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2)"

    assert hung_for(660, watchdog)["slow_detection"].saves_s == 660 - 5 - 60


@pytest.mark.parametrize("backend", ["c10d", "static"])
def test_c10d_is_not_advised_to_a_job_that_uses_it(backend):
    journal = attempt(0, 0, *death(10, 20), steps=[1, 2]) + end(30, "failed")

    advice = advice_of(play(journal, settings={"backend": backend}))["slow_detection"]
    assert ("c10d" in advice.text) == (backend == "static")


def test_a_process_that_was_stopped_is_not_told_to_mend_its_handler():
    assert "slow_termination" not in hung_for(100, stopped=True)
