"""torchrun itself, in this process."""

import functools
import sys
import time
from typing import Any

from ft_profiling.launchers.torchelastic.install import install
from ft_profiling.system.state import state


def split_off(option: str, words: list[str]) -> tuple[str | None, list[str]]:
    """Our option's value, and the other words. What follows the script is the script's."""
    index = next((i for i, word in enumerate(words) if word.partition("=")[0] == option), None)
    if index is None or (index and _names_a_script(words[:index])):
        return None, words
    _, joined, value = words[index].partition("=")
    if joined:
        return value, words[:index] + words[index + 1 :]
    return "".join(words[index + 1 : index + 2]), words[:index] + words[index + 2 :]


def _names_a_script(words: list[str]) -> bool:
    placeholder = "\0"
    parsed = _import_torchrun().get_args_parser().parse_args([*words, placeholder])
    return bool(parsed.training_script != placeholder)


@functools.cache
def _import_torchrun() -> Any:
    began = time.monotonic()
    from torch.distributed import run

    state.import_torch_s = round(time.monotonic() - began, 6)
    return run


def torchrun(words: list[str], directory: str | None) -> None:
    state.directory, run = directory, _import_torchrun()
    install()
    sys.argv = ["torchrun", *words]
    run.main(words)
