"""FT_PROFILING_NOTIFY, against a real HTTP receiver."""

import logging
import os
import re

import apprise
import pytest

from ft_profiling.doctor.telemetry import check_exporters
from ft_profiling.model.secret_variables import hide, secret_values
from tests.cluster import wait_until
from tests.exporters.collectors import broken_collector
from tests.exporters.jobs import crash_once, warnings_in
from tests.exporters.receivers import TOKEN, Receiver, url_of
from tests.exporters.test_trouble import launch
from tests.replay import Node

ECC = "RuntimeError: uncorrectable ECC error encountered"


@pytest.fixture
def receiver(monkeypatch):
    apprise.Apprise("json://127.0.0.1")  # a replay's 3 s for its exit could go to its imports
    with Receiver() as made:
        monkeypatch.setenv("FT_PROFILING_NOTIFY", url_of(made.place))
        yield made


def fail_and_restart(node, at, step, message="RuntimeError: boom"):
    node.fail(at, at + 1, failed_rank=1, message=message).start(at + 1, at + 2, at + 3)
    node.steps([step + 1], at + 4, 1).profiler.report()


def test_a_failure_and_the_end_are_told_with_the_cause_the_step_and_the_verdict(tmp_path, receiver):
    node = Node(tmp_path, job_id=None).start(0, 1, 2).steps([60, 61], 5, 1)
    fail_and_restart(node, 7, 61)
    wait_until(lambda: receiver.messages, "the first message")
    node.fail(20, 21, failed_rank=0, message=ECC).close(22, "failed")

    failure, end = receiver.messages
    assert re.fullmatch(r"Job [\w-]+ had a failure", failure["title"])
    assert failure["message"].splitlines()[:3] == [
        "Cause: `rank 1 on a raised an exception: RuntimeError: boom`",
        "After step: 61",
        "Verdict: wait",
    ]
    assert end["message"].splitlines()[:3] == [
        f"Cause: `rank 0 on a raised an exception [hardware]: {ECC}`",
        "After step: 62",
        "Verdict: exclude",
    ]
    assert (failure["type"], end["type"]) == ("warning", "failure")


def test_a_restart_that_has_not_been_made_is_not_counted(tmp_path, receiver):
    node = Node(tmp_path, job_id=None).start(0, 1, 2).steps([1], 5, 1)
    node.fail(7, 8).start(8, 9, 10).fail(11, 12).profiler.report()
    wait_until(lambda: receiver.messages, "the first message")
    node.close(13, "failed")

    assert "So far: 1 restart," in receiver.messages[0]["message"]


def test_a_restart_loop_gives_three_messages_and_then_two_an_hour(tmp_path, receiver):
    node = Node(tmp_path, job_id=None).start(0, 1, 2).steps([1], 5, 1)
    for number in range(1, 22):
        fail_and_restart(node, 200 * number, number)
        expected = min(number, 3) + (number >= 10) + (number >= 19)
        wait_until(lambda count=expected: len(receiver.messages) >= count, "a message")
    node.close(4210)

    *failures, end = (message["message"] for message in receiver.messages)
    assert (len(failures), "Verdict: done" in end) == (5, True)
    assert ["held back" in text for text in failures] == [False, False, True, True, True]
    unnamed = re.findall(r"Earlier failures: (\d+)", "".join([*failures, end]))
    assert len(failures) + sum(map(int, unnamed)) == 21


def test_a_requeue_repeats_no_failure_and_a_loop_of_them_floods_nobody(tmp_path, receiver):
    def run(number, message):
        at = 100 * number
        node = Node(tmp_path, start=at).start(at, at + 1, at + 2).steps([9 * number], at + 5, 1)
        return node.fail(at + 6, at + 7, message=message).close(at + 8, "failed")

    for number in range(6):
        run(number, f"RuntimeError: {'abcdef'[number]}")
    before = len(receiver.messages)
    run(6, ECC)

    assert receiver.titles[:3] == ["Job job failed"] * 3
    assert receiver.titles.count("Job job failed") == 4
    causes = re.findall(r"Cause: .*: (\w)`", "".join(it["message"] for it in receiver.messages))
    assert (len(causes) == len(set(causes)), before <= 6) == (True, True)
    assert "Verdict: exclude" in receiver.messages[-1]["message"]


@pytest.mark.parametrize("scheme", ["json", "mmost"])
def test_a_jobs_text_stays_text(tmp_path, receiver, monkeypatch, scheme):
    monkeypatch.setenv("FT_PROFILING_NOTIFY", url_of(receiver.place, scheme))
    rude = "@everyone <!channel> <b>x</b> `` *x* [x](y)\n# x"
    node = Node(tmp_path, rude, job_id=f"_{rude}_").start(0, 1, 2)
    node.fail(3, 4, failed_rank=0, message=f"KeyError: {rude}").close(5, "failed")

    (sent,) = receiver.messages
    text = sent.get("text") or f"{sent['title']}\n{sent['message']}"
    assert "KeyError" in text
    assert not re.search(r"@\w|<[!\w/]", text)
    assert not re.search(r"[*_\[`]", re.sub(r"`[^`\n]+`", "", text))


def test_a_url_reaches_no_log_no_file_and_no_message(
    tmp_path, receiver, monkeypatch, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    with broken_collector("refuses") as dead:
        urls = [url_of(dead), f"nothing://{TOKEN}", url_of(receiver.place)]
        monkeypatch.setenv("FT_PROFILING_NOTIFY", ",".join(urls))
        crash_once(tmp_path)
    doctor = repr(list(check_exporters(["notify"], os.environ)))

    assert receiver.titles[-1] == "Job job succeeded"
    assert warnings_in(caplog) == ["Apprise does not understand URL 2 of FT_PROFILING_NOTIFY."]
    assert warnings_in(caplog)[0] in doctor
    files = [path.read_text() for path in tmp_path.iterdir() if path.is_file()]
    assert TOKEN not in "".join([caplog.text, *capfd.readouterr(), doctor, *files])


@pytest.mark.xdist_group("dead_collectors")
@pytest.mark.parametrize("how", ["refuses", "silent"])
def test_a_dead_receiver_holds_up_neither_the_job_nor_another_receiver(tmp_path, receiver, how):
    with broken_collector(how) as dead:
        (warning,) = launch(
            tmp_path, FT_PROFILING_NOTIFY=f"{url_of(dead)},{url_of(receiver.place)}"
        )
        wait_until(lambda: "succeeded" in "".join(receiver.titles), "the last message")

    assert TOKEN not in warning
    assert "did not" in warning


@pytest.mark.xdist_group("dead_collectors")
def test_the_last_message_is_sent_though_the_job_is_over_before_apprise_is_ready(
    tmp_path, receiver
):
    slow = tmp_path / "slow"
    slow.mkdir()
    (slow / "apprise.py").write_text(
        "import os, sys, time\n"
        f"while not os.path.exists({str(tmp_path / 'over')!r}): time.sleep(0.01)\n"
        f"sys.path.remove({str(slow)!r}); del sys.modules[__name__]; import apprise"
    )

    launch(tmp_path / "profile", FT_PROFILING_NOTIFY=url_of(receiver.place), PYTHONPATH=slow)
    assert receiver.titles == []
    (tmp_path / "over").touch()
    wait_until(lambda: "succeeded" in "".join(receiver.titles), "the last message")


@pytest.mark.heavy
def test_two_real_nodes_send_one_message_for_a_stall_a_failure_and_the_end(cluster, receiver):
    url = url_of(receiver.place)
    program = cluster.trainer("--ddp", "--annotate", "--until=stop")
    env = {"FT_PROFILING_NOTIFY": url, "FT_PROFILING_HANG_S": 5}
    agents = [cluster.node(name, *program, **env) for name in "AB"]
    cluster.wait_for_training(2)
    before = len(receiver.messages)  # a busy machine's start can be a stall

    hung = cluster.cue(1, "hang:11")
    wait_until(lambda: len(receiver.messages) > before, "the stall's message")
    failed = cluster.cue(1, f"raise:cannot post to {url}")
    cluster.wait_for_training(2, failed["t"])
    wait_until(lambda: any("failure" in title for title in receiver.titles), "the failure's")
    cluster.release()

    assert [agent.wait() for agent in agents] == [0, 0]
    wait_until(lambda: "succeeded" in receiver.titles[-1], "the last message")
    stall, *later = (message["message"] for message in receiver.messages[before:])
    failure, end = (text for text in later if "no step for" not in text)
    assert f"suspect: rank 1 on B`\nAfter step: {hung['step'] - 1}\nVerdict: wait" in stall
    assert "rank 1 on B raised an exception at trainer.py:" in failure
    assert "RuntimeError: cannot post to [redacted]`" in failure
    assert f"After step: {failed['step'] - 1}\n" in failure
    assert "So far: 0 restarts" in stall
    assert "Verdict: done" in end
    assert sum("suspect: rank 1 on B" in text for text in later) == 0
    assert not any(TOKEN.encode() in path.read_bytes() for path in cluster.profile.glob("*.*"))


@pytest.mark.parametrize("between", ", ;")
def test_each_of_several_urls_is_a_secret(monkeypatch, between):
    monkeypatch.setenv("FT_PROFILING_NOTIFY", f"slack://A/B/C{between}ntfys://topic")

    assert hide("ntfys://topic or slack://A/B/C", secret_values()) == "[redacted] or [redacted]"
