import json

import pytest

from ft_profiling.cli import main


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and returns its exit code, output and errors."""

    def command(*words):
        return main(list(map(str, words))), *capsys.readouterr()

    return command


@pytest.fixture
def listing(run):
    def as_json(*words):
        code, output, errors = run("jobs", *words, "--format=json")
        assert (code, errors) == (0, "")
        return json.loads(output)

    return as_json
