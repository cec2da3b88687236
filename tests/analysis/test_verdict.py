"""The verdict, and the advice that comes from the same rule."""

import json

import pytest

from ft_profiling.analysis.job import analyse_job
from ft_profiling.analysis.timeline.jobs import group_jobs
from ft_profiling.journal.reader import read_journal
from ft_profiling.render import text
from tests.analysis.test_advice import advice_of, attempt, death, end
from tests.replay import report_of
from tests.sources import samples

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
IMPORT = "ModuleNotFoundError: No module named 'deepspeed'"
NO_GPU = "RuntimeError: No CUDA GPUs are available"
DNS = "OSError: [Errno -3] Temporary failure in name resolution"
KILLED = {"type": "signal", "signal": "SIGKILL"}


def raised(message):
    return {"type": "exception", "message": message}


def launch(folder, number, *tries, host="n1", last=None, **header):
    """Each try is its steps and how it failed. `last` are the records of one more."""
    at, records = 10_000 * number, []
    for index, (steps, how) in enumerate(tries):
        failed_at = at + len(steps) + 5
        records += attempt(at, index, *death(failed_at, **how), steps=steps)
        at = failed_at
    records += last(at) if last else end(at, "failed")
    first = {"format": "ft_profiling.journal", "version": 1, "started_at": 10_000 * number}
    first |= {"node": host, "host": host, "journal": f"j{number}", "launch": f"j{number}"}
    lines = [{**first, "job_id": "job", **header}]
    lines += ({"t": at, "k": kind, **fields} for at, kind, fields in records)
    (folder / f"{number}.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return report_of(folder)


def action(report):
    verdict = report.job.verdict
    return " ".join([verdict.action, *verdict.hosts])


def to(last, resumed_from=50):
    return range(resumed_from + 1, last + 1)


@pytest.mark.parametrize(
    ("steps", "message", "expected"),
    [
        ((), IMPORT, "stop"),
        ((), "SyntaxError: invalid syntax", "stop"),
        ((), "train.py: error: unrecognized arguments: --lr", "stop"),
        ((), "ImportError: libcuda.so.1: cannot open shared object file", "restart"),
        ((), "ModuleNotFoundError: No module named 'transformers_modules.llama'", "restart"),
        ((), NO_GPU, "restart"),
        ((), "FileNotFoundError: [Errno 2] No such file or directory: '/data/0'", "restart"),
        ((), ECC, "exclude n1"),
        (to(61), ECC, "exclude n1"),
        (to(61), IMPORT, "restart"),
        (to(61), "ValueError: sample 7 has no label", "restart"),
        (to(61), DNS, "restart"),
    ],
)
def test_one_failure(tmp_path, steps, message, expected):
    assert action(launch(tmp_path, 0, (steps, raised(message)))) == expected


@pytest.mark.parametrize("times", [2, 3])
@pytest.mark.parametrize("how", [raised("RuntimeError: bad row"), KILLED])
def test_failures_after_the_same_step_are_told_in_the_trainers_numbers(tmp_path, times, how):
    report = launch(tmp_path, 0, (to(61, 0), how), *[(to(61), how)] * (times - 1))

    told = f"The job failed {times} times after step 61"
    assert action(report) == "stop"
    assert report.job.verdict.why.startswith(f"{told}, and would again. First ")
    assert f"{told}: restarting will not help" in advice_of(report)["repeated_failure"].text
    assert f"\nNext     Do not launch it again as it is. {told}, and would" in text.render(report)


def test_steps_that_an_attempt_counts_from_one_are_those_of_its_checkpoint(tmp_path):
    def counted(at, number, steps, *more):
        made = {"source": "optimizer", "numbered": False, "numbers": [1, steps]}
        ran = (at + 70, "steps", {**made, "times": [at + 5, at + 70]})
        return attempt(at, number, *more[:1], ran, *more[1:], *death(at + 71, **KILLED))

    saved = {"start": 60, "by_lead": True, "completed": True, "step": 50, "keys": ["f1"]}
    records = counted(0, 0, 61, (60, "save", saved))
    for number in (1, 2):
        records += counted(100 * number, number, 11, (100 * number + 1, "load", {"keys": ["f1"]}))

    report = launch(tmp_path, 0, last=lambda at: records + end(300, "failed"))
    assert "3 times after step 61:" in advice_of(report)["repeated_failure"].text


@pytest.mark.parametrize(
    ("first", "second", "expected", "told"),
    [
        (to(61, 0), to(63), "stop", "2 times between steps 61 and 63"),
        (to(1000, 0), to(1040, 0), "stop", "2 times between steps 1,000 and 1,040"),
        (to(61, 0), to(75), "restart", None),
        (to(61, 0), to(63, 61), "restart", None),
    ],
)
def test_near_the_same_step_is_not_past_it(tmp_path, first, second, expected, told):
    nan = raised("FloatingPointError: loss is NaN")
    report = launch(tmp_path, 0, (first, nan), (second, nan))

    advice = advice_of(report).get("repeated_failure")
    assert (action(report), advice and advice.text.partition(":")[0]) == (
        expected,
        told and f"The job failed {told}",
    )


@pytest.mark.parametrize(
    "tries",
    [
        [(to(61), raised(DNS))] * 4,
        [((), raised(DNS))] * 4,
        [((), raised("HfHubHTTPError: 503 Server Error"))] * 4,
        [((), raised(NO_GPU))] * 4,
        [((), raised("RuntimeError: CUDA error: unknown error"))] * 4,
        [((), raised("OutOfMemoryError: CUDA out of memory."))] * 4,
        [(to(61), raised("OSError: [Errno 116] Stale file handle"))] * 2,
        [(to(61), {"type": "signal", "signal": "SIGTERM"})] * 2,
        [(to(61), KILLED), (to(61), raised("KeyError: 1"))],
        [(to(53), KILLED)] * 2,
    ],
)
def test_a_repetition_that_may_pass_or_be_one_machines_is_told_but_stops_nothing(tmp_path, tries):
    report = launch(tmp_path, 0, *tries)

    assert action(report) == "restart"
    assert "will not help" not in advice_of(report)["repeated_failure"].text


@pytest.mark.parametrize(
    ("message", "hosts", "expected"),
    [
        ("KeyError: 'lr'", "aa", ["restart", "stop"]),
        (NO_GPU, "ab", ["restart", "stop"]),
        (NO_GPU, "aaa", ["restart", "restart", "stop"]),
        ("RuntimeError: boom", "abc", ["restart", "restart", "stop"]),
        (DNS, "abc", ["restart"] * 3),
        (ECC, "ab", ["exclude a", "exclude b"]),
    ],
)
def test_launches_that_fail_at_their_start(tmp_path, message, hosts, expected):
    failing = (), raised(message)

    assert [action(launch(tmp_path, n, failing, host=h)) for n, h in enumerate(hosts)] == expected


def test_a_module_that_one_machine_lacks_stops_nothing(tmp_path):
    launch(tmp_path, 0, (to(61), KILLED))
    lacking = [((), raised(IMPORT))] * 4

    assert action(launch(tmp_path, 1, *lacking, host="n2")) == "restart"
    assert action(launch(tmp_path, 2, *lacking, host="n3")) == "stop"


def test_a_hardware_error_counts_until_the_job_gets_further(tmp_path):
    broken = to(61, 0), raised(ECC)

    assert action(launch(tmp_path, 0, broken, ((), raised(NO_GPU)))) == "exclude n1"
    assert action(launch(tmp_path, 0, broken, (to(500), KILLED))) == "restart"
    assert action(launch(tmp_path, 0, broken, host="localhost")) == "restart"


@pytest.mark.parametrize(
    ("signal", "header", "expected"),
    [("SIGINT", {}, "stop"), ("SIGINT", {"slurm_job": "7"}, "restart"), ("SIGTERM", {}, "restart")],
)
def test_only_ctrl_c_shows_a_person(tmp_path, signal, header, expected):
    def signalled(at):
        got = death(at + 9, type="interrupted", signal=signal, rank=None)
        return attempt(at, 0, *got, steps=[1, 2]) + end(at + 9, "interrupted")

    assert action(launch(tmp_path, 0, last=signalled, **header)) == expected


def test_a_job_that_got_past_its_failures_is_done(tmp_path):
    twice = [(to(61), KILLED)] * 2
    report = launch(
        tmp_path, 0, *twice, last=lambda at: attempt(at, 2, steps=to(70)) + end(at + 20)
    )

    assert (action(report), "Next " in text.render(report)) == ("done", False)


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (samples.cancelled(""), "stop"),
        (samples.cancelled(" DUE TO TIME LIMIT"), "restart"),
        (samples.cancelled(" DUE TO PREEMPTION"), "restart"),
        (samples.cancelled(" DUE TO JOB REQUEUE"), "restart"),
        (
            samples.uncaught(IMPORT, 0) + samples.failed(2, 1, 0) + samples.table((0, 0, 1, 11)),
            "stop",
        ),
        (
            samples.uncaught(ECC, 0) + samples.failed(2, 1, 0) + samples.table((0, 0, 1, 11)),
            "exclude n1",
        ),
        (
            samples.uncaught(DNS, 0)
            + samples.failed(2, 1, 0)
            + samples.table((0, 0, 1, 11))
            + samples.cancelled("", at="12:00:03").replace("JOB 77", "STEP 77.0"),
            "restart",
        ),
        ("", "restart"),
    ],
)
def test_a_log(tmp_path, ending, expected):
    assert action(samples.report_of(tmp_path, samples.started(0) + ending)) == expected


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (raised("FloatingPointError: loss is NaN"), "stop"),
        (raised("RuntimeError: CUDA error: unknown error"), "restart"),
        (KILLED, "restart"),
    ],
)
def test_a_logs_steps_are_too_coarse_to_pin_a_crash_on_the_code(tmp_path, how, expected):
    assert action(launch(tmp_path, 0, (to(100), how), (to(100), how))) == "stop"

    (node,) = read_journal(tmp_path / "0.jsonl")
    node.unobserved = {"event_times": None}
    assert action(analyse_job(*group_jobs([node])).report) == expected


@pytest.mark.parametrize("log", sorted(samples.FOLDER.glob("*.*")), ids=lambda path: path.name)
def test_no_sample_log_costs_a_night_or_a_node(log):
    assert report_of(log).job.verdict.action in ("done", "restart")


def test_a_script_that_exits_by_itself_may_have_said_why(tmp_path):
    verdict = launch(tmp_path, 0, (to(60), {"type": "exit", "exit_code": 1})).job.verdict

    assert (verdict.action, verdict.why[:27]) == ("restart", "First read that rank's last")
