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
    assert "25s loading the checkpoint" in report.advice[0].text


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
    assert "slow_detection" not in hung_for(239)
    advice = hung_for(1800)["slow_detection"]
    assert (advice.saves_s, "every new_group" in advice.text) == (1800 - 120, True)


def test_nccl_takes_a_minute_more_than_its_timeout():
    watchdog = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=2)"

    assert hung_for(660, watchdog)["slow_detection"].saves_s == 660 - 120 - 60


@pytest.mark.parametrize("backend", ["c10d", "static"])
def test_c10d_is_not_advised_to_a_job_that_uses_it(backend):
    journal = attempt(0, 0, *death(10, 70), steps=[1, 2]) + end(90, "failed")

    advice = advice_of(play(journal, settings={"backend": backend}))["slow_detection"]
    assert ("c10d" in advice.text) == (backend == "static")


def test_a_process_that_was_stopped_is_not_told_to_mend_its_handler():
    assert "slow_termination" not in hung_for(100, stopped=True)


def failed(*ending, settings=None, world_size=2):
    journal = attempt(0, 0, *ending, steps=range(1, 6))
    journal[1][2]["world_size"] = world_size
    return play(journal + end(200, "failed"), settings=settings)


def test_no_advice_is_to_save_more_often_than_once_a_minute():
    def trained(began, first):
        """Steps of 1 s, with a save of 1 ms after every 200th."""
        for block in range(2):
            at, number = began + 200 * block, first + 200 * block
            times = {"numbers": [number + 1, number + 200], "times": [at + 1, at + 200]}
            yield at + 200, "steps", {"rank": 0, "source": "script", "numbered": True, **times}
            yield at + 200.001, "save", {"start": at + 200, "by_lead": True, "completed": True}
        times = {"numbers": [first + 401, first + 590], "times": [began + 401, began + 590]}
        yield began + 590, "steps", {"rank": 0, "source": "script", "numbered": True, **times}

    attempts = (
        attempt(600 * n, n, *trained(600 * n, 400 * n), *death(600 * n + 591)) for n in range(4)
    )
    report = play([record for own in attempts for record in own] + end(2400, "failed"))

    assert "every 1m (60 steps), not every 3m 20s" in advice_of(report)["checkpoint_interval"].text


def test_a_lone_process_is_not_told_of_process_groups():
    assert "timeouts" in advice_of(failed(*death(10, 70)))["slow_detection"].text
    assert "slow_detection" not in advice_of(failed(*death(10, 70), world_size=1))


def test_a_rank_that_ended_before_its_peers_is_not_helped_by_restarts():
    left = death(10, exit_code=0, message="It left while its peers still needed it.")
    report = failed(*left, settings={"max_restarts": 0})

    assert "no_restarts_allowed" not in advice_of(report)
    assert "uneven batches" in report.job.verdict.why


def test_restarts_are_not_advised_for_an_error_that_often_comes_again():
    raised = death(10, type="exception", message="IndexError: Target 11 is out of bounds.")
    report = failed(*raised, settings={"max_restarts": 0})

    assert "often comes again" in report.job.verdict.why
    assert "no_restarts_allowed" not in advice_of(report)


@pytest.mark.parametrize("completed", [True, False])
def test_a_save_that_never_ended_does_not_show_that_saves_are_slow(completed):
    save = 100, "save", {"start": 5, "by_lead": True, "completed": completed, "step": 5}

    assert ("slow_checkpoints" in advice_of(failed(save, *death(100)))) == completed


@pytest.mark.parametrize("shares", [True, False])
def test_a_store_of_its_own_is_advised_only_where_it_is_shared(shares):
    killed = death(10, type="signal", signal="SIGKILL")
    report = failed(*killed, settings={"max_restarts": 0, "shares_store": shares})

    assert ("TORCH_DISABLE_SHARE" in advice_of(report)["no_restarts_allowed"].text) == shares


@pytest.mark.parametrize("allowed", [0, 3])
def test_restarts_are_to_be_switched_off_only_if_they_are_on(allowed):
    error = {"type": "exception", "message": "KeyError: 'a'"}
    journal = attempt(0, 0, *death(5, **error)) + attempt(5, 1, *death(9, **error))
    report = play(journal + end(9, "failed"), settings={"max_restarts": allowed, "backend": "c10d"})

    assert ("--max-restarts 0" in advice_of(report)["repeated_failure"].text) == bool(allowed)
