"""torchrun itself, in this process."""

import sys

from torch.distributed import run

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
    return bool(
        run.get_args_parser().parse_args([*words, placeholder]).training_script != placeholder
    )


def torchrun(words: list[str], directory: str | None) -> None:
    state.directory = directory
    install()
    sys.argv = ["torchrun", *words]
    run.main(words)
