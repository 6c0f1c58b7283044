"""A real Kubernetes control plane on loopback, for tests and benchmarks.

with ControlPlane() as cluster:
    cluster.stage(*manifests)
    run_restow("plan", "--kubeconfig", cluster.kubeconfig, ...)
"""

import contextlib
import shutil
import uuid

from tests.support import access, admission, staging
from tests.support.api import is_ready, is_terminating, key_of, node_of
from tests.support.apiserver import ApiServer
from tests.support.builders import flatten
from tests.support.commands import run
from tests.support.components import ControllerManager, Scheduler
from tests.support.etcd import Etcd
from tests.support.kubelet import Kubelet
from tests.support.processes import scratch_directory
from tests.support.programs import KUBERNETES_VERSION, program
from tests.support.waiting import eventually

OWNER_FOLDERS = ("deployments", "replicasets", "statefulsets", "daemonsets", "jobs")
SYSTEM_NAMESPACES = {"default", "kube-node-lease", "kube-public", "kube-system"}
# The API server writes these for itself, some of them after it reports ready.
SERVER_KEYS = (
    "/registry/apiregistration.k8s.io/apiservices/v1.",
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
    "/registry/configmaps/kube-system/kube-apiserver-",
    "/registry/leases/kube-system/apiserver-",
    "/registry/services/specs/default/kubernetes",
    "/registry/ipaddresses/10.96.0.1",
    "/registry/servicecidrs/",
    "/registry/ranges/",
)
# Less garbage collection, and no idle threads that spin while they look for work.
SMALL_GO_RUNTIME = {"GOGC": "400", "GOMAXPROCS": "1"}
# etcd wakes every cache twice a second. These kinds need none, as Restow doesn't watch them.
UNCACHED = """
    secrets serviceaccounts endpoints podtemplates cronjobs.batch controllerrevisions.apps
    roles.rbac.authorization.k8s.io rolebindings.rbac.authorization.k8s.io
    clusterroles.rbac.authorization.k8s.io clusterrolebindings.rbac.authorization.k8s.io
    certificatesigningrequests.certificates.k8s.io endpointslices.discovery.k8s.io
    flowschemas.flowcontrol.apiserver.k8s.io
    prioritylevelconfigurations.flowcontrol.apiserver.k8s.io
    ingresses.networking.k8s.io ingressclasses.networking.k8s.io networkpolicies.networking.k8s.io
    ipaddresses.networking.k8s.io servicecidrs.networking.k8s.io
"""
SMALL_SERVER_FLAGS = ["--watch-cache-sizes=" + ",".join(f"{kind}#0" for kind in UNCACHED.split())]


class ControlPlane:
    """`preload` is written into etcd before the API server starts: the way to load a large fleet.

    With `idle`, only etcd and the API server run, so nothing in the cluster changes by itself.
    With `small`, the two are tuned to take little CPU time for a cluster of a test's size.
    Without `progress_notices`, a cache of the API server catches up only when its own kind changes.
    """

    def __init__(
        self,
        *,
        preload=(),
        idle=False,
        small=False,
        apiserver_flags=(),
        version=KUBERNETES_VERSION,
        progress_notices=True,
    ):
        env = SMALL_GO_RUNTIME if small else {}
        apiserver_flags = [*(SMALL_SERVER_FLAGS if small else ()), *apiserver_flags]
        with contextlib.ExitStack() as stack:
            self.directory = scratch_directory()
            stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
            self.etcd = Etcd(self.directory, env, progress_notices=progress_notices)
            stack.callback(self.etcd.stop)
            self.etcd.preload(preload)
            self.apiserver = ApiServer(self.directory, self.etcd.url, apiserver_flags, version, env)
            stack.callback(self.apiserver.stop)
            self.apiserver.start()
            self._served_by = self.apiserver.child.pid
            self.api = self.apiserver.client()
            stack.callback(self.api.close)
            self.kubeconfig = self.kubeconfig_with(self.apiserver.tokens["admin"])
            unrecorded = self.kubeconfig_with(self.apiserver.tokens["harness"])
            self.controllers = ControllerManager(self.directory, unrecorded, self.api, version)
            self.scheduler = Scheduler(self.directory, unrecorded, self.api, version)
            stack.callback(self.controllers.stop)
            stack.callback(self.scheduler.stop)
            eventually(self._has_system_namespaces, "the system namespaces")
            self._own_keys = self.etcd.stored_keys()
            if not idle:
                self.kubelet = Kubelet(self.api)
                stack.callback(self.kubelet.stop)
                self.controllers.start()
                self.scheduler.start()
                self.controllers.catch_up()
            self._stack = stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _has_system_namespaces(self):
        return {it["metadata"]["name"] for it in self.api.list("Namespace")} >= SYSTEM_NAMESPACES

    def reset(self, *, scheduler=True):
        """Empty the cluster, and bring back whatever was stopped or configured."""
        if self.apiserver.admission_plugins:
            self.apiserver.admission_plugins = ()
            self.apiserver.stop()
        self.apiserver.start()
        if self.apiserver.child.pid != self._served_by:
            # After an outage their watches back off for many seconds; a new start is quicker.
            self.controllers.stop()
            self.scheduler.stop()
        self._served_by = self.apiserver.child.pid
        self.kubelet.reset()
        self._remove_everything()
        self.controllers.start()
        if not scheduler:
            self.scheduler.stop()
        elif not self.scheduler.runs_defaults:
            self.scheduler.start()
        self.apiserver.forget_requests()

    def rest(self):
        """Stop all but etcd, until the next reset."""
        for server in (self.controllers, self.scheduler, self.apiserver):
            server.stop()

    def enable_admission(self, *plugins):
        """Restart with these admission plugins too, until the next reset. Takes some seconds."""
        self.controllers.stop()
        self.scheduler.stop()
        self.apiserver.admission_plugins = plugins
        self.apiserver.restart()
        self.controllers.start()
        self.scheduler.start()

    def _added_keys(self):
        added = self.etcd.stored_keys() - self._own_keys
        return [key for key in added if not key.startswith(SERVER_KEYS)]

    def _remove_everything(self):
        # First, or a policy could refuse the probes below, and the next test's first objects.
        if policies := [key for key in self._added_keys() if "/validatingadmissionpolic" in key]:
            self.etcd.delete(policies)
            admission.catch_up(self.api)
        while owners := [key for key in self._added_keys() if key.split("/")[2] in OWNER_FOLDERS]:
            self.etcd.delete(sorted(owners))  # Deployments before their ReplicaSets
            self.controllers.catch_up()
        self.etcd.delete_events()
        self.etcd.delete(self._added_keys())

        def cache_is_empty():
            # A controller that was in mid-sync may have made one more pod.
            self.etcd.delete(self._added_keys())
            return not any(self.api.list(kind, resourceVersion="0") for kind in ("Pod", "Node"))

        eventually(cache_is_empty, "the cluster to be empty")

    def stage(self, *manifests):
        """Add objects, or lists of them, as written. Missing namespaces are created."""
        staging.stage(self, list(flatten(manifests)))

    def pods(self, namespace=None, **labels):
        """The pods that have these labels and are not terminating."""
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        found = self.api.list("Pod", namespace, labelSelector=selector)
        return [pod for pod in found if not is_terminating(pod)]

    def placement(self, namespace=None, **labels):
        """{"namespace/name": node, or None while Pending}."""
        return {key_of(pod): node_of(pod) for pod in self.pods(namespace, **labels)}

    def wait_for_ready(self, count, namespace=None, **labels):
        """Wait until there are exactly `count` such pods, all Ready, and return them."""

        def all_ready():
            pods = self.pods(namespace, **labels)
            assert len(pods) == count, f"{len(pods)} pods"
            assert not (late := [key_of(pod) for pod in pods if not is_ready(pod)]), late
            return [pods]

        return eventually(all_ready, f"{count} Ready pods", timeout=120)[0]

    def evicted(self):
        """The "namespace/name" of each eviction that the server has granted, in order."""
        return [
            each.key
            for each in self.apiserver.writes()
            if each.resource == "pods/eviction" and each.status < 300 and "dryRun" not in each.uri
        ]

    def kubeconfig_with(self, token):
        path = self.directory / f"kubeconfig-{uuid.uuid4().hex[:8]}"
        return access.write_kubeconfig(path, self.apiserver.url, self.apiserver.ca_file, token)

    def token_of(self, service_account, namespace="kube-system"):
        path = self.api.path("ServiceAccount", service_account, namespace) + "/token"
        return self.api.request("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig_of(self, service_account, namespace="kube-system"):
        """A kubeconfig for a service account that exists."""
        return self.kubeconfig_with(self.token_of(service_account, namespace))

    def kubeconfig_allowing(self, rules):
        """A kubeconfig for a new service account that has only these cluster-wide rules."""
        name = f"user-{uuid.uuid4().hex[:8]}"
        access.grant(self.api, name, "kube-system", rules)
        return self.kubeconfig_of(name)

    def kubectl(self, *arguments, stdin=""):
        result = run([program("kubectl"), "--kubeconfig", self.kubeconfig, *arguments], stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout
