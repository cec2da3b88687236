"""The kernel log, NVML and the memory of a container that was killed whole."""

import json
import shutil
import subprocess
import time
from datetime import datetime, timezone

import pytest

from ft_profiling import load
from ft_profiling.render import text
from ft_profiling.system import kernel_log, nvml
from tests.blame.journals import PEER_LOST
from tests.replay import EPOCH, Node

OFF_THE_BUS = "NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', GPU has fallen off the bus."
BAD_ADDRESS = "NVRM: Xid (PCI:0000:3b:00): 31, pid=77, name=python, MMU Fault"
OOM_KILL = "Memory cgroup out of memory: Killed process 4242 (python) total-vm:9kB"
FORMS = {
    "dmesg -T": lambda at, host: time.strftime("[%a %b %d %H:%M:%S %Y]", time.localtime(at)),
    "dmesg -x --time-format iso": lambda at, host: (
        "kern  :warn  : "
        + datetime.fromtimestamp(at, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S,000001+00:00")
    ),
    "journalctl -k -o short-iso": lambda at, host: (
        f"{datetime.fromtimestamp(at, timezone.utc):%Y-%m-%dT%H:%M:%S%z} {host} kernel:"
    ),
    "dmesg -T --color=always": lambda at, host: f"\x1b[32m{FORMS['dmesg -T'](at, host)}\x1b[0m",
    "dmesg": lambda at, host: "[  812.000001]",
}


def report_with(folder, failure, *lines, host="b", form="dmesg -T", at=9):
    a, b = (Node(folder / "profile", name).start(0, 1, 2, round=0) for name in "ab")
    a.fail(11, 12, failed_rank=0, message=PEER_LOST).close(12, "failed")
    b.fail(11, 12, **failure).close(12, "failed")
    log = folder / f"dmesg-{host}.txt"
    stamp = FORMS[form](EPOCH + at, host)
    log.write_text("".join(f"{stamp} {line}\n" for line in ("audit: type=1400", *lines)))
    return load(folder / "profile", log)


ABORTED = {"failed_rank": 1, "failed_at": 10, "signal": "SIGABRT"}


@pytest.mark.parametrize("form", FORMS)
def test_a_gpus_xid_makes_an_abort_a_hardware_error(tmp_path, form):
    report = report_with(tmp_path, ABORTED, OFF_THE_BUS, form=form)

    cause = report.cycles[-1].cause
    assert (cause.node, cause.category, cause.certain) == ("b", "hardware", form != "dmesg")
    assert f"Kernel log: on b: {OFF_THE_BUS[:40]}" in text.render(report)


def test_a_programs_xid_and_an_old_one_prove_nothing(tmp_path):
    own = report_with(tmp_path / "own", ABORTED, BAD_ADDRESS).cycles[-1].cause
    old = report_with(tmp_path / "old", ABORTED, OFF_THE_BUS, at=-3600).cycles[-1].cause

    assert (own.category, old.category) == ("crash", "crash")
    assert "usually the program's fault" in own.evidence[-1].text
    assert "kernel_log" not in [item.source for item in old.evidence]


@pytest.mark.parametrize(
    "later", [BAD_ADDRESS.replace("77", "{}"), OOM_KILL.replace("4242", "{}"), OFF_THE_BUS]
)
def test_no_flood_of_later_lines_pushes_a_fault_out(tmp_path, later):
    report_with(tmp_path, ABORTED, OFF_THE_BUS)
    with (tmp_path / "dmesg-b.txt").open("a") as log:
        for n in range(6000):
            print(FORMS["dmesg -T"](EPOCH + 600 + n, "b"), later.format(n + 1), file=log)

    assert load(tmp_path / "profile", log.name).cycles[-1].cause.category == "hardware"


@pytest.mark.parametrize(
    ("failure", "category"),
    [
        ({"signal": "SIGSEGV"}, "crash"),
        ({"message": "RuntimeError: CUDA error: unspecified launch failure"}, "hardware"),
    ],
)
def test_another_processs_xid_is_ours_only_if_we_use_a_gpu(tmp_path, failure, category):
    xid = "NVRM: Xid (PCI:0000:3b:00): 48, pid=999, name=other, An uncorrectable double bit error"
    report = report_with(tmp_path, {"failed_rank": 1, "failed_at": 10, **failure}, xid)

    cause = report.cycles[-1].cause
    assert (cause.category, cause.evidence[-1].source) == (category, "kernel_log")
    assert any(advice.id == "bad_node" for advice in report.advice) == (category == "hardware")


@pytest.mark.parametrize(
    ("said", "category"),
    [
        ("109, pid=7, name=python, Ch 00000008, errorString CTX SWITCH TIMEOUT", "hardware"),
        (
            "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
            "hardware",
        ),
        ("154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", None),
    ],
)
def test_xids_that_need_a_reset(said, category):
    assert kernel_log.event_in(f"NVRM: Xid (PCI:0000:3b:00): {said}", None).category == category


def test_a_fault_names_the_node_that_no_error_does_and_puts_another_in_doubt(tmp_path):
    unexplained = report_with(tmp_path / "1", {}, "mlx5_core 0000:0c:00.0 ib0: Link down")
    elsewhere = report_with(tmp_path / "2", ABORTED, OFF_THE_BUS, host="a").cycles[-1].cause

    cause = unexplained.cycles[-1].cause
    assert (cause.node, cause.rank, cause.category, cause.certain) == ("b", None, "network", False)
    assert (elsewhere.node, elsewhere.category, elsewhere.certain) == ("b", "crash", False)


def test_a_log_of_no_known_node_blames_none(tmp_path):
    report = report_with(tmp_path, ABORTED, OFF_THE_BUS, host="saved")

    assert report.cycles[-1].cause.category == "crash"
    assert any("Put the node's name in the file's" in it for it in report.warnings)


@pytest.mark.parametrize(("lines", "category"), [([OOM_KILL], "out_of_memory"), ([], "crash")])
def test_a_loaders_sigkill_takes_the_oom_killers_word(tmp_path, lines, category):
    message = "RuntimeError: DataLoader worker (pid 4242) is killed by signal: Killed."
    report = report_with(tmp_path, {"failed_rank": 1, "message": message}, *lines)

    assert report.cycles[-1].cause.category == category


def test_a_kernel_log_alone(tmp_path):
    (tmp_path / "dmesg").write_text(f"[ 1.000001] {OFF_THE_BUS}\n[ 2.000001] {BAD_ADDRESS}\n")

    cause = load(tmp_path / "dmesg").cycles[-1].cause
    assert (cause.category, cause.message) == ("hardware", OFF_THE_BUS)


def test_a_jobs_log_with_dates_on_its_lines_is_no_kernel_log(tmp_path):
    lines = ["Collecting nvidia-nccl-cu12", *(f"step {step} loss 2.1" for step in range(9))]
    (tmp_path / "pod").write_text("".join(f"2027-01-15T08:00:00.1Z {it}\n" for it in lines))

    assert load(tmp_path / "pod").job.id.startswith("log-")


def test_the_kernels_own_records_are_read_back_to_the_attempts_start(tmp_path):
    now = time.monotonic()
    records = [(now - 50, OOM_KILL), (now - 1, OFF_THE_BUS), (now - 1, "usb 1-1: new device")]
    lines = (f"4,{n},{at * 1e6:.0f},-;{it}\n SUBSYSTEM=pci\n" for n, (at, it) in enumerate(records))
    (tmp_path / "kmsg").write_text("".join(lines))

    assert [it.text for it in kernel_log.recent_events(30, tmp_path / "kmsg")] == [OFF_THE_BUS]
    assert kernel_log.recent_events(30, tmp_path / "not allowed") == []


@pytest.mark.parametrize(
    ("memory", "kind"),
    [([99, 100, True], "signal"), ([99, 100, False], "node_lost"), ([40, 100, True], "node_lost")],
)
def test_a_container_that_falls_silent_at_its_limit_was_killed_for_memory(tmp_path, memory, kind):
    a, b = (Node(tmp_path, name).start(0, 1, 2, round=0) for name in "ab")
    b.steps([1, 2], 5, 1).vanish()
    a.fail(10, 11, failed_rank=0, message=PEER_LOST).close(12, "failed")
    [pulse] = tmp_path.glob("b-*.pulse")
    pulse.write_text(json.dumps(json.loads(pulse.read_text().split("\n")[0]) | {"memory": memory}))

    cause = load(tmp_path).cycles[-1].cause
    assert (cause.type, cause.node) == (kind, "b")
    assert (cause.category == "out_of_memory") == (kind == "signal") != cause.certain


NVML = """
#include <stdlib.h>
#include <unistd.h>
int nvmlInit_v2(void) {
    if (getenv("NVML_HANGS")) pause();
    return unlink("nvml-fails-once") == 0 ? 999 : 0;
}
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) {
    *device = index;
    return index == 1 ? 15 : 0;
}
int nvmlDeviceGetTotalEccErrors(long device, int kind, int counter, unsigned long long *errors) {
    *errors = device;
    return 0;
}
"""


@pytest.fixture
def driver(tmp_path):
    """The folder of a stand-in for NVML, whose GPU 1 is lost."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    command = ["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", "-xc", "-"]
    subprocess.run(command, input=NVML, text=True, check=True)
    return tmp_path


def test_nvml_is_asked_with_a_deadline(driver, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    assert nvml.ask(60) == [
        ("GPU 1 has fallen off the bus", True),
        ("GPU 2 has had 2 uncorrected ECC error(s) since its driver loaded", False),
    ]
    monkeypatch.setenv("NVML_HANGS", "1")
    assert nvml.ask(0.2) == [("the driver did not answer within 0.2 s", False)]


def test_nvml_is_asked_again_after_an_error(cluster, driver):
    (cluster.root / "nvml-fails-once").touch()
    program = cluster.trainer("--annotate", "--until=stop", "--fault=0:3:SIGABRT")
    agent = cluster.start(*program, workers=1, LD_LIBRARY_PATH=driver)
    agent.wait_for_output("NVML could not be asked")
    cluster.wait_for("step", step=4)

    cluster.cue(0, "SIGABRT")

    cluster.wait_for_report(lambda it: "hardware" in it.job.failures_by_category)


def test_a_real_agent_asks_nvml_after_a_failure(cluster, driver):
    program = cluster.trainer("--annotate", "--until=stop", "--fault=0:3:SIGABRT")
    cluster.start(*program, workers=1, LD_LIBRARY_PATH=driver)

    report = cluster.wait_for_report(lambda it: "hardware" in it.job.failures_by_category)
    assert report.cycles[1].cause.evidence[1].text.endswith("GPU 1 has fallen off the bus")
