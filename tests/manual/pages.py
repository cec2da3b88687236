"""The manual's pages, and the commands that they show.

A `console` block is run from the repository's root, and must show what its commands print. Output
that takes a live job stands in a `text` block.
"""

import contextlib
import io
import os
import re
import shlex
import time
from pathlib import Path
from unittest import mock

from ft_profiling.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "integrations/README.md"]
CONSOLE = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.MULTILINE | re.DOTALL)


def refreshed(text):
    """The page, with what its commands print today."""
    return CONSOLE.sub(lambda block: _session(re.findall(r"^\$ (.*)", block[0], re.M)), text)


def _session(commands):
    shown, code = [], None
    for command in commands:
        code, output = (0, f"{code}\n") if command == "echo $?" else run(command)
        shown.append(f"$ {command}\n{output}")
    return "".join(shown)


def run(command):
    program, *words = shlex.split(command)
    assert program == "ft-profile", command
    with _at_the_root_in_utc(), contextlib.redirect_stdout(io.StringIO()) as output:
        code = main(words)
    assert code != 2, f"{command} was refused"
    return code, output.getvalue()


@contextlib.contextmanager
def _at_the_root_in_utc():
    before = Path.cwd()
    try:
        with mock.patch.dict(os.environ, TZ="UTC"):
            time.tzset()
            os.chdir(ROOT)
            yield
    finally:
        os.chdir(before)
        time.tzset()
