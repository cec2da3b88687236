"""Which files of a folder are read, and which reader gets them."""

import os

import pytest

import ft_profiling
from ft_profiling.journal.scan import find_journals
from ft_profiling.model.history import Observation
from ft_profiling.sources import registry
from ft_profiling.sources.reader import Reader
from tests.replay import Node
from tests.sources.samples import causes, prefixed, saved


def test_a_folders_journals_and_their_copies(tmp_path):
    (tmp_path / "node" / "deeper").mkdir(parents=True)
    (tmp_path / "folder.jsonl").mkdir()
    os.mkfifo(tmp_path / "pipe.jsonl")
    names = ["a.jsonl", "b.jsonl.gz", "node/c.jsonl"]
    for name in [*names, "a.pulse", "node/deeper/d.jsonl"]:
        (tmp_path / name).touch()

    assert find_journals(tmp_path) == [tmp_path / "a.jsonl"]
    assert find_journals(tmp_path, copies=True) == [tmp_path / name for name in names]
    assert find_journals(tmp_path / "missing") == []


class XidReader(Reader):
    def recognises(self, beginning):
        return beginning.startswith(b"Xid")

    def read(self, file, collected):
        self.seen = Observation(file.stream.read().decode(), "hardware")

    def finish(self, collected):
        collected.nodes[0].attempts[0].failures[0].observations += (self.seen,)


def test_a_new_reader_can_add_evidence_to_a_journals_failure(tmp_path, monkeypatch):
    folder = tmp_path / "profile"
    Node(folder).start(0, 1, 2).fail(5, 6, failed_rank=1, signal="SIGABRT").close(7, "failed")
    assert causes(ft_profiling.load(folder), "category", "message") == [("crash", None)]

    monkeypatch.setattr(registry, "READERS", (XidReader, *registry.READERS))
    report = ft_profiling.load(saved(tmp_path, "Xid 79"), folder)
    assert causes(report, "category", "message") == [("hardware", "Xid 79")]


def failed_journal(folder):
    Node(folder, "a").start(0, 1, 2).fail(9, 10, failed_rank=0, message="boom").close(10, "failed")
    return next(folder.glob("*.jsonl")).read_text()


def test_a_journal_after_the_words_of_the_command_that_printed_it(tmp_path):
    said = 'Defaulted container "train" out of: train, init (init)\n'
    path = saved(tmp_path, said + failed_journal(tmp_path / "profile"), "copy.txt")

    assert ft_profiling.load(path) == ft_profiling.load(tmp_path / "profile")


def test_a_journal_with_a_prefix_on_each_line_is_refused(tmp_path):
    path = saved(tmp_path, prefixed("[pod/a/train] ", failed_journal(tmp_path / "profile")))

    with pytest.raises(ValueError, match="a journal with other text before its lines"):
        ft_profiling.load(path)
