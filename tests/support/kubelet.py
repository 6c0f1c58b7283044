"""A stand-in for every node's kubelet: it starts bound pods and removes terminating ones."""

import contextlib
import itertools
import queue
import threading
import time
from datetime import UTC, datetime

from urllib3.exceptions import HTTPError

from tests.support.api import ApiError, is_terminating, node_of

# The scheduler places a replacement while the old pod still holds its room, as in a real cluster.
TERMINATION_SECONDS = 1.0
OUTCOMES = ("ready", "never-ready", "crashing")


class Kubelet:
    def __init__(self, api):
        self._api = api
        self._stopping = threading.Event()
        self._working = threading.RLock()
        self._due = queue.PriorityQueue()
        self._order = itertools.count()
        self.reset()
        for loop in (self._watch, self._work):
            threading.Thread(target=loop, daemon=True).start()

    def reset(self):
        self.termination_seconds = TERMINATION_SECONDS
        self._rules = [({}, "ready", 0.0)]

    def behave(self, outcome="ready", *, after=0.0, labels=None):
        """Give pods bound from now on (those with `labels`) an outcome, `after` some seconds."""
        if outcome not in OUTCOMES:
            raise ValueError(f"{outcome!r} is not one of {OUTCOMES}")
        self._rules.insert(0, (labels or {}, outcome, after))

    @contextlib.contextmanager
    def paused(self):
        with self._working:
            yield

    def stop(self):
        self._stopping.set()

    def _watch(self):
        while not self._stopping.is_set():
            with contextlib.suppress(ApiError, HTTPError):
                for change, pod in self._api.watch("Pod", resourceVersion="0"):
                    if change in ("ADDED", "MODIFIED") and node_of(pod):
                        self._notice(pod)
            self._stopping.wait(0.2)

    def _notice(self, pod):
        if is_terminating(pod):
            self._later(self.termination_seconds, lambda: self._remove(pod))
        elif pod["status"].get("phase") == "Pending" and "startTime" not in pod["status"]:
            labels = pod["metadata"].get("labels", {}).items()
            _, outcome, after = next(rule for rule in self._rules if rule[0].items() <= labels)
            self._later(after, lambda: self._start(pod, outcome))

    def _later(self, seconds, action):
        self._due.put((time.monotonic() + seconds, next(self._order), action))

    def _work(self):
        while not self._stopping.is_set():
            try:
                due, _, action = entry = self._due.get(timeout=0.5)
            except queue.Empty:
                continue
            if due > time.monotonic():
                self._due.put(entry)
                self._stopping.wait(0.02)
            else:
                self._attempt(action)

    def _attempt(self, action):
        try:
            with self._working:
                action()
        except (ApiError, HTTPError) as error:
            # A pod that has gone needs nothing, and one that has changed is noticed again.
            if getattr(error, "status", None) not in (404, 409):
                self._later(0.5, action)

    def _start(self, pod, outcome):
        metadata = pod["metadata"]
        path = self._api.path("Pod", metadata["name"], metadata["namespace"]) + "/status"
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        self._api.request("PATCH", path, {"metadata": unchanged, "status": started(pod, outcome)})

    def _remove(self, pod):
        metadata = pod["metadata"]
        self._api.delete(
            "Pod",
            metadata["name"],
            metadata["namespace"],
            gracePeriodSeconds=0,
            # Not the UID, which the next test may stage again.
            preconditions={"resourceVersion": metadata["resourceVersion"]},
        )


def started(pod, outcome="ready"):
    """The status that a kubelet reports for a pod with this outcome."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = outcome == "ready"
    container = {"ready": ready, "restartCount": 0, "state": {"running": {"startedAt": now}}}
    if outcome == "crashing":
        container |= {
            "restartCount": 3,
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": 1, "reason": "Error", "finishedAt": now}},
        }
    holds = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [
            {"type": name, "status": str(value), "lastTransitionTime": now}
            for name, value in holds.items()
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "imageID": "", **container}
            for each in pod["spec"]["containers"]
        ],
    }
