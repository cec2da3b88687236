"""`make bench`: every benchmark in turn, or those named. docs/benchmarks.md has the methods."""

import platform
import subprocess
import sys
from importlib.metadata import version

ALL = "training_loop split_cost calls overhead coverage reading accuracy blame hangs advice"
ALL += " exporters captures frameworks false_alarms stragglers page big_log launching"
ALL += " recoveries following many_jobs suspect_hosts starts log_and_journal"

print(f"Python {platform.python_version()}, torch {version('torch')}, {platform.machine()}\n")
failed = [
    name
    for name in sys.argv[1:] or ALL.split()
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode
]
sys.exit(f"Did not run to their end: {', '.join(failed)}" if failed else 0)
