"""The manual is true: its commands run, its outputs are exact, and it lacks no public name."""

import dataclasses
import importlib
import inspect
import os
import re
import shlex
import sys
from pathlib import Path
from typing import get_args

import pytest

import ft_profiling
from ft_profiling.analysis.advice import _RULES
from ft_profiling.cli.commands import _COMMANDS, dispatch
from ft_profiling.journal import records
from ft_profiling.launchers.torchelastic.torchrun import split_off
from ft_profiling.model import report, vocabulary
from tests.cluster import free_port, ft_profile
from tests.manual.pages import CONSOLE, PAGES, ROOT, refreshed, run
from tests.test_promises import FLAGS

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
README = PAGES[0].read_text()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(text):
    return BLOCK.sub("", text)


def spans(text):
    return re.findall(r"`([^`\n]+)`", prose(text))


def typed(text):
    """What a page tells its reader to type."""
    yield from spans(text)
    for language, body in BLOCK.findall(text):
        lines = body.replace("\\\n", "").splitlines()
        yield from (line for line in lines if language == "sh" or line.startswith("$ "))


def our_commands(text):
    """Each as the words after `ft-profile`. One in a sentence may be only a command's name."""
    for line in typed(text):
        if found := re.search(r"(?<!\S)ft-profile ([a-z][^|]*)", line):
            yield shlex.split(found[1], comments=True)


@each_page
def test_the_outputs_are_what_the_commands_print(page):
    shown = page.read_text()

    assert shown == refreshed(shown), "refresh them with `python -m tests.manual`"


@each_page
def test_the_commands_parse(page, monkeypatch):
    for name, *words in our_commands(page.read_text()):
        assert name in _COMMANDS
        if name == "run" and words:
            parser = importlib.import_module("torch.distributed.run").get_args_parser()
            parser.parse_args(split_off("--profile-dir", words)[1])
        elif words:
            monkeypatch.setattr(f"ft_profiling.cli.{name}.main", lambda arguments: 0)
            assert dispatch([name, *words]) == 0, words
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.M)[1].split()
    assert set(re.findall(r"`make ([\w-]+)", page.read_text())) <= set(targets)


@each_page
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target.read_text()).lower(), re.M)
            assert anchor in (re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings), link


def test_the_readme_shows_an_output_and_leads_to_every_page():
    first_screen = README.partition("\n## ")[0]

    assert "Fault tolerance summary:" in CONSOLE.search(first_screen)[0]
    assert "make test" in spans(first_screen)
    assert [page for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in README] == []


@pytest.mark.agents
@pytest.mark.parametrize("way_in", ["run", "exec"])
def test_the_readmes_ways_in_end_with_a_summary(tmp_path, way_in):
    words = next(words for words in our_commands(README) if words[0] == way_in)
    (tmp_path / "train.py").write_text("import ft_profiling\nft_profiling.step(1)\n")
    settings = {
        "PET_MASTER_PORT": free_port(),
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
    }

    done = ft_profile(*words, cwd=tmp_path, env=settings)

    assert done.returncode == 0, done.stderr
    assert "Fault tolerance summary: the job succeeded" in done.stderr
    assert ft_profiling.load(tmp_path / "ft-profile").job.step == 1


def test_the_launchers_example_records_a_restart(tmp_path, monkeypatch):
    [code] = [body for kind, body in BLOCK.findall(text_of("api")) if kind == "python"]
    monkeypatch.chdir(tmp_path)

    exec(code, {})

    last = ft_profiling.load("profiles").cycles[-1]
    assert (last.kind, last.cause.rank, last.ended_by) == ("restart", 3, "step")


def text_of(*names):
    return "\n".join((ROOT / f"docs/{name}.md").read_text() for name in names)


def missing(names, *pages):
    return set(names) - set(re.findall(r"[\w-]+", " ".join(spans(text_of(*pages)))))


def test_the_reference_has_every_field_and_value_of_the_report():
    types = [kind for kind in vars(report).values() if dataclasses.is_dataclass(kind)]
    names = [field.name for kind in types for field in dataclasses.fields(kind)]
    names += [rule.__name__ for rule in _RULES]
    for name, kind in vars(vocabulary).items():
        names += get_args(kind) if name not in ("Absence", "BlindSpot") else ()

    assert missing(names, "report", "restarts", "slow", "cluster", "commands") == set()


def test_the_reference_has_the_csvs_columns():
    _, table = run("ft-profile report examples/hang --format csv")

    assert table.splitlines()[0] in text_of("report").splitlines()


def test_the_reference_has_every_record_of_the_journal():
    kinds = (records.Header, records.PulseRecord, records.StalledRank, *records.KINDS.values())
    names = [*records.KINDS, *(name for kind in kinds for name in kind.__struct_fields__)]

    assert missing(names, "journal", "report") == set()


def test_the_reference_has_every_command_flag_setting_and_call():
    settings = inspect.getsource(importlib.import_module("ft_profiling.settings"))
    names = [*_COMMANDS, *" ".join(FLAGS.values()).split(), *re.findall(r"FT_\w+", settings)]

    assert missing(names, "commands", "failed", "cluster") == set()
    assert missing(ft_profiling.__all__, "api") == set()
