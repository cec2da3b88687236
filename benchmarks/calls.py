"""What our calls cost, beside the peers'. Each figure comes from a process of its own."""

import itertools
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks import nvrx
from benchmarks.figures import row, spread, verdict
from tests.cluster import environment

ROUNDS, EVENTS = 5, 12_000


def ours(cycles=True):
    from ft_profiling import FaultToleranceProfiler, ProfilingEvent

    profiler = FaultToleranceProfiler(".")
    # Whole restarts are also analysed and logged, which none of the peers does.
    events = itertools.cycle(ProfilingEvent if cycles else [ProfilingEvent.FAILURE_DETECTED])
    record = profiler.record_event
    return lambda: record(next(events), "n07", 3), lambda: profiler.close("succeeded")


def ours_without_cycles():
    return ours(cycles=False)


def nvrx_event():
    profiling = __import__(nvrx.PROFILING, fromlist=["*"])
    logging.basicConfig(filename="nvrx.log", level=logging.INFO)
    events = itertools.cycle(profiling.ProfilingEvent)
    return lambda: profiling.record_profiling_event(next(events), "n07", 3), logging.shutdown


def otel_span():
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider()
    exporter = export.ConsoleSpanExporter(out=open("spans.json", "w"))  # noqa: SIM115
    provider.add_span_processor(export.BatchSpanProcessor(exporter, max_queue_size=EVENTS))
    tracer, attributes = provider.get_tracer("benchmark"), {"node": "n07", "rank": 3}
    return lambda: tracer.start_span("event", attributes=attributes).end(), provider.shutdown


def torch_event():
    from torch.distributed.elastic import events

    events.handlers._log_handlers["file"] = logging.FileHandler("events.log")
    metadata = {"node": "n07", "rank": 3}

    def record():
        events.record(events.Event("event", events.EventSource.AGENT, metadata=metadata), "file")

    return record, logging.shutdown


def as_a_worker():
    os.environ.update(FT_PROFILING_WORKER_FOLDER=os.getcwd(), RANK="0")
    from ft_profiling.worker.attachment import enlist

    assert enlist()


def step():
    as_a_worker()
    import ft_profiling

    return lambda: ft_profiling.step(1000), int


def step_hook():
    as_a_worker()
    import torch

    from ft_profiling.worker.optimizers import count_steps

    count_steps(torch)
    module = sys.modules["torch.optim.optimizer"]
    [hook] = module._global_optimizer_post_hooks.values()
    optimizer = torch.optim.SGD([torch.zeros(1)])
    return lambda: hook(optimizer, (), None), int


def measure(name):
    """Prints the caller's CPU time for each call, and all threads' until all is written."""
    call, finish = globals()[name]()
    call()
    own, everyones = time.thread_time(), time.process_time()
    for _ in range(EVENTS):
        call()
    own = time.thread_time() - own
    finish()
    print(own / EVENTS, (time.process_time() - everyones) / EVENTS)


def python(*words):
    env = environment(PYTHONPATH=os.pathsep.join([os.getcwd(), str(nvrx.PATH)]))
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([sys.executable, *words], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return [float(word) for word in done.stdout.split()]


def import_time(module):
    clocked = f"t = time.perf_counter(); import {module}; t = time.perf_counter() - t"
    return python("-c", f"import sys, time; {clocked}; print(t, int('torch' in sys.modules))")


def compare(title, figures, own, peers, fraction):
    print(title)
    for name in (*own, *peers):
        row(name, spread(figures[name], "µs", 1e6))
    fastest = min(statistics.median(figures[name]) for name in peers)
    ratios = {name: fastest / statistics.median(figures[name]) for name in own}
    said = ", ".join(f"{name}: 1/{ratio:.1f}" for name, ratio in ratios.items())
    verdict(f"1/{fraction} of the fastest", min(ratios.values()) >= fraction, said)


def main():
    peers = ("nvrx_event", "otel_span", "torch_event")
    caller, in_all = {}, {}
    for _ in range(ROUNDS):
        for name in ("ours", "ours_without_cycles", *peers, "step", "step_hook"):
            own, everyones = python("-m", "benchmarks.calls", name)
            caller.setdefault(name, []).append(own)
            in_all.setdefault(name, []).append(everyones)
    compare("An event, to its caller", caller, ["ours"], peers, 15)
    print("An event, all CPU until it is in a file")
    for name in ("ours_without_cycles", "ours", *peers):
        row(name, spread(in_all[name], "µs", 1e6))
    compare("A step", caller, ["step", "step_hook"], ["otel_span"], 15)
    imports = {
        name: [import_time(name) for _ in range(10)] for name in ("ft_profiling", nvrx.PROFILING)
    }
    seconds = {name: [taken for taken, _ in runs] for name, runs in imports.items()}
    compare("An import", seconds, ["ft_profiling"], [nvrx.PROFILING], 3)
    verdict("ours imports no torch", not imports["ft_profiling"][0][1])


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
