"""What a worker prints as it dies, into a log that all ranks share."""

import sys

import pytest

from tests.cluster import FT_PROFILE

ECC = "  what():  CUDA error: uncorrectable ECC error encountered"
MISMATCH = "  what():  [enforce fail at pair.cc:456] op.preamble.length <= op.nbytes. 216 vs 4"
LOST_PEER = "  what():  [gloo/transport/tcp/pair.cc:534] Connection closed by peer"
SCRIPT = """\
import ctypes, os, pathlib, sys, time, torch
def decode():
    ctypes.string_at(0)
torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
while "Startup on" not in pathlib.Path("/proc/self/fd/2").read_text():
    time.sleep(0.02)
if os.environ.get("TORCHELASTIC_RESTART_COUNT") != "1":
    print(*sys.argv[1:], sep="\\n", file=sys.stderr)
os.abort() if sys.argv[1:] else decode()
"""


@pytest.fixture
def script(cluster):
    (path := cluster.state / "train.py").write_text(SCRIPT)
    return path


@pytest.mark.parametrize(
    ("printed", "category"),
    [
        ([ECC], "hardware"),
        ([ECC, ECC], "hardware"),
        ([ECC, MISMATCH], "crash"),
        ([ECC, "terminate called without an active exception"], "crash"),
        ([LOST_PEER], "crash"),
    ],
)
def test_an_abort_gets_only_words_that_no_other_can_have_said(cluster, script, printed, category):
    cluster.run(script, *printed, workers=1, restarts=0)

    cause = cluster.report().job.end_cause
    assert (cause.category, bool(cause.message)) == (category, category != "crash")


def test_an_abort_does_not_inherit_an_earlier_attempts_words(cluster, script):
    cluster.run(script, ECC, workers=1, restarts=1)

    assert [cycle.cause.category for cycle in cluster.report().cycles[1:]] == ["hardware", "crash"]


def test_gloos_abort_for_a_wrong_size_means_that_the_ranks_differ(cluster, script):
    cluster.run(script, MISMATCH, workers=1, restarts=0)

    assert "call the same collectives" in cluster.report().job.verdict.why


def test_a_crash_has_the_line_that_faulthandler_printed(cluster, script):
    command = sys.executable, "-X", "faulthandler", script
    agent = cluster.spawn(*FT_PROFILE, "exec", "--profile-dir", cluster.profile, "--", *command)
    agent.process.wait()

    cause = cluster.report().job.end_cause
    assert (cause.signal, cause.where) == ("SIGSEGV", "train.py:3 in decode")


@pytest.mark.parametrize(
    ("printed", "quoted"),
    [("training failed: password=hunter2hunter2", True), ("step 7 error 0.25", False)],
)
def test_an_exit_is_given_the_logs_last_line_if_that_is_an_error(cluster, script, printed, quoted):
    script.write_text(SCRIPT.replace("os.abort()", "os._exit(3)"))
    cluster.run(script, printed, workers=1, restarts=0)

    said = "the last error in the log: training failed: password=[redacted]"
    assert cluster.report().job.end_cause.message == (said if quoted else None)
