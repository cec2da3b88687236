import pytest

from benchmarks.large_job import write_large_job
from ft_profiling.render.html import stream
from ft_profiling.sources.loading import load_analysis
from tests.render.screen import visits


@pytest.fixture(scope="session")
def large_job(tmp_path_factory):
    return load_analysis([write_large_job(tmp_path_factory.mktemp("job"), nodes=40, restarts=30)])


@pytest.fixture
def visit(browser, tmp_path):
    with visits(browser, tmp_path / "report.html") as open_page:
        yield lambda analysis, *how, **options: open_page(
            "".join(stream(analysis)), *how, **options
        )
