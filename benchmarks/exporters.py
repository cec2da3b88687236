"""What a collector, working or not, costs a job's restarts and its exit."""

import time

from benchmarks.accuracy import resumed_at
from benchmarks.figures import fresh_cluster, row, spread
from tests.cluster import TORCHRUN
from tests.exporters.collectors import Sink, broken_collector

FAULTS = 20


def measure(title, url):
    with fresh_cluster() as cluster:
        # The static back end, as c10d sleeps at random.
        flags = ["--master-addr=127.0.0.1", f"--master-port={cluster.port}"]
        flags += [f"--max-restarts={FAULTS}", "--monitor-interval=0.005"]
        sending = {"OTEL_EXPORTER_OTLP_ENDPOINT": url} if url else {}
        program = cluster.trainer("--until=stop", "--annotate")
        agent = cluster.spawn(
            *TORCHRUN, *flags, *program, FT_PROFILING_DIR=cluster.profile, **sending
        )
        cluster.fail_in_turn(agent, 1, ["SIGKILL"] * FAULTS)
        exit_s = time.time() - cluster.truth("done")[0]["t"]
        restarts = [resumed_at(cluster, fault, 1) - fault["t"] for fault in cluster.truth("fault")]
    row(title, f"{spread(restarts, 'ms', 1e3, 0)}; exit {exit_s:.1f} s")


def main():
    print("From a crash to the next step, and from the last step to the agent's exit")
    measure("no collector", None)
    with Sink() as sink:
        measure("one that works", sink.url)
    for how in ("refuses", "500", "silent"):
        with broken_collector(how) as url:
            measure(f"a broken one: {how}", url)


if __name__ == "__main__":
    main()
