"""Neither the command nor whoever started it can tell that `exec` stands between them."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from ft_profiling.system.processes import is_running, is_stopped
from tests.cluster import PATIENCE_S, PROGRAMS, environment, ft_profile, wait_until
from tests.launchers.command.jobs import SUMMARY, exec_words, monitors, processes_in, trainer


def both(cluster, *command, **options):
    options = {"env": environment(), "cwd": cluster.root, "timeout": PATIENCE_S, **options}
    return [
        subprocess.run([*prefix, *command], capture_output=True, **options)
        for prefix in ([], exec_words(cluster))
    ]


@pytest.mark.parametrize(
    ("ending", "code"),
    [("exit 0", 0), ("exit 42", 42), *((f"kill -{number} $$", -number) for number in (2, 9, 13))],
)
def test_input_output_and_ending_are_the_same(cluster, ending, code):
    bare, wrapped = both(cluster, "sh", "-c", f"cat; echo oh >&2; {ending}", input=b"\xff in\n")

    assert wrapped.returncode == bare.returncode == code
    assert wrapped.stdout == bare.stdout == b"\xff in\n"
    assert wrapped.stderr.startswith(b"oh\n\n[ft_profiling] ")
    assert SUMMARY.encode() in wrapped.stderr
    wait_until(lambda: not processes_in(cluster), "our processes to end")


def test_it_inherits_the_same_files_signal_settings_and_variables(cluster):
    def as_under_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    options = {"preexec_fn": as_under_nohup, "env": {"PATH": os.defpath}}
    with open(os.devnull) as extra:
        for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
            bare, wrapped = both(cluster, *command, pass_fds=[extra.fileno()], **options)
            assert wrapped.stdout == bare.stdout != b""
    bare, wrapped = both(cluster, "env", **options)
    added = set(wrapped.stdout.splitlines()) ^ set(bare.stdout.splitlines())
    assert all(line.startswith((b"FT_PROFILING_", b"PYTHONPATH=")) for line in added)


def test_a_pipe_closes_when_the_command_closes_it(cluster):
    command = [*exec_words(cluster), "sh", "-c", "exec >&-; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        assert job.stdout.read() == b""
        assert job.poll() is None


def test_a_command_that_cannot_be_run_exits_as_in_a_shell(cluster):
    (cluster.root / "plain").write_text("exit 5\n")
    words = ["exec", "--profile-dir", cluster.profile, "--"]

    missing = ft_profile(*words, "no-such-command")
    assert missing.returncode == 127
    assert missing.stderr == "ft-profile: no-such-command: command not found\n"
    assert not cluster.profile.exists()
    assert ft_profile(*words, cluster.root / "plain").returncode == 126
    (cluster.root / "plain").chmod(0o755)
    assert ft_profile(*words, cluster.root / "plain").returncode == 5
    assert ft_profile(*words).returncode == 2


def run_with_broken(cluster, part):
    program = (
        f"import sys; from ft_profiling.launchers.command import {part.partition('.')[0]}\n"
        f"{part} = lambda *arguments: 1 / 0\n"
        "from ft_profiling.cli import main; main(sys.argv[1:])"
    )
    words = ["exec", "--profile-dir", cluster.profile, "--"]
    command = trainer(cluster, "--fault=0:3:exit:9")
    job = cluster.spawn(sys.executable, "-c", program, *words, *command, RANK=0)
    job.wait()
    return job


@pytest.mark.parametrize(
    "part", ["task.join_host", "task.Command", "task._start_monitor", "programs.Recorder"]
)
def test_the_command_runs_once_though_a_part_of_exec_fails(cluster, part):
    job = run_with_broken(cluster, part)

    assert (job.wait(), len(cluster.truth("started"))) == (9, 1)
    assert "Traceback" not in job.output
    assert "ZeroDivisionError" in job.warnings[0]


def test_the_command_runs_once_and_is_profiled_though_the_witness_fails(cluster):
    job = run_with_broken(cluster, "signals.Witness")

    assert (job.wait(), len(cluster.truth("started")), job.warnings) == (9, 1, [])
    assert cluster.report().cycles[-1].cause.exit_code == 9


class Observed:
    """tests/programs/observer.py, in a process group of its own."""

    def __init__(self, cluster):
        self.log = cluster.root / "observed"
        self.log.touch()
        observer = [sys.executable, PROGRAMS / "observer.py", self.log]
        self.command = list(map(str, [*exec_words(cluster), *observer]))

    def start(self, cluster):
        options = {"start_new_session": True, "cwd": cluster.root, "env": environment()}
        self.process = subprocess.Popen(self.command, **options)
        wait_until(lambda: monitors(cluster))
        return self.wait_until_ready()

    def wait_until_ready(self):
        wait_until(lambda: "ready" in self.log.read_text())
        return int(self.log.read_text().partition("ready ")[2].split()[0])

    def signals(self, front):
        """SIGWINCH has the highest number, so whatever is passed on at all comes before it."""
        os.kill(front, signal.SIGWINCH)
        wait_until(lambda: "SIGWINCH" in self.log.read_text())
        return [word for word in self.log.read_text().split() if word.startswith("SIG")][:-1]

    def stop(self):
        self.log.with_suffix(".stop").touch()


@pytest.fixture
def observed(cluster):
    made = Observed(cluster)
    yield made
    made.stop()


@pytest.mark.parametrize("to", ["exec", "the group", "every process"])
def test_each_signal_arrives_exactly_once(cluster, observed, to):
    observed.start(cluster)
    front = observed.process.pid
    for number in (signal.SIGUSR1, signal.SIGTERM):
        targets = {"exec": [front], "the group": [-front], "every process": processes_in(cluster)}
        for pid in sorted(targets[to], reverse=True):
            os.kill(pid, number)

    assert sorted(observed.signals(front)) == ["SIGTERM", "SIGUSR1"]
    observed.stop()
    assert observed.process.wait(PATIENCE_S) == 7
    wait_until(lambda: not processes_in(cluster), "our processes to end")


def test_a_sigkill_takes_the_command_too_and_leaves_a_whole_journal(cluster, observed):
    command = observed.start(cluster)

    observed.process.kill()
    observed.process.wait()

    wait_until(lambda: not processes_in(cluster), "all processes to end")
    assert not is_running(command)
    assert cluster.report().cycles[-1].cause.signal == "SIGKILL"


def test_the_command_outlives_the_monitor(cluster, observed):
    observed.start(cluster)
    (monitor,) = monitors(cluster)

    os.kill(monitor, signal.SIGKILL)
    os.kill(observed.process.pid, signal.SIGUSR1)

    assert observed.signals(observed.process.pid) == ["SIGUSR1"]
    observed.stop()
    assert observed.process.wait(PATIENCE_S) == 7


def test_a_terminal_interrupts_suspends_and_resumes_it(cluster, observed):
    primary, secondary = pty.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", "bash", "--norc", "--noediting", "+o", "history", "-i"],
        **dict.fromkeys(("stdin", "stdout", "stderr"), secondary),
        cwd=cluster.root,
        env=environment(),
    )
    try:
        os.write(primary, " ".join(observed.command).encode() + b"\n")
        command = observed.wait_until_ready()
        front = os.tcgetpgrp(primary)
        wait_until(lambda: "ft-witness" in processes_in(cluster).values())
        os.write(primary, b"\x03")
        assert observed.signals(front) == ["SIGINT"]

        os.write(primary, b"\x1a")
        wait_until(lambda: is_stopped(command) and os.tcgetpgrp(primary) == shell.pid, "the prompt")
        observed.stop()
        os.write(primary, b"fg; exit\n")

        assert shell.wait(PATIENCE_S) == 7
        assert observed.log.read_text().startswith("foreground True\n")
    finally:
        shell.kill()
        os.close(primary), os.close(secondary)


@pytest.mark.parametrize("extended", ["$PYTHONPATH:src", "src:$PYTHONPATH"])
def test_extending_an_unset_pythonpath_still_adds_the_working_directory(cluster, extended):
    (cluster.root / "tools").mkdir()
    (cluster.root / "tools/train.py").write_text("import own_model")
    (cluster.root / "own_model.py").write_text("print('found')")
    command = "sh", "-c", f"PYTHONPATH={extended} {sys.executable} tools/train.py"

    bare, wrapped = both(cluster, *command, env={"PATH": os.defpath})
    assert wrapped.stdout == bare.stdout == b"found\n"
