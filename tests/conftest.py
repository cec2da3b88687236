import os
import signal

import pytest

from tests.cluster import Cluster, environment


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every process that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.agents)


@pytest.fixture(autouse=True)
def _settings_of_our_own(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    for name in set(os.environ) - set(environment()):
        monkeypatch.delenv(name)


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        yield made
        for agent in made.agents:
            print(agent.output)  # pytest shows it if the test failed
