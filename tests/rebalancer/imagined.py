"""A cluster that exists only in memory, on a clock that jumps, to run whole cycles against.

It stands in for the API client, the watch cache and the clock at once. Its controllers replace an
evicted pod, its scheduler is our own model, and its kubelets do as `starts` says.
"""

import copy
import heapq
import itertools
import json
import threading
from collections import Counter, defaultdict

import msgspec

from restow._base.clock import Clock, format_time
from restow._base.errors import RestowError
from restow._kube.cache import Change
from restow._kube.client import always
from restow._kube.errors import ApiError, StoppedError
from restow._rebalancer.cycle import run_cycle
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.run import Run, RunOptions
from restow._scheduler_model.profiles import Schedulers
from tests.support.builders import NAMESPACE, NOW, cluster, flatten, record
from tests.support.plans import policy

WAITING = {
    "creating": "ContainerCreating",
    "no-image": "ImagePullBackOff",
    "crashing": "CrashLoopBackOff",
}


class KilledError(BaseException):
    """The process dies here."""


def merged(written, patch):
    """As a merge patch is applied."""
    if not isinstance(patch, dict):
        return patch
    written = written or {}
    changed = {key: merged(written.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in (written | changed).items() if value is not None}


class ImaginedCluster(Clock):
    timeout, namespace, breaks, problem, clock_offset = 30.0, "", 0, "", 0

    def __init__(self, *objects):
        objects = copy.deepcopy(objects)
        self.state, self.listeners, self.time = cluster(*objects), [], NOW
        self.pods = {it["metadata"]["name"]: it for it in flatten(objects) if it["kind"] == "Pod"}
        self.nodes = {it["metadata"]["name"]: it for it in flatten(objects) if it["kind"] == "Node"}
        self.patches = []  # each with the name of its object
        self.refuses_patch = lambda name: None  # an error
        # Given a new pod's app and node: after how many seconds it enters which state.
        self.starts = lambda app, node: [(2, "ready")]
        self.admits = lambda app: True
        self.refuses = lambda name: None  # an error for an eviction
        self.on_step = lambda: None  # called at every request and wait
        self.stop_seconds, self.may_store, self.may_create = 1, True, True
        self.config_map, self.evicted, self.events = None, [], []
        self.most_down, self.went_down = 0, set()
        self._serving = set(self.available())
        self._agenda, self._numbers = [], itertools.count()

    def process(self):
        run = Run(self, RunOptions(once=False), threading.Event(), meter=CycleMetrics(), clock=self)
        run.cache, run.events, run.watching = self, self, True
        self.listeners.clear()
        return run

    def cycle(self, strategies, run=None, **options):
        """One cycle, by default in a process of its own, as a CronJob runs it."""
        return run_cycle(run or self.process(), policy(strategies, **options), Schedulers.default())

    def put(self, *objects):
        for written in flatten(objects):
            made = record(written)
            if written["kind"] in ("Pod", "Node"):
                (self.pods if written["kind"] == "Pod" else self.nodes)[made.name] = written
            self.state.put(written["kind"], made)
            self._changed(Change(written["kind"], made.namespace, made.name, made))

    def stream(self, path, wanted):
        raise RestowError(f"nothing serves {path}")

    def delete_workload(self, app):
        for pod in [it for it in self.pods.values() if it["metadata"]["labels"]["app"] == app]:
            self._remove(pod)
        self.state.delete("ReplicaSet", NAMESPACE, app)

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._agenda, (self.time + seconds, next(self._numbers), action, arguments))

    def now(self):
        return self.time

    monotonic = now

    def idle(self, seconds):
        self.on_step()
        # Nothing happens between two events, so a long wait takes few steps.
        self._advance(self.time + max(seconds, 1))

    def _advance(self, until):
        while self._agenda and self._agenda[0][0] <= until:
            self.time, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
        self.time = until

    def catch_up(self, *_):
        return True

    def record(self, subject, event_type, reason, action, note):
        self.events.append((subject.kind, subject.name, event_type, reason, note))

    def allows(self, *_, **__):
        return True

    def get(self, path, into, *_, **__):
        if "configmaps" in path:
            return self.decode(self.request("GET", path), into, path)
        return msgspec.convert({"major": "1", "minor": "34", "gitVersion": "v1.34.3"}, into)

    def decode(self, body, into, _):
        return msgspec.json.decode(body, type=into)

    def request(self, method, path, *, body=None, wanted=always, query=None, **_):
        self.on_step()
        if not wanted():
            raise StoppedError
        if path.endswith("/eviction"):
            answer = self._evict(body["metadata"]["name"], dry_run=bool(query))
        elif "/nodes/" in path or "/pods/" in path:
            answer = self._patch(self.nodes if "/nodes/" in path else self.pods, path, body)
        else:
            answer = self._store(method, body)
        self.on_step()
        return json.dumps(answer).encode()

    def _patch(self, stored, path, body):
        name = path.rpartition("/")[2]
        if name not in stored:
            raise ApiError("", 404, b"not found")
        if body:
            if error := self.refuses_patch(name):
                raise error
            self.patches.append((name, body))
            stored[name].update(merged(stored[name], body))
            self.put(stored[name])
        return merged(stored[name], {"metadata": {"resourceVersion": "1"}})

    def _store(self, method, body):
        stored = self.config_map
        if not self.may_store:
            raise ApiError("", 403, b"forbidden")
        if method == "GET":
            if stored is None:
                raise ApiError("", 404, b"not found")
            return stored
        if method == "POST" and not self.may_create:
            raise ApiError("", 403, b"forbidden")
        version = stored["metadata"]["resourceVersion"] if stored else None
        if body["metadata"].get("resourceVersion") != version:
            raise ApiError("", 409, b"conflict")
        self.config_map = json.loads(msgspec.json.encode(body))
        self.config_map["metadata"]["resourceVersion"] = str(next(self._numbers))
        return self.config_map

    def _evict(self, name, dry_run=False):
        if error := self.refuses(name):
            raise error
        if dry_run:
            return {}
        old = self.pods[name]
        self.evicted.append((self.time, name))
        old["metadata"]["deletionTimestamp"] = format_time(self.time + 30)
        self.put(old)
        self.later(self.stop_seconds, self._remove, old)
        owners = old["metadata"].get("ownerReferences", ())
        for owner in [it for it in owners if it["kind"] != "ConfigMap"][:1]:
            stateful = owner["kind"] in ("StatefulSet", "StrimziPodSet")
            self.later(self.stop_seconds if stateful else 0, self._replace, old, stateful)
        return {}

    def _remove(self, old):
        meta = old["metadata"]
        del self.pods[meta["name"]]
        self.state.delete("Pod", meta["namespace"], meta["name"])
        self._changed(Change("Pod", meta["namespace"], meta["name"], None))

    def _replace(self, old, keeps_name):
        app, number = old["metadata"]["labels"]["app"], next(self._numbers)
        if not self.admits(app):
            self.later(20, self._replace, old, keeps_name)
            return
        new = copy.deepcopy(old)
        meta = new["metadata"]
        del meta["deletionTimestamp"], new["spec"]["nodeName"]
        name = meta["name"] if keeps_name else f"{app}-new{number}"
        meta |= {"name": name, "uid": f"uid-{number}", "creationTimestamp": format_time(self.time)}
        new["status"] = {"phase": "Pending"}
        self._schedule(new)

    def _schedule(self, new):
        made, profile = record(new), Schedulers.default().profile("default-scheduler")
        if (feasible := profile.feasible(made, self.state)).any():
            node = self.state.nodes.names[profile.best(made, self.state, feasible)[0]]
            new["spec"]["nodeName"] = node
            for seconds, stage in [(0, "creating"), *self.starts(made.shape.labels["app"], node)]:
                self.later(seconds, self.enter, new, stage)
        else:
            self.later(10, self._schedule, new)
        self.put(new)

    def enter(self, pod, stage):
        if self.pods.get(pod["metadata"]["name"]) is not pod:
            return
        state = {"waiting": {"reason": WAITING[stage]}} if stage in WAITING else {}
        ready = {"type": "Ready", "status": str(stage == "ready")}
        before = next(iter(pod["status"].get("containerStatuses", ())), {})
        crashed = before.get("state") == {"waiting": {"reason": WAITING["crashing"]}}
        restarts = before.get("restartCount", 0) + crashed
        pod["status"] = {
            "phase": "Pending" if stage in ("creating", "no-image") else "Running",
            "startTime": pod["metadata"]["creationTimestamp"],
            "conditions": [ready | {"lastTransitionTime": format_time(self.time)}],
            "containerStatuses": [{"name": "app", "restartCount": restarts, "state": state}],
        }
        self.put(pod)

    def available(self):
        ready = defaultdict(bool, {it.name: it.ready for it in self.state.nodes.records})
        serving = (it for it in self.state.pods() if it.ready and it.live and ready[it.node])
        return Counter(pod.shape.labels.get("app") for pod in serving)

    def _changed(self, change):
        down = self._serving - set(self.available())
        self.most_down, self.went_down = max(self.most_down, len(down)), self.went_down | down
        for listener in list(self.listeners):
            listener(change)
