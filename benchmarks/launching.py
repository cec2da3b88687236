"""What `ft-profile exec` costs, and how a report's time grows with a chain of launches."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import ft_profiling
from benchmarks.figures import fresh_cluster, row, spread, timed, verdict
from benchmarks.overhead import cpu_seconds
from tests.analysis.launches import write_chain
from tests.cluster import environment
from tests.launchers.command.jobs import exec_words, tasks, trainer

# It lasts long enough for the monitor to have started, as any training does.
STAMPS = (
    "import time; print(time.time()); import ft_profiling; "
    "[(time.sleep(0.1), ft_profiling.step(n)) for n in range(10)]; print(time.time())"
)


def start_and_exit(prefix):
    began = time.time()
    command = [*prefix, sys.executable, "-c", STAMPS]
    done = subprocess.run(command, capture_output=True, env=environment(), check=True)
    first, last = map(float, done.stdout.split())
    return first - began, time.time() - last


def launch(pairs=15):
    print("Added to a launch, against the bare command")
    with fresh_cluster() as cluster:
        runs = [(start_and_exit([]), start_and_exit(exec_words(cluster))) for _ in range(pairs)]
    start, end = ([ours[i] - bare[i] for bare, ours in runs] for i in range(2))
    both = [a + b for a, b in zip(start, end, strict=True)]
    row("before the script's first line", spread(start, "ms", 1000, 0))
    row("after its last, with the summary", spread(end, "ms", 1000, 0))
    verdict("under 150 ms together", statistics.median(both) < 0.15, spread(both, "ms", 1000, 0))


def while_training(count, seconds=10):
    """Our processes' CPU and their share of memory (PSS), and whether any has loaded torch."""
    with fresh_cluster() as cluster:
        command = trainer(cluster, "--until=stop", "--step-s=0.2", "--save-every=50")
        jobs = tasks(cluster, *command, ranks=range(count), world_size=count)
        cluster.wait_for("step", count=count, step=10)
        ours = [psutil.Process(job.process.pid) for job in jobs]
        ours += [it for task in ours for it in task.children() if it.name().startswith("ft-")]
        before = sum(map(cpu_seconds, ours))
        time.sleep(seconds)
        cpu = (sum(map(cpu_seconds, ours)) - before) / seconds
        memory = sum(it.memory_full_info().pss for it in ours)
        torch = any("/torch/" in area.path for it in ours for area in it.memory_maps())
        cluster.release()
        for job in jobs:
            job.wait()
    return cpu, memory, torch


def idle():
    print("The tasks, their witnesses and the host's monitor, while workers train")
    runs = {count: while_training(count) for count in (1, 8)}
    for count, (cpu, memory, _) in runs.items():
        row(f"{count} task(s)", f"{100 * cpu:.2f}% of a core, {memory / count / 1e6:.1f} MB a task")
    holds = all(
        cpu < 0.005 and memory / count < 30e6 and not torch
        for count, (cpu, memory, torch) in runs.items()
    )
    verdict("under 0.5% a host and 30 MB a task, and no torch", holds)


def chains():
    print("The report of a chain of launches")
    took = {}
    for length in (2, 1000, 4000):
        with tempfile.TemporaryDirectory() as folder:
            write_chain(Path(folder), length)
            report, took[length] = timed(ft_profiling.load, folder)
            assert report.job.restarts == length - 1
    for length in (1000, 4000):
        row(f"{length:,} launches", f"{took[length]:.2f} s")
    verdict("four times as many take under six times as long", took[4000] < 6 * took[1000])


if __name__ == "__main__":
    compileall.compile_dir(Path(ft_profiling.__file__).parent, quiet=1)  # as pip does
    launch()
    idle()
    chains()
