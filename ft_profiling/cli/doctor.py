"""`ft-profile doctor`"""

import argparse
import os
import platform
from itertools import chain

from ft_profiling.doctor.environment import (
    check_flight_recorder,
    check_own_settings,
    check_restarts,
)
from ft_profiling.doctor.folders import check_folder, check_shared_memory
from ft_profiling.doctor.software import check_capture_tools, check_torch, torch_version
from ft_profiling.doctor.telemetry import check_exporters
from ft_profiling.render.words import counted, plain
from ft_profiling.settings import read_settings
from ft_profiling.version import __version__


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it where, and with the environment in which, the job will run."


def main(arguments: argparse.Namespace) -> int:
    settings = read_settings()
    sections = {
        "torch": check_torch(),
        "Folders": chain(check_folder(settings.directory), check_shared_memory()),
        "Settings": check_own_settings(settings),
        "Exporters": check_exporters(settings.export, os.environ),
        "Capture tools": check_capture_tools(os.environ),
        "Restarts": check_restarts(os.environ),
        "Hangs": check_flight_recorder(os.environ, torch_version()),
    }
    print(f"ft-profile {__version__} on Python {platform.python_version()}")
    problems = 0
    for heading, findings in sections.items():
        print(f"\n{heading}", flush=True)
        for level, text, remedy in findings:
            problems += level == "problem"
            print(f"  {level:<9}{plain(text)}")
            if remedy:
                print(f"{'':11}Remedy: {plain(remedy)}")
    print(f"\n{counted(problems, 'problem')} found.")
    return 0
