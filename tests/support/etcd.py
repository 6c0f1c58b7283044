"""An etcd on loopback, and direct access to what the API server keeps in it.

Writing here is the only way to give an object an age or a chosen UID, and deleting here is the
quick way to empty a cluster. The API server's watchers see both as ordinary changes.
"""

import base64
import itertools
import json

import urllib3

from tests.support.processes import Child, free_port
from tests.support.programs import program

FOLDERS = {
    "DaemonSet": "daemonsets",
    "Deployment": "deployments",
    "Job": "jobs",
    "Namespace": "namespaces",
    "Node": "minions",
    "Pod": "pods",
    "PodDisruptionBudget": "poddisruptionbudgets",
    "ReplicaSet": "replicasets",
    "StatefulSet": "statefulsets",
}
OPERATIONS_PER_TRANSACTION = 100


class Etcd:
    def __init__(self, directory, env=None, *, progress_notices=True):
        self.url = f"http://127.0.0.1:{free_port()}"
        peers = f"http://127.0.0.1:{free_port()}"
        self._pool = urllib3.PoolManager(retries=False, timeout=120)
        notice_every = "500ms" if progress_notices else "24h"
        self.child = Child(
            [
                program("etcd"),
                f"--data-dir={directory / 'etcd'}",
                f"--listen-client-urls={self.url}",
                f"--advertise-client-urls={self.url}",
                f"--listen-peer-urls={peers}",
                f"--initial-advertise-peer-urls={peers}",
                f"--initial-cluster=default={peers}",
                "--heartbeat-interval=20",
                "--election-timeout=100",
                "--quota-backend-bytes=8000000000",
                # The API server can ask a newer etcd for this. Its caches need it to know that
                # they are up to date while nothing of their kind changes.
                f"--experimental-watch-progress-notify-interval={notice_every}",
                "--unsafe-no-fsync",
            ],
            log=directory / "etcd.log",
            env={"ETCD_UNSUPPORTED_ARCH": "arm64", **(env or {})},
        )
        self.child.wait_until(self._answers, "etcd to answer")

    def _answers(self):
        try:
            return self._pool.request("GET", f"{self.url}/health").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def preload(self, manifests):
        """Store many objects quickly. Only safe while no API server runs.

        The changes of one transaction share a revision, so a watch that is resumed in the
        middle of them loses the rest.
        """
        operations = ({"requestPut": _pair(manifest)} for manifest in manifests)
        while batch := list(itertools.islice(operations, OPERATIONS_PER_TRANSACTION)):
            self._call("txn", {"success": batch})

    def put(self, manifests):
        """Store objects as they are, with no validation or admission."""
        for manifest in manifests:
            self._call("put", _pair(manifest))

    def stored_keys(self):
        # In pages, since etcd's gateway passes on no answer above 4 MiB.
        page = {"range_end": _encode("/registry0"), "keys_only": True, "limit": 20_000}
        keys, start = [], "/registry/"
        while True:
            found = self._call("range", {**page, "key": _encode(start)})
            keys += [base64.b64decode(pair["key"]).decode() for pair in found.get("kvs", [])]
            if not found.get("more"):
                return set(keys)
            start = keys[-1] + "\0"

    def delete(self, keys):
        for key in keys:
            self._call("deleterange", {"key": _encode(key)})

    def delete_events(self):
        """All at once: they are many, and nothing depends on seeing each one go."""
        events = {"key": _encode("/registry/events/"), "range_end": _encode("/registry/events0")}
        self._call("deleterange", events)

    def _call(self, method, body):
        response = self._pool.request("POST", f"{self.url}/v3/kv/{method}", json=body)
        if response.status != 200:
            raise RuntimeError(f"etcd refused {method}: {response.data.decode()}")
        return response.json()

    def stop(self):
        self._pool.clear()
        self.child.kill()


def stored_key(manifest):
    metadata = manifest["metadata"]
    parts = [FOLDERS[manifest["kind"]], metadata.get("namespace"), metadata["name"]]
    return "/registry/" + "/".join(filter(None, parts))


def _pair(manifest):
    return {"key": _encode(stored_key(manifest)), "value": _encode(json.dumps(manifest))}


def _encode(text):
    return base64.b64encode(text.encode()).decode()
