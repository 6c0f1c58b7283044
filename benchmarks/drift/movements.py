"""Watch which pods leave and which land during one cycle, whoever evicts them."""

import threading
from collections import Counter

from benchmarks.drift.faults import workload_of
from tests.support.api import is_terminating, node_of
from tests.support.waiting import eventually


class Movements:
    """A context manager; afterwards `left` and `landed` count pods by (workload, node)."""

    def __init__(self, api):
        self._api = api
        listing = api.request("GET", api.path("Pod"))
        self._version = listing["metadata"]["resourceVersion"]
        self._bound = {pod["metadata"]["uid"] for pod in listing["items"] if node_of(pod)}
        self._leaving = set()
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self.left, self.landed = Counter(), Counter()

    def __enter__(self):
        self._watcher.start()
        return self

    def __exit__(self, failure, *_):
        if not failure:
            uids = {pod["metadata"]["uid"] for pod in self._api.list("Pod") if node_of(pod)}
            eventually(lambda: self._bound - self._leaving == uids, "the watch to catch up")
        self._done.set()
        self._watcher.join()

    def returns(self):
        """Landings of a workload on a node that it left."""
        return self.left & self.landed

    def _watch(self):
        while not self._done.is_set():
            events = self._api.watch("Pod", resourceVersion=self._version, timeoutSeconds=1)
            for _, pod in events:
                if self._done.is_set():
                    return
                self._version = pod["metadata"]["resourceVersion"]
                if node_of(pod):
                    self._notice(pod)

    def _notice(self, pod):
        uid, place = pod["metadata"]["uid"], (workload_of(pod), node_of(pod))
        if uid not in self._bound:
            self.landed[place] += 1
            self._bound.add(uid)
        if is_terminating(pod) and uid not in self._leaving:
            self.left[place] += 1
            self._leaving.add(uid)
