"""What a collector, working or not, costs a job's restarts and its exit."""

from benchmarks.figures import row, spread
from benchmarks.overhead import differences, paired_restarts
from tests.exporters.collectors import Sink, broken_collector
from tests.exporters.receivers import url_of

FAULTS = 30


def measure(title, url, setting="OTEL_EXPORTER_OTLP_ENDPOINT"):
    without = {"profiled": True}
    sending = {"profiled": True, setting: url}
    (before, exit_s), (after, later_s) = paired_restarts(["--annotate"], FAULTS, without, sending)
    added = spread(differences(before, after), "ms", 1e3, 0)
    row(title, f"{added}; exit {later_s - exit_s:+.1f} s")


def main():
    print("What a collector adds to a restart, and to the agent's exit")
    with Sink() as sink:
        measure("one that works", sink.url)
    for how in ("refuses", "500", "silent"):
        with broken_collector(how) as url:
            measure(f"a broken one: {how}", url)
    with broken_collector("silent") as url:
        measure("a silent receiver of messages", url_of(url), "FT_PROFILING_NOTIFY")


if __name__ == "__main__":
    main()
