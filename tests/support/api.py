"""A small Kubernetes client for tests. It shares no code with Restow's, so it can judge Restow."""

import json
from urllib.parse import urlencode

import urllib3

GROUPS = {
    "v1": (
        "ConfigMap Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod"
        " ReplicationController ResourceQuota Secret Service ServiceAccount"
    ),
    "apps/v1": "DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "CronJob Job",
    "policy/v1": "PodDisruptionBudget",
    "scheduling.k8s.io/v1": "PriorityClass",
    "coordination.k8s.io/v1": "Lease",
    "storage.k8s.io/v1": "CSIDriver CSINode StorageClass",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "admissionregistration.k8s.io/v1": "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "resource.k8s.io/v1": "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "networking.k8s.io/v1": "NetworkPolicy",
    "apiregistration.k8s.io/v1": "APIService",
}
API_VERSIONS = {kind: version for version, kinds in GROUPS.items() for kind in kinds.split()}


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class Api:
    """Objects are plain dicts. `namespace` is ignored for kinds that have none."""

    def __init__(self, url, ca_file, token):
        self.url = url
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.PoolManager(
            maxsize=16, ca_certs=str(ca_file), retries=False, timeout=120
        )
        self._resources = {}

    def open(self, method, path, body=None, **query):
        """The raw response, not yet read."""
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._pool.request(
            method,
            self.url + path + (f"?{urlencode(query)}" if query else ""),
            body=None if body is None else json.dumps(body),
            headers={**self._headers, "Content-Type": media},
            preload_content=False,
        )
        if response.status >= 400:
            raise ApiError(response.status, f"{method} {path}: {response.data.decode()}")
        return response

    def request(self, method, path, body=None, **query):
        response = self.open(method, path, body, **query)
        is_json = "json" in response.headers.get("Content-Type", "")
        return response.json() if is_json else response.data.decode()

    def path(self, kind, name=None, namespace=None, api_version=None):
        api_version = api_version or API_VERSIONS[kind]
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        if (api_version, kind) not in self._resources:
            for resource in self.request("GET", root)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[api_version, resource["kind"]] = resource
        resource = self._resources[api_version, kind]
        scope = f"/namespaces/{namespace}" if namespace and resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}" + (f"/{name}" if name else "")

    def create(self, manifest, **query):
        """POST one object as any client would: the server drops most kinds' status."""
        namespace = manifest["metadata"].get("namespace", "default")
        path = self.path(manifest["kind"], None, namespace, manifest.get("apiVersion"))
        return self.request("POST", path, manifest, **query)

    def get(self, kind, name, namespace="default"):
        """The object, or None."""
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def list(self, kind, namespace=None, **query):
        """Every object of a kind, each with its kind and apiVersion, as kubectl prints them."""
        found = self.request("GET", self.path(kind, None, namespace), **query)
        return [{"apiVersion": found["apiVersion"], "kind": kind, **it} for it in found["items"]]

    def patch(self, kind, name, change, namespace="default"):
        """Apply a JSON merge patch."""
        return self.request("PATCH", self.path(kind, name, namespace), change)

    def patch_status(self, kind, name, status, namespace="default"):
        path = self.path(kind, name, namespace) + "/status"
        return self.request("PATCH", path, {"status": status})

    def delete(self, kind, name, namespace="default", **options):
        """`options` are DeleteOptions, such as gracePeriodSeconds=0."""
        return self.request("DELETE", self.path(kind, name, namespace), options)

    def watch(self, kind, **query):
        """Yield (type, object) until the server ends the watch, starting with what exists."""
        response = self.open("GET", self.path(kind), watch="1", **query)
        try:
            pending = b""
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    yield event["type"], event["object"]
        finally:
            response.close()

    def close(self):
        self._pool.clear()


def key_of(manifest):
    metadata = manifest["metadata"]
    return f"{metadata.get('namespace', 'default')}/{metadata['name']}"


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_terminating(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod):
    conditions = pod.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
