"""`ft-profile doctor`"""

import argparse
import os
import platform
from itertools import chain

from ft_profiling.doctor.device import check_device
from ft_profiling.doctor.environment import (
    check_flight_recorder,
    check_own_settings,
    check_restarts,
)
from ft_profiling.doctor.folders import check_folder, check_shared_memory
from ft_profiling.doctor.software import check_capture_tools, check_torch, torch_version
from ft_profiling.doctor.stacks import check_py_spy
from ft_profiling.doctor.telemetry import check_exporters
from ft_profiling.model.quantities import counted
from ft_profiling.render.words import plain
from ft_profiling.settings import read_settings
from ft_profiling.version import __version__


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it where, and with the environment in which, the job will run."
    parser.add_argument(
        "--device", action="store_true", help="also try device timing on a GPU, in three small jobs"
    )


def main(arguments: argparse.Namespace) -> int:
    settings = read_settings()
    sections = {
        "torch": check_torch(),
        "Folders": chain(check_folder(settings.directory), check_shared_memory()),
        "Settings": check_own_settings(settings),
        "Exporters": check_exporters(settings.export, os.environ),
        "Capture tools": check_capture_tools(os.environ),
        "Restarts": check_restarts(os.environ),
        "Hangs": chain(check_flight_recorder(os.environ, torch_version()), check_py_spy()),
    }
    if arguments.device:
        sections["Device timing"] = check_device(os.environ)
    print(f"ft-profile {__version__} on Python {platform.python_version()}")
    problems = 0
    for heading, findings in sections.items():
        print(f"\n{heading}", flush=True)
        for level, text, remedy in findings:
            problems += level == "problem"
            print(f"  {level:<9}{plain(text)}", flush=True)
            if remedy:
                print(f"{'':11}Remedy: {plain(remedy)}")
    print(f"\n{counted(problems, 'problem')} found.")
    return 0
