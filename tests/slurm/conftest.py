import os
import shutil

import pytest

from tests.slurm.slurm import PROGRAMS_NEEDED, Slurm


@pytest.fixture
def slurm(cluster):
    """Skips where it cannot run, except in CI, which sets REQUIRE_SLURM."""
    missing = [name for name in PROGRAMS_NEEDED if not shutil.which(name)]
    if os.geteuid() or missing or not Slurm.may_unshare():
        lack = ", ".join(missing) or "root, with the right to make namespaces"
        (pytest.fail if os.environ.get("REQUIRE_SLURM") else pytest.skip)(
            f"a real Slurm needs {lack}"
        )
    with Slurm(cluster) as made:
        yield made
        print(made.logs())  # pytest shows them if the test failed
