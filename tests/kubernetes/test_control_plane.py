"""The recipes and the samples' scenes, on a real API server, scheduler and controllers."""

import pytest

from tests.cluster import wait_until
from tests.kubernetes.control_plane import PROGRAMS, ControlPlane
from tests.kubernetes.jobs import check_scene
from tests.kubernetes.scenes import SCENES, evicted, placed_pods, play, recipe, start_job

pytestmark = pytest.mark.heavy


@pytest.fixture
def plane(tmp_path_factory):
    if missing := [name for name, path in PROGRAMS.items() if not path]:
        pytest.skip(f"a real Kubernetes needs {', '.join(missing)}")
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as made:
        yield made


@pytest.mark.parametrize("scene", SCENES)
def test_what_kubectl_prints_gives_the_cause(plane, tmp_path, scene):
    check_scene(tmp_path, scene, *play(plane, scene))


def test_the_jobs_policy_acts_on_the_verdicts_exit_codes(plane):
    seen = start_job(plane.start())

    def replacement():
        seen.extend(wait_until(lambda: placed_pods(plane, but=seen), "a new pod"))
        return seen[-1]

    evicted(plane, seen[1])
    plane.end(seen[1], 143)
    plane.end(replacement(), 10)
    plane.end(replacement(), 11)
    last = replacement()
    assert plane.get("job", "train")["status"]["failed"] == 2
    plane.end(last, 12)

    conditions = wait_until(lambda: plane.get("job", "train")["status"].get("conditions"))
    assert (conditions[0]["reason"], placed_pods(plane, but=seen)) == ("PodFailurePolicy", [])


def test_the_jobs_within_the_other_recipes_are_accepted(plane):
    plane.start()
    (jobset,), (runtime, _) = recipe("jobset.yaml"), recipe("kubeflow.yaml")

    for name, spec in {"jobset": jobset["spec"], "kf": runtime["spec"]["template"]["spec"]}.items():
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
        plane.create({**job, "spec": spec["replicatedJobs"][0]["template"]["spec"]})
    assert len(plane.get("jobs")) == 2
