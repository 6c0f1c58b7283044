"""An in-memory cluster whose controllers, budgets, scheduler and metrics all follow its pods.

Events take the course that a plan assumes. The scheduler takes each replacement straight after its
eviction, before any other old pod of the batch has gone, and takes the first by name among tied
nodes. A replacement that has to wait for its own old pod is placed as if only that one had gone.
The scheduler never preempts. Pods start and stop within seconds.
"""

import copy
import json

from msgspec.structs import replace

from restow._base.clock import format_time
from restow._kube.errors import ApiError
from restow._rebalancer.cycle import run_cycle
from restow._stored.release import DELETION_COST
from tests.rebalancer.imagined import ImaginedCluster, merged
from tests.support.builders import flatten, record

BUDGET_REFUSES = "Cannot evict pod as it would violate the pod's disruption budget."
# Marks a StatefulSet's next pod while the old one still has the name.
NAMESAKE = "-next"
METRICS = "metrics.k8s.io/v1beta1"


def controller_of(pod):
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), None)


def is_live(pod):
    ended = pod["status"]["phase"] in ("Failed", "Succeeded")
    return not ended and "deletionTimestamp" not in pod["metadata"]


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any((it["type"], it["status"]) == ("Ready", "True") for it in conditions)


def unscheduled_copy(pod, name, now):
    """The pod that a controller makes from the same template."""
    new = copy.deepcopy(pod)
    new["metadata"] |= {"name": name, "uid": f"uid-{name}-{now}"}
    new["metadata"]["creationTimestamp"] = format_time(now)
    new["spec"].pop("nodeName", None)
    new["status"] = {"phase": "Pending"}
    return new


def scheduling_queue(state):
    waiting = (pod for pod in state.pods_on("") if pod.live)
    return sorted(waiting, key=lambda pod: (-(pod.shape.priority or 0), pod.created, pod.name))


class ControlledCluster(ImaginedCluster):
    """`cpu_use_millis` gives, by app, what each of its running pods really uses."""

    def __init__(self, objects, schedulers, cpu_use_millis=None):
        super().__init__(objects)
        self.schedulers, self.cpu_use_millis, self.stop_seconds = schedulers, cpu_use_millis, 2
        self.moved = []  # the first ancestor of each pod that was evicted or released, in order
        self.moved_at_readings = []  # how many had moved, each time that the pods' use was read
        self.ancestors = {name: name for name in self.pods}
        self._first_pods = copy.deepcopy(self.pods)
        self._others = {
            (it["kind"], it["metadata"]["name"]): copy.deepcopy(it)
            for it in flatten(objects)
            if it["kind"] not in ("Pod", "Node")
        }
        # By the name of a stopping pod: the pods that get a node when it has gone, on that node.
        self._promised = {}
        self.later(0, self._run_queue)

    def run(self, policy):
        """Run one cycle, and let the cluster come to rest."""
        self.catch_up()
        report = run_cycle(self.process(), policy, self.schedulers)
        self.idle(30)
        return report

    def catch_up(self, *_):
        """Like a watch, show a request's effects only after the request has been answered."""
        self._advance(self.time)
        return True

    # The API server

    def request(self, method, path, *, body=None, query=None, **more):
        if "custom.metrics.k8s.io" in path:
            return json.dumps(self._custom_metrics(path)).encode()
        name = path.rpartition("/")[2]
        if method != "PATCH" or "/pods/" not in path or name not in self.pods:
            answer = super().request(method, path, body=body, **more)
            if method == "PATCH" and "/nodes/" in path:
                self.later(0, self._run_queue)
            return answer
        pod = self.pods[name]
        patched = merged(pod, body)
        if not query:  # a query asks for a dry run
            was_controlled = bool(controller_of(pod))
            self.patches.append((name, body))
            pod.update(patched)
            self.later(0, self._follow_patch, pod, was_controlled)
        return json.dumps(merged(patched, {"metadata": {"resourceVersion": "1"}})).encode()

    def _evict(self, name, dry_run=False):
        if name not in self.pods:
            raise ApiError("", 404, b"not found")
        old = self.pods[name]
        if "deletionTimestamp" in old["metadata"]:
            return {}
        if self._budget_refuses(old):
            raise ApiError("", 429, json.dumps({"message": BUDGET_REFUSES}).encode())
        self.evicted.append((self.time, name))
        is_replaced = is_live(old) and bool(controller_of(old))
        old["metadata"]["deletionTimestamp"] = format_time(self.time + 30)
        self.later(0, self._follow_eviction, old, is_replaced)
        return {}

    # The disruption controller

    def _budgets(self):
        return [it for (kind, _), it in self._others.items() if kind == "PodDisruptionBudget"]

    def _healthy(self, budget):
        pods = (pod for pod in self.pods.values() if _selects(budget, pod))
        return sum(is_live(pod) and is_ready(pod) for pod in pods)

    def _budget_refuses(self, pod):
        return pod["status"]["phase"] == "Running" and any(
            self._healthy(budget) - is_ready(pod) < budget["status"]["desiredHealthy"]
            for budget in self._budgets()
            if _selects(budget, pod)
        )

    def _changed(self, change):
        super()._changed(change)
        for budget in self._budgets() if change.kind == "Pod" else ():
            status, healthy = budget["status"], self._healthy(budget)
            if healthy != status["currentHealthy"]:
                allowed = max(0, healthy - status["desiredHealthy"])
                status |= {"currentHealthy": healthy, "disruptionsAllowed": allowed}
                self.put(budget)

    # The controllers of workloads

    def _follow_eviction(self, old, is_replaced):
        name, owner = old["metadata"]["name"], controller_of(old)
        if owner or not old["metadata"].get("ownerReferences"):  # a released pod is listed already
            self.moved.append(self.ancestors[name])
        self.put(old)
        keeps_name = is_replaced and owner["kind"] == "StatefulSet"
        self.later(self.stop_seconds, self._end, old, keeps_name)
        if keeps_name:
            namesake = replace(record(self._successor(old, name)), name=name + NAMESAKE)
            self._promise_nodes(name, [*self._queue(), namesake])
        elif is_replaced:
            if job := self._others.get(("Job", owner["name"])):
                job["status"] = {"failed": job.get("status", {}).get("failed", 0) + 1}
                self.put(job)
            new = self._create_replacement(old)
            if not new.node:
                queue = self._queue()
                self._promise_nodes(name, queue[: queue.index(new) + 1])

    def _follow_patch(self, pod, was_controlled):
        self.put(pod)
        owner = controller_of(pod)
        if was_controlled and not owner:
            self.moved.append(self.ancestors[pod["metadata"]["name"]])
            self._create_replacement(pod)
        elif owner and not was_controlled:
            self._scale_down(owner)
        else:
            self._run_queue()

    def _scale_down(self, owner):
        """A ReplicaSet that has adopted a pod again deletes the one that is worth least."""

        def worth(pod):
            meta = pod["metadata"]
            cost = int(meta.get("annotations", {}).get(DELETION_COST, 0))
            return "nodeName" in pod["spec"], is_ready(pod), cost, -record(pod).created

        own = [pod for pod in self.pods.values() if is_live(pod) and controller_of(pod) == owner]
        if len(own) > self._others[owner["kind"], owner["name"]]["spec"]["replicas"]:
            surplus = min(own, key=worth)
            surplus["metadata"]["deletionTimestamp"] = format_time(self.time + 30)
            self.put(surplus)
            self.later(self.stop_seconds, self._end, surplus, False)

    def _create_replacement(self, old):
        name = f"{old['metadata']['labels']['app']}-new{next(self._numbers)}"
        new = self._successor(old, name)
        self.put(new)
        self._bind(new, self._choose_node(record(new)))
        return self.state.pod(new["metadata"]["namespace"], name)

    def _successor(self, old, name):
        ancestor = self.ancestors[name] = self.ancestors[old["metadata"]["name"]]
        return unscheduled_copy(self._first_pods[ancestor], name, self.time)

    def _end(self, old, keeps_name):
        name = old["metadata"]["name"]
        self._remove(old)
        if keeps_name:
            self.put(self._successor(old, name))
        for pod in self._promised.pop(name, ()):
            self._bind(self.pods[pod.name.removesuffix(NAMESAKE)], pod.node)
        self.later(0, self._run_queue)

    # The scheduler

    def _queue(self):
        promised = {pod.name for pods in self._promised.values() for pod in pods}
        return [pod for pod in scheduling_queue(self.state) if pod.name not in promised]

    def _promise_nodes(self, old_name, pods):
        """Choose now, in this order, where these pods go once the old pod has gone."""
        promised = self._promised[old_name] = []
        for pod in pods:
            if node := self._choose_node(pod, without=old_name):
                promised.append(replace(pod, node=node))

    def _choose_node(self, pod, without=""):
        state, profile = self.state, self.schedulers.profile(pod.shape.scheduler_name)
        with state.trial():
            state.delete("Pod", pod.namespace, without)
            for old_name, pods in self._promised.items():
                for promised in pods:
                    state.put("Pod", promised)
                    if promised.node == self.pods[old_name]["spec"]["nodeName"]:
                        state.delete("Pod", pod.namespace, old_name)  # the two never run together
            feasible = profile.feasible(pod, state)
            if not feasible.any():
                return None
            return min(state.nodes.names[at] for at in profile.best(pod, state, feasible))

    def _bind(self, pod, node):
        if node:
            pod["spec"]["nodeName"] = node
            self.enter(pod, "creating")
            for seconds, stage in self.starts(pod["metadata"]["labels"]["app"], node):
                self.later(seconds, self.enter, pod, stage)

    def _run_queue(self):
        for pod in self._queue():
            if node := self._choose_node(pod):
                self._bind(self.pods[pod.name], node)
                self.later(0, self._run_queue)  # its arrival may even out another pod's spread

    # metrics-server and the Prometheus adapter

    def _use_millis(self, pod):
        running = pod["status"]["phase"] == "Running"
        return running * self.cpu_use_millis[pod["metadata"]["labels"]["app"]]

    def _node_use_millis(self, node):
        pods = (pod for pod in self.pods.values() if pod["spec"].get("nodeName") == node)
        return sum(map(self._use_millis, pods))

    def stream(self, path, *_, **__):
        def usage(millis):
            return {"usage": {"cpu": f"{millis}m", "memory": "1Mi"}}

        if path.endswith("/nodes"):
            kind = "NodeMetrics"
            items = [
                {"metadata": {"name": name}} | usage(self._node_use_millis(name))
                for name in self.nodes
            ]
        else:
            kind = "PodMetrics"
            self.moved_at_readings.append(len(self.moved))
            items = [
                {"metadata": pod["metadata"], "containers": [usage(self._use_millis(pod))]}
                for pod in self.pods.values()
                if pod["status"]["phase"] == "Running"
            ]
        sampled = {"timestamp": format_time(self.time), "window": "15s"}
        listed = {"apiVersion": METRICS, "kind": f"{kind}List", "metadata": {}}
        yield json.dumps(listed | {"items": [item | sampled for item in items]}).encode()

    def _custom_metrics(self, path):
        if "/nodes/" not in path:
            return {"preferredVersion": {"version": "v1beta2"}}
        nodes, sampled = self.state.nodes, {"timestamp": format_time(self.time), "window": 15}
        shares = {
            name: min(1, self._node_use_millis(name) / room) if "cpu" in path else 0.01
            for name, room in zip(nodes.names, nodes.allocatable("cpu").tolist(), strict=True)
        }
        return {
            "items": [
                {"describedObject": {"name": name}, "value": f"{round(share * 1000)}m"} | sampled
                for name, share in shares.items()
            ]
        }


def _selects(budget, pod):
    return budget["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
