"""What befalls the second pod of the shipped Job, on a real control plane.

`python -m tests.kubernetes.scenes` writes the samples anew.
"""

import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tests.cluster import wait_until
from tests.kubernetes.control_plane import ControlPlane, stamp

RECIPES = Path(__file__).parents[2] / "integrations"
SAMPLES = Path(__file__).parent / "samples"
NODES = ("gpu-a", "gpu-b")
IMAGE = '"example.com/trainer:latest"'


def recipe(name):
    return list(yaml.safe_load_all((RECIPES / name).read_text()))


def placed_pods(plane, but=()):
    """The Job's pods that have a node and have not ended, by their index."""
    known = [pod["metadata"]["uid"] for pod in but]
    pods = [pod for pod in plane.get("pods", "-l", "job-name=train") if "nodeName" in pod["spec"]]
    pods = [pod for pod in pods if pod["metadata"]["uid"] not in known]
    return sorted(pods, key=lambda pod: pod["spec"]["hostname"])


def start_job(plane):
    """Its pods wait for nodes, and the second for its image."""
    for resource in recipe("kubernetes.yaml"):
        plane.create(resource)
    # The claim is never bound here, and the scheduler would wait for that.
    plane.create({**VOLUME, "metadata": {"name": "training"}})
    bound = {"name": "training", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    plane.create({**CLAIM, "metadata": bound})
    wait_until(lambda: plane.get("events", "--field-selector=reason=FailedScheduling"))
    time.sleep(1)  # Kubernetes' times are whole seconds
    for node in NODES:
        plane.add_node(node)
    pods = wait_until(lambda: len(found := placed_pods(plane)) == 2 and found, "two pods")
    plane.add_kubelets_event(pods[1], "Pulling", f"Pulling image {IMAGE}")
    time.sleep(1)
    plane.add_kubelets_event(pods[1], "Pulled", f"Successfully pulled image {IMAGE} in 1s")
    for pod in pods:
        plane.set_container(pod, "Running", {"running": {"startedAt": stamp()}})
    return pods


_SIZE = {"accessModes": ["ReadWriteMany"]}
VOLUME = {"apiVersion": "v1", "kind": "PersistentVolume"}
VOLUME["spec"] = {**_SIZE, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/shared"}}
CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
CLAIM["spec"] = {**_SIZE, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "training"}


def wait_for_event(plane, reason):
    wait_until(lambda: plane.get("events", f"--field-selector=reason={reason}"), reason)


def out_of_memory(plane, pod):
    plane.end(pod, 137, "OOMKilled")


def evicted(plane, pod):
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/default/pods/{name}/eviction"
    plane.kubectl("create", "--raw", path, "-f", "-", given=eviction)


def preempted(plane, pod):
    """The pod is then gone, as it is once its kubelet has stopped it."""
    container = {"name": "c", "image": "c", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    there = {"key": "metadata.name", "operator": "In", "values": [pod["spec"]["nodeName"]]}
    terms = {"nodeSelectorTerms": [{"matchFields": [there]}]}
    spec = {"containers": [container], "priorityClassName": "system-cluster-critical"}
    spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    plane.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": spec})
    wait_for_event(plane, "Preempted")
    plane.end(pod, 143)
    plane.kubectl("delete", "pod", pod["metadata"]["name"], "--force", "--grace-period=0")


def node_failure(plane, pod):
    def given_up():
        (other,) = set(NODES) - {pod["spec"]["nodeName"]}
        plane.send_heartbeat(other)
        time.sleep(1)
        return plane.get("events", "--field-selector=reason=NodeNotReady,involvedObject.kind=Pod")

    wait_until(given_up, "the node to be given up")


SCENES = {it.__name__: it for it in (out_of_memory, evicted, preempted, node_failure)}


def play(plane, scene):
    """Returns what kubectl then prints, and the truth."""
    pods = start_job(plane.start(node_grace="25s" if scene == "node_failure" else "1h"))
    truth = {"began": time.time(), "nodes": [pod["spec"]["nodeName"] for pod in pods]}
    time.sleep(1)
    truth["struck"] = time.time()
    SCENES[scene](plane, pods[1])
    printed = {f"{it}.json": plane.kubectl("get", it, "-o", "json") for it in ("pods", "events")}
    printed["events-v1.json"] = plane.kubectl("get", "events.events.k8s.io", "-o", "json")
    return printed, truth


def sample(scene):
    return json.loads(gzip.decompress((SAMPLES / f"{scene}.json.gz").read_bytes()))


if __name__ == "__main__":
    for name in sys.argv[1:] or SCENES:
        with tempfile.TemporaryDirectory() as home, ControlPlane(Path(home)) as made:
            played = json.dumps(play(made, name)).encode()
        (SAMPLES / f"{name}.json.gz").write_bytes(gzip.compress(played, mtime=0))
