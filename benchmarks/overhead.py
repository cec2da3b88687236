"""What being profiled costs a job, against stock torchrun."""

import os
import shutil
import statistics
import sys
import time

import psutil

from benchmarks.accuracy import resumed_at
from benchmarks.figures import fresh_cluster, row, spread, start, verdict
from benchmarks.large_job import write_large_job
from tests.cluster import FT_PROFILE, wait_until


def paired_restarts(options, faults, first, second):
    """Two jobs of one worker crash at the same moments on the same core.

    A virtual core's speed wanders by more than we want to measure, and so it wanders for both.
    The job that needs more CPU finishes later by that much, and each takes twice its own time.
    `first` and `second` are keywords for `start`. Gives each job's restart times and exit time.
    """
    with fresh_cluster() as one, fresh_cluster() as other:
        jobs = {}
        for cluster, how in ((one, first), (other, second)):
            program = cluster.trainer("--until=stop", *options)
            jobs[cluster] = start(cluster, ["--monitor-interval=0.005", *program], workers=1, **how)
            os.sched_setaffinity(jobs[cluster].process.pid, {max(os.sched_getaffinity(0))})
        for attempt in range(1, faults + 2):
            for cluster in jobs:
                pid = cluster.wait_for("started", attempt)[-1]["pid"]
                cluster.wait_for("step", 3, pid=pid)
            for cluster in jobs if attempt <= faults else ():
                (cluster.state / "cue").write_text("SIGKILL")
                (cluster.state / "cue").replace(cluster.state / "cue-0")
        return [finish(cluster, agent) for cluster, agent in jobs.items()]


def finish(cluster, agent):
    cluster.release()
    assert agent.wait() == 0
    exit_s = time.time() - cluster.truth("done")[0]["t"]
    return [resumed_at(cluster, fault, 1) - fault["t"] for fault in cluster.truth("fault")], exit_s


def differences(before, after):
    return [late - early for early, late in zip(before, after, strict=True)]


def restarts(title, options, faults):
    print(f"From a crash to the next step: {title}")
    (stock, _), (ours, _) = paired_restarts(
        options, faults, {"profiled": False}, {"profiled": True}
    )
    added = differences(stock, ours)
    row("stock torchrun, on half a core", spread(stock, "ms", 1e3, 1))
    row("added, in each pair", spread(added, "ms", 1e3, 1))
    allowed = max(0.02, 0.01 * statistics.median(stock) / 2)
    verdict("within 1% or 20 ms", statistics.median(added) <= allowed)


def cpu_seconds(process):
    """To the nanosecond, and with the threads that have ended, unlike psutil's figure."""
    return time.clock_gettime(~process.pid << 3 | 2)  # as clock_getcpuclockid() makes it


def while_training(profiled, seconds=10):
    """The agent and its sidecar together. Memory that they share counts once."""
    with fresh_cluster() as cluster:
        program = cluster.trainer("--until=stop", "--annotate", "--step-s=0.2", "--save-every=50")
        agent = psutil.Process(start(cluster, program, profiled, workers=8).process.pid)
        cluster.wait_for("step", count=8, step=10)
        sidecars = [psutil.Process(pid) for pid in cluster.sidecars()]
        before = sum(map(cpu_seconds, [agent, *sidecars]))
        time.sleep(seconds)
        cpu = (sum(map(cpu_seconds, [agent, *sidecars])) - before) / seconds
        return cpu, agent.memory_info().rss + sum(it.memory_full_info().uss for it in sidecars)


def idle():
    print("The agent of 8 workers while they train")
    runs = [(while_training(False), while_training(True)) for _ in range(3)]
    cpu, memory = ([ours[i] - stock[i] for stock, ours in runs] for i in range(2))
    row("stock torchrun's CPU", spread([stock[0] for stock, _ in runs], "% of a core", 100))
    row("added CPU", spread(cpu, "% of a core", 100))
    row("added memory", spread(memory, "MB", 1e-6, 1))
    verdict("under 0.5% and 20 MB", max(cpu) < 0.005 and max(memory) < 20e6)


def growth(profiled, count):
    """Memory, threads, open files and seconds per restart: early, and at the end."""
    failing = "import ft_profiling as f, os; f.step(1); f.step(2); os.write(1, b'@'); os._exit(1)"
    with fresh_cluster() as cluster:
        program = ["--monitor-interval=0.005", "--no-python", sys.executable, "-c", failing]
        agent = start(cluster, program, profiled, workers=1)
        process, marks = psutil.Process(agent.process.pid), []
        for reached in (count // 10, count // 5, count - count // 10, count):
            wait_until(lambda reached=reached: agent.output.count("@") >= reached, patience_s=900)
            cpu = sum(process.cpu_times()[:2])
            marks.append((cpu, process.memory_info().rss, process.num_threads(), process.num_fds()))
    return [
        ((late[0] - early[0]) / (count // 10), *late[1:]) for early, late in (marks[:2], marks[2:])
    ]


def flat(count=1000):
    print(f"The agent after {count // 5} and after {count} restarts, with its CPU time for each")
    grown = {}
    for profiled in (False, True):
        early, late = growth(profiled, count)
        grown[profiled] = late[1] - early[1]
        for name, (cpu, memory, threads, files) in (("early", early), ("late", late)):
            figures = f"{memory / 1e6:.1f} MB, {threads} threads, {files} files, {cpu * 1e3:.1f} ms"
            row(f"{'profiled' if profiled else 'stock'}, {name}", figures)
    more = (grown[True] - grown[False]) / 1e6
    verdict("flat", more < 5 and late[2] <= early[2] + 2, f"grew {more:.1f} MB more than stock")


def folder_calls(neighbours, seconds=10):
    """System calls on the profile folder by group rank 1, from its start to its exit."""
    with fresh_cluster() as cluster:
        write_large_job(cluster.profile, neighbours, 1)
        trace = cluster.root / "trace"
        program = cluster.trainer(
            "--annotate", f"--steps={seconds * 5}", "--step-s=0.2", "--save-every=25"
        )
        flags = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={cluster.port}"]
        run = [*FT_PROFILE, "run", "--profile-dir=profile", *flags]
        first = cluster.spawn(*run, "--node-rank=0", *program)
        strace = ["strace", "-f", "-y", "--seccomp-bpf", "-e", "trace=%file,%desc", "-o", trace]
        assert (cluster.spawn(*strace, *run, "--node-rank=1", *program).wait(), first.wait()) == (
            0,
            0,
        )
        calls = [line for line in trace.read_text().splitlines() if str(cluster.profile) in line]
        return len(calls), sum("getdents" in call for call in calls)


def folder():
    print("What an agent other than group rank 0 asks of the shared folder, in a job of 10 s")
    if not shutil.which("strace"):
        print("  not measured: needs strace\n")
        return
    counts = {neighbours: folder_calls(neighbours) for neighbours in (2, 2048)}
    for neighbours, (calls, listings) in counts.items():
        row(
            f"beside {neighbours} other nodes' journals",
            f"{calls} calls, {listings} of them listings",
        )
    verdict("does not grow", counts[2048][0] < 1.5 * counts[2][0] and not counts[2048][1])


def main():
    restarts("a worker without torch", [], faults=40)
    restarts("a worker with DDP", ["--ddp"], faults=20)
    idle()
    flat()
    folder()


if __name__ == "__main__":
    main()
