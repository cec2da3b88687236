"""An import is called late only where the script and all that it has loaded show it."""

import sys
import threading
from types import ModuleType

import pytest

from ft_profiling.worker import frames, late_imports

LATE = {
    "after the loop": "import umap\nfor _ in [1]:\n    step()\numap.plot",
    "after a trainer's call": "from umap import plot as draw\nstep(\n)\ndraw",
    "in a function that is called then": (
        "import umap\ndef a():\n    umap.plot\ndef b():\n    a()\n"
        "def main():\n    while not step():\n        pass\n    b()\n"
        "if __name__ == '__main__':\n    main()"
    ),
    "beside an unknown escape": "import umap\nstep()\numap.plot, '\\d\\\\'",
}
NOT_KNOWN_TO_BE = {
    "never used": "import umap\nstep()",
    "one name never used": "from umap import plot, enable\nstep()\nplot",
    "all its names": "from umap import *\nstep()\nplot",
    "before training": "import umap\numap.plot\nstep()\numap.plot",
    "in the trainer's call": "import umap\nstep(\n    umap.plot)\n",
    "in each epoch": "import umap\ndef a():\n    step()\n    umap.plot\nfor _ in [1]:\n    a()",
    "later in the loop": "import umap\nfor _ in [1]:\n    step()\n    umap.plot",
    "in a function that ran before": (
        "import umap\ndef run(train):\n    train and step()\n    umap.plot\nrun(0)\nrun(1)"
    ),
    "in a default": "import umap\ndef a(how=umap.plot):\n    pass\nstep()\na()",
    "under a decorator": "import umap\n@staticmethod\ndef a():\n    umap.plot\nstep()\na()",
    "in a method": "import umap\nclass A:\n    def a(self):\n        umap.plot\nstep()\nA",
    "in a function that no line names": "import umap\ndef a():\n    umap.plot\nstep()",
    "tried": "try:\n    import umap\nexcept ImportError:\n    umap = None\nstep()\numap",
    "in a module too": "import umap, helper\nhelper.umap = __import__('umap')\nstep()\numap",
    "a name of it is in a module": (
        "import umap, helper\nhelper.plot = __import__('umap').plot\nstep()\numap"
    ),
}
ONLY_UMAP = {("umap",): 2.0}


@pytest.fixture
def spared(tmp_path, monkeypatch):
    """Runs a script, on a thread whose stack has no other `__main__`."""
    for name in ("umap", "helper", "below", "other"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    exec("import below\ndef plot(): ...\nenable = 1", vars(sys.modules["umap"]))

    def run(source, spent=ONLY_UMAP):
        found, path = [], tmp_path / "train.py"

        def step(*arguments):
            found.append(late_imports.spared(spent, frames.calls_of(threading.get_ident())))
            return True

        path.write_text(source)
        code = compile(source.replace("\\d", "\\t"), str(path), "exec")
        thread = threading.Thread(target=exec, args=(code, {"__name__": "__main__", "step": step}))
        thread.start()
        thread.join()
        return found[0]

    return run


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", LATE)
def test_a_package_that_is_used_only_after_training(spared, case):
    assert spared(LATE[case]) == [("umap",)]


@pytest.mark.parametrize("case", NOT_KNOWN_TO_BE)
def test_one_that_may_be_needed_sooner(spared, case):
    assert spared(NOT_KNOWN_TO_BE[case]) == []


def test_one_whose_import_may_have_an_effect(spared):
    assert spared("import other\nstep()\nother", {("other",): 2.0}) == []


def test_one_that_a_library_was_seen_to_use(spared):
    assert spared(LATE["after the loop"], {**ONLY_UMAP, ("other", "umap"): 0.1}) == []


def test_what_it_imports_is_spared_unless_the_script_imports_that_too(spared):
    spent = {("umap",): 1.0, ("umap", "below"): 1.0}

    assert spared(LATE["after the loop"], spent) == list(spent)
    assert spared("import below\n" + LATE["after the loop"], spent) == [("umap",)]


PLOTS_AT_THE_END = """
import os, sys, time, ft_profiling
began = time.time()
import umap
print("imported in", time.time() - began)
for step in (1, 2):
    ft_profiling.step(step)
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    sys.exit(1)
print(umap.time)
"""


def test_the_advice_in_a_real_job(cluster):
    (cluster.state / "umap.py").write_text("import time\ntime.sleep(1.5)\n")
    (cluster.state / "train.py").write_text(PLOTS_AT_THE_END)

    job = cluster.run(cluster.state / "train.py", workers=1)

    [advice] = (advice for advice in cluster.report().advice if advice.id == "late_import")
    truth = float(job.output.rpartition("imported in")[2].split()[0])
    assert advice.saves_s == pytest.approx(truth, rel=0.25)
    assert "umap" in advice.text
