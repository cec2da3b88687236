"""Who is named in real NCCL hangs, by us, by torch's analyser and by NVRx's.

    python -m benchmarks.dumps PATH [NAME=RANK,RANK...]...

PATH has a folder of dumps for each hang, and NAME=... gives the ranks that broke in one of them.
The other two analysers unpickle freely, so give this only dumps that you trust.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks import nvrx
from benchmarks.figures import row, verdict
from ft_profiling import load
from ft_profiling.sources.dumps.files import find_dumps


def missing_ranks(pattern, module, *arguments, **env):
    """Return the ranks that an analyser calls missing, or None if it does not run."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | env)
    listed = " ".join(re.findall(pattern, done.stdout + done.stderr, re.MULTILINE))
    return None if done.returncode else sorted(set(map(int, re.findall(r"\d+", listed))))


def named_by_each(folder):
    prefix = re.sub(r"\d+$", "", find_dumps(folder)[0].name)
    cause = load(folder).cycles[-1].cause
    return {
        "ours": cause.ranks if cause else [],
        "torch's": missing_ranks(
            r"^missing ranks: (.*)",
            "torch.distributed.flight_recorder.fr_trace",
            *(folder, "--prefix", prefix),
        ),
        "NVRx's": missing_ranks(
            r"^.* \| .* \| ([\d,]+) *$",
            "nvidia_resiliency_ext.attribution.trace_analyzer.fr_attribution",
            *("--fr-path", folder, "--pattern", f"{prefix}*"),
            PYTHONPATH=str(nvrx.PATH),
        ),
    }


def main(path, *answers):
    known = dict(answer.split("=") for answer in answers)
    right = []
    for folder in sorted(it for it in Path(path).iterdir() if it.is_dir()):
        print(f"{folder.name}; broken: {known.get(folder.name, 'not given')}")
        named = named_by_each(folder)
        for analyser, ranks in named.items():
            row(analyser, "did not run" if ranks is None else ranks)
        if folder.name in known:
            right.append(named["ours"] == sorted(map(int, known[folder.name].split(","))))
    if right:
        verdict("all the broken ranks and no others", all(right), f"{sum(right)} of {len(right)}")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
