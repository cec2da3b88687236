"""Real logs of a two-worker job, and lines in their manner."""

from pathlib import Path

import ft_profiling

FOLDER = Path(__file__).parent / "samples"
DEFAULT = FOLDER / "torchrun-default.log"
EXHAUSTED = FOLDER / "torchrun-info-exhausted.log"
TWO_NODES = FOLDER / "torchrun-two-nodes-0.log", FOLDER / "torchrun-two-nodes-1.log"
NVRX = FOLDER / "ft-launcher.log"


def saved(folder, content, name="job.log"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def report_of(folder, *contents):
    paths = [saved(folder, content, f"{number}.log") for number, content in enumerate(contents)]
    return ft_profiling.load(*paths)


def prefixed(prefix, text):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def said(second, message, pid=7, day="0310 12:00"):
    where = "torch/distributed/elastic/multiprocessing/api.py:1"
    return f"W{day}:{second:09.6f} {pid} {where}] {message}\n"


def started(second, **where):
    return said(second, "Setting OMP_NUM_THREADS environment variable", **where)


def signalled(second, worker, **where):
    return said(second, f"Sending process {worker} closing signal SIGTERM", **where)


def failed(second, exit_code, local_rank=1, worker=11, **where):
    named = f"failed (exitcode: {exit_code}) local_rank: {local_rank} (pid: {worker})"
    return said(second, f"{named} of binary: python", **where)


def traceback(message, prefix="", file="train.py"):
    frames = f'Traceback (most recent call last):\n  File "{file}", line 3, in main\n    step()\n'
    return prefixed(prefix, f"{frames}{message}\n")


def uncaught(message, rank=None, file="train.py"):
    prefix = "" if rank is None else f"[rank{rank}]: "
    return traceback(message, prefix, file).replace("in main", "in <module>")


def table(*deaths, host="n1", at="12:00:02"):
    """Each death is a rank, a local rank, an exit code and a pid."""
    entries = (
        f"[0]:\n  time      : 2025-03-10_{at}\n  host      : {host}\n"
        f"  rank      : {rank} (local_rank: {local_rank})\n  exitcode  : {code} (pid: {pid})\n"
        for rank, local_rank, code, pid in deaths
    )
    return "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n" + "".join(
        entries
    )


def timed_out(rank):
    return (
        f"[rank{rank}]:[E310 12:30:00.1 ProcessGroupNCCL.cpp:6] [Rank {rank}] Watchdog caught "
        "collective operation timeout: WorkNCCL(SeqNum=40) ran for 1800000 milliseconds before "
        "timing out.\n"
    )


def cancelled(why, job=77, at="12:01:00"):
    return f"slurmstepd: error: *** JOB {job} ON n1 CANCELLED AT 2025-03-10T{at}{why} ***\n"


def observed(cycle):
    return {name: spent for name, spent in cycle.phases_s.items() if spent is not None}


def causes(report, *fields):
    found = [cycle.cause for cycle in report.cycles if cycle.cause]
    return [tuple(getattr(cause, field) for field in fields) for cause in found]


def warns(report, words):
    return any(words in warning for warning in report.warnings)


def counted(after, last, since_s):
    """A script's own lines for steps of 2 s, from so long after noon. It saves every 100."""
    lines = []
    for step in range(after + 10, last + 1, 10):
        minute, second = divmod(since_s + 2 * (step - after), 60)
        start = f"2025-03-10 12:{minute:02}:{second:02} INFO"
        lines.append(f"{start} step {step}/500 loss 2.31\n")
        lines += [f"{start} Saved checkpoint step_{step}.pt\n"] * (step % 100 == 0)
    return "".join(lines)
