import gc
import os
import signal

import pytest

from tests.cluster import Cluster, environment
from tests.render.browser import NO_CHROMIUM, chromium, find_chromium


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every process that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.agents)
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("browser"))  # so that only one is started


def pytest_collection_finish():
    gc.freeze()  # or each full collection would scan all that the tests import


@pytest.fixture(autouse=True)
def _settings_of_our_own(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    for name in set(os.environ) - set(environment()):
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def browser():
    if not find_chromium():
        pytest.skip(NO_CHROMIUM)
    pytest.importorskip("playwright")
    with chromium() as started:
        yield started


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        yield made
        for agent in made.agents:
            print(agent.output)  # pytest shows it if the test failed
