"""A real Kubernetes control plane on loopback. It has no kubelet, so the tests play that part."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.cluster import PATIENCE_S, free_port, wait_until

# `make test-heavy` installs them in the virtual environment.
SEARCHED = os.pathsep.join([str(Path(sys.prefix, "kubernetes", "bin")), os.environ["PATH"]])
PROGRAMS_NEEDED = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
PROGRAMS = {name: shutil.which(name, path=SEARCHED) for name in (*PROGRAMS_NEEDED, "openssl")}
_CONTROLLERS = "job,serviceaccount,nodelifecycle,taint-eviction-controller,garbagecollector"


def stamp(at=None):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


class ControlPlane(contextlib.ExitStack):
    def __init__(self, home):
        super().__init__()
        self._home, self._config = home, home / "kubeconfig"

    def start(self, node_grace="1h"):
        store, peers, port = (free_port() for _ in range(3))
        key, tokens, token = self._home / "key.pem", self._home / "tokens", os.urandom(16).hex()
        subprocess.run([PROGRAMS["openssl"], "genrsa", "-out", key], check=True)
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        self._write_config(port, token)
        store, peers = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peers}"
        self._spawn(
            "etcd",
            f"--data-dir={self._home / 'etcd'}",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={self._home}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.0.0.0/24",
        )
        wait_until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", "the API")
        client = f"--kubeconfig={self._config}", "--secure-port=0", "--leader-elect=false"
        self._spawn("kube-scheduler", *client)
        self._spawn(
            "kube-controller-manager",
            *client,
            f"--controllers={_CONTROLLERS}",
            "--node-monitor-period=1s",
            f"--node-monitor-grace-period={node_grace}",
            "--node-startup-grace-period=1h",
        )
        wait_until(lambda: self.get("serviceaccounts"), "the controllers")
        return self

    def _write_config(self, port, token):
        server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(config))

    def _spawn(self, name, *options):
        log = self.enter_context((self._home / f"{name}.log").open("wb"))
        process = subprocess.Popen([PROGRAMS[name], *options], stdout=log, stderr=log, env={})
        self.enter_context(process)
        self.callback(process.kill)

    def kubectl(self, *words, given=None, check=True):
        options = [f"--kubeconfig={self._config}", f"--cache-dir={self._home / 'cache'}"]
        done = subprocess.run(
            [PROGRAMS["kubectl"], *options, *map(str, words)],
            input=given and json.dumps(given),
            env={},
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def get(self, *words):
        found = json.loads(self.kubectl("get", *words, "-o", "json"))
        return found.get("items", found)

    def create(self, resource, *options):
        self.kubectl("create", "--validate=strict", "-f", "-", *options, given=resource)

    def set_status(self, kind, name, **status):
        self.kubectl(
            "patch", kind, name, "--subresource=status", "-p", json.dumps({"status": status})
        )

    def add_node(self, name):
        self.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        room = {"pods": "10", "cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "8"}
        self.set_status("node", name, capacity=room, allocatable=room)
        self.send_heartbeat(name)

    def send_heartbeat(self, node):
        condition = {"type": "Ready", "status": "True", "lastHeartbeatTime": stamp()}
        self.set_status("node", node, conditions=[condition])

    def set_container(self, pod, phase, state):
        container = pod["spec"]["containers"][0]
        status = {"name": container["name"], "image": container["image"], "imageID": ""}
        status |= {"ready": phase == "Running", "restartCount": 0, "state": state}
        ready = {"type": "Ready", "status": str(phase == "Running")}
        name = pod["metadata"]["name"]
        self.set_status("pod", name, phase=phase, containerStatuses=[status], conditions=[ready])

    def end(self, pod, exit_code, reason="Error"):
        ended = {"exitCode": exit_code, "reason": reason, "finishedAt": stamp()}
        self.set_container(pod, "Failed", {"terminated": ended})

    def add_kubelets_event(self, pod, reason, message):
        subject = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        subject |= {"kind": "Pod", "apiVersion": "v1", "fieldPath": "spec.containers{trainer}"}
        event = {"apiVersion": "v1", "kind": "Event", "type": "Normal", "count": 1}
        event |= {"metadata": {"generateName": f"{subject['name']}."}, "involvedObject": subject}
        event |= {"source": {"component": "kubelet", "host": pod["spec"]["nodeName"]}}
        event |= {"firstTimestamp": stamp(), "lastTimestamp": stamp()}
        self.create({**event, "reason": reason, "message": message})
