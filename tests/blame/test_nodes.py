"""What is held against a node, and what is not."""

import pytest

from tests.blame.journals import ended, failure, started, steps, stopped
from tests.replay import Node, play, report_of


def advice_after(steps_reached, **how):
    """Rank 1, on n1, fails after each of these steps. Rank 0 gets one further every other time."""
    healthy, failing = [], []
    for index, step in enumerate(steps_reached):
        at = 100 * index
        ending = ended(at + 50) if index + 1 == len(steps_reached) else stopped(at + 50)
        begin = started(at=at, round=index)
        healthy += begin + steps(*range(at + 2, at + 2 + step + index % 2)) + ending
        failing += begin + failure(at + 49, rank=1, step=step, **how) + ending
    return {advice.id: advice.text for advice in play(healthy, failing).advice}


@pytest.mark.parametrize(
    "how", [{"signal": "SIGKILL"}, {"type": "exception", "message": "RuntimeError: bad row"}]
)
def test_a_failure_at_the_same_step_every_time_is_the_codes(how):
    advice = advice_after([7, 7, 7, 7], **how)

    assert "4 times after step 7" in advice["repeated_failure"]
    assert "bad_node" not in advice


def test_failures_at_any_step_and_hardware_errors_are_the_nodes():
    ecc = {"type": "exception", "message": "uncorrectable ECC error encountered"}

    assert "--exclude=n1" in advice_after([7, 12, 20], signal="SIGSEGV")["bad_node"]
    assert "--exclude=n1" in advice_after([7, 7], **ecc)["bad_node"]


@pytest.mark.parametrize("witness", ["a step", "another round", "the arrival"])
@pytest.mark.parametrize("late", "ab")
def test_a_rendezvous_that_ends_late_on_one_node_is_not_skew(tmp_path, late, witness):
    for rank, name in enumerate("ab"):
        arrives, meets = (0 if witness == "the arrival" else 4 * rank), 5 + 6 * (name == late)
        node = Node(tmp_path, name).start(arrives, meets, meets, round=0)
        if witness == "a step":
            node.steps([1], 15, 1)
        node.fail(30, 31, failed_at=20 if name != late else 23, failed_rank=rank, signal="SIGABRT")
        if witness == "another round":
            node.start(31, 32, 33, round=1)
        node.close(40, "failed")

    report = report_of(tmp_path)
    cause = report.cycles[1].cause
    assert (cause.node != late, cause.certain) == (True, witness != "the arrival")
    assert not any("clocks differ" in text for text in report.warnings)
