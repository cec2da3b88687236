"""NVIDIA's resiliency extension, where `make test` put it or NVRX_PATH says."""

import os
import sys
from pathlib import Path

PATH = Path(os.environ.get("NVRX_PATH") or Path(sys.prefix, "nvrx"))
PROFILING = "nvidia_resiliency_ext.shared_utils.profiling"
LAUNCHER = "nvidia_resiliency_ext.fault_tolerance.launcher"
