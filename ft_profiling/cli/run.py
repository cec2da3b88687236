"""`ft-profile run [--profile-dir DIR] TORCHRUN_ARGS...`"""

import sys

_OPTION = "--profile-dir"


def run(words: list[str]) -> int:
    """Becomes torchrun in this very process, so that its signals and exit code are torchrun's."""
    from ft_profiling.launchers.torchelastic.torchrun import split_off, torchrun

    directory, rest = split_off(_OPTION, words)
    if directory == "":
        print(f"ft-profile: {_OPTION} needs a folder", file=sys.stderr)
        return 2
    if rest in (["-h"], ["--help"]):
        print(f"ft-profile run [{_OPTION} DIR] takes all of torchrun's arguments:\n")
    torchrun(rest, directory)
    return 0
