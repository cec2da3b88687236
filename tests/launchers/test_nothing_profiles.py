"""A script that expects to be profiled, and is not, is told how to be."""

import sys

import pytest

STEPS = "import ft_profiling; [ft_profiling.step(n) for n in range(3)]"
INSTALLS = "import ft_profiling; ft_profiling.install(); ft_profiling.install()"


def warnings_of(cluster, program, **env):
    script = cluster.spawn(sys.executable, "-c", program, **env)
    assert script.wait() == 0
    return script.warnings


@pytest.mark.parametrize("program", [STEPS, INSTALLS], ids=["step", "install"])
def test_it_is_warned_once(cluster, program):
    (warning,) = warnings_of(cluster, program, FT_PROFILING_DIR=cluster.profile)

    assert "ft-profile exec -- COMMAND" in warning
    assert not cluster.profile.exists()


def test_not_without_the_folder_nor_on_every_rank_of_a_host(cluster):
    assert not warnings_of(cluster, STEPS)
    assert not warnings_of(cluster, STEPS, FT_PROFILING_DIR=cluster.profile, SLURM_LOCALID=3)
