"""Replayed jobs that several of these tests send."""

import json

from ft_profiling.cli import main
from tests.replay import Node


def crash_once(folder, **options):
    """Google's worked example: 200 s, of which 70% are productive."""
    node = Node(folder, **options).start(1, 2, 3, round=0, world_size=2).steps(range(7), 20, 10)
    node.fail(81, 85, 80, failed_rank=1, message="RuntimeError: boom", traceback="in train")
    node.start(86, 88, 89, round=1, world_size=2).steps(range(5, 14), 120, 10)
    return node.close(200)


def export(folder, to="otlp", *words):
    return main(["export", str(folder), "--to", to, *words])


def onelogger_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname != "INFO"]
