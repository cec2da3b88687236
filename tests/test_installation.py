"""Installed outside the checkout, as a user would."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import ft_profiling
from tests.cluster import PATIENCE_S, environment

CHECKOUT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return str(next(source.glob("dist/*.whl")))


def as_git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "copy"]):
        run("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.agents
@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_the_demo_runs(tmp_path, package):
    source, home = tmp_path / "source", tmp_path / "home"
    shutil.copytree(CHECKOUT / "ft_profiling", source / "ft_profiling")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    venv.create(home, symlinks=True)
    # torch and pip are borrowed. A folder named in a .pth file has its own .pth files ignored.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(os.linesep.join(site.getsitepackages()))
    options = ["--no-deps", "--no-build-isolation", "--ignore-installed"]
    run(home / "bin/python", "-m", "pip", "install", *options, package(source), cwd=home)
    shutil.rmtree(source)

    output = run(home / "bin/ft-profile", "demo", cwd=home, env=environment())
    assert (packages / "ft_profiling/py.typed").exists()
    assert str(packages / "ft_profiling/cli/demo_training.py") in output
    assert "Fault tolerance summary: the job succeeded; 2 restarts" in output
    for command in ("report", "jobs"):  # their templates were installed too
        words = (command, "ft-profile", "--format=html")
        assert "</html>" in run(home / "bin/ft-profile", *words, cwd=home, env=environment())
    report = ft_profiling.load(home / "ft-profile")
    causes = [(cycle.cause.rank, cycle.cause.type) for cycle in report.cycles[1:]]
    assert causes == [(1, "exception"), (0, "signal")]
    assert report.goodput.redone_steps == 10
