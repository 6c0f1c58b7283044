"""ClusterState: every record, with the indexes and sums that make questions cheap.

One state serves a watch cache and the planner alike. The planner books moves inside a trial,
which logs each change and undoes it on exit, so nothing is ever copied. One thread owns a state.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from functools import cached_property, wraps
from itertools import chain
from typing import Any, TypeVar, TypeVarTuple

from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._cluster.cohorts import Cohorts, Query
from restow._cluster.columns import FenceTest, NodeColumns, Vector
from restow._cluster.controller import Controller
from restow._cluster.devices.claims import CLAIM
from restow._cluster.devices.use import ASSUMED, DeviceUse
from restow._cluster.load.tracking import Loads
from restow._cluster.node import FenceMark, Node
from restow._cluster.occupancy import Occupancy
from restow._cluster.pod import Pod, PodRef
from restow._cluster.records import Budget, Namespace, Record, Service, Unreadable
from restow._cluster.selectors import SelectorIndex
from restow._cluster.shape import Shape
from restow._cluster.versions import DEFAULT_VERSION, Version

_R = TypeVar("_R")
_Arguments = TypeVarTuple("_Arguments")
_Key = tuple[str, str]
_NONE: Mapping[str, Record] = {}
_SPARE_SHAPES, _MOST_SHAPES_CACHED = 512, 20_000
_PODS_OF = operator.attrgetter("pods")


class Unread(StrEnum):
    """Why nothing is known of a kind."""

    FORBIDDEN = "forbidden"  # the role may not list it
    ABSENT = "absent"  # a dump has none, and doesn't say whether it asked


class Trial:
    """Undoes on exit what changed inside it. With `keep`, that stands until an outer trial ends."""

    __slots__ = ("_columns", "_node_revision", "_outer", "_state", "keep")

    def __init__(self, state: "ClusterState") -> None:
        self._state, self.keep = state, False

    def __enter__(self) -> "Trial":
        state = self._state
        self._columns, self._node_revision = state._columns, state.revisions["Node"]
        self._outer, state._undo = state._undo, []
        return self

    def __exit__(self, *_: object) -> None:
        state = self._state
        undo, state._undo = state._undo or [], None
        if not self.keep:
            while undo:
                operator.call(*undo.pop())
            if state.revisions["Node"] != self._node_revision:
                # The nodes are as they were, so the old columns and their caches are valid.
                state._set_columns(self._columns)
        elif self._outer is not None:
            self._outer.extend(undo)
        state._undo = self._outer


def once_per_shape(
    compute: Callable[["ClusterState", Shape], _R],
) -> Callable[["ClusterState", Shape], _R]:
    """Cache an answer by shape, until a record other than a pod, a node or a device claim changes.

    The answer may depend on those records and on the version, and not on `unread`.
    """

    @wraps(compute)
    def recall(state: "ClusterState", shape: Shape) -> _R:
        answers = state._by_shape[compute]
        answer: _R = answers.get(shape, answers)
        if answer is answers:
            # A long-running process must not keep the shapes of many pods that have gone.
            if len(answers) >= min(_SPARE_SHAPES + 2 * len(state.cohorts), _MOST_SHAPES_CACHED):
                answers.clear()
            answer = answers[shape] = compute(state, shape)
        return answer

    return recall


class ClusterState:
    def __init__(self) -> None:
        self._version = DEFAULT_VERSION
        self.unread: dict[str, Unread] = {}
        self.incomplete = ""  # why a dump can't hold all of its cluster's pods, if it can't
        self.unpatchable: frozenset[str] = frozenset()  # namespaces whose pods we may only evict
        self.loads = Loads()
        self.devices = DeviceUse(self.pod)
        self.unreadable_count = 0
        self.cohorts = Cohorts(self.namespace_labels)
        self.nominated: dict[Pod, None] = {}  # unbound pods that wait for room on a chosen node
        self.terminating: dict[Pod, None] = {}
        # A counter for each kind but Pod. It goes up with each change, so that caches can tell.
        self.revisions: defaultdict[str, int] = defaultdict(int)
        self._by_shape: defaultdict[object, dict[Shape, Any]] = defaultdict(dict)
        # By kind, namespace and name: a tuple for a key would take half the room of a record.
        self._records: defaultdict[str, dict[str, dict[str, Record]]] = defaultdict(dict)
        self._pods: dict[str, dict[str, Pod]] = {}
        self._pods_by_node: dict[str, dict[Pod, None]] = {}
        self._selectors: defaultdict[str, SelectorIndex[_Key]] = defaultdict(SelectorIndex)
        self._attached: dict[type, Any] = {}
        self._columns: NodeColumns | None = None
        self._occupancy: Occupancy | None = None
        # Each step is a function and its arguments: a closure would take five times the room.
        self._undo: list[tuple[Any, ...]] | None = None

    def put(self, kind: str, record: Record) -> None:
        """Add a record, or replace the one of its name."""
        if isinstance(record, Pod):
            if earlier := self.pod(record.shape.namespace, record.name):
                self._unlink(earlier)
            self._link(record)
        else:
            self._store(kind, (record.namespace, record.name), record)

    def delete(self, kind: str, namespace: str, name: str) -> None:
        if kind != "Pod":
            self._store(kind, (namespace, name), None)
        elif pod := self.pod(namespace, name):
            self._unlink(pod)

    def set_terminating(self, pod: Pod, terminating: bool = True) -> None:
        if pod.terminating != terminating:
            pod.terminating = terminating
            if terminating and pod in self.pods_on(pod.node):
                self.terminating[pod] = None
            else:
                self.terminating.pop(pod, None)
            if self._occupancy:
                self._occupancy.change(pod, 0, -1 if terminating else 1)
            if self.loads.attached:
                self.loads.change(pod, -1 if terminating else 1)
            self.on_rollback(ClusterState.set_terminating, self, pod, not terminating)

    def mark_fences(self, fences: Mapping[str, FenceMark | None]) -> None:
        """Change the fences of nodes. Unlike `put`, this keeps what is cached on the columns."""
        nodes = self.nodes
        named = (nodes.records[nodes.index[name]] for name in fences if name in nodes.index)
        if earlier := [node for node in named if node.fence_mark != fences[node.name]]:
            changed = [replace(node, fence_mark=fences[node.name]) for node in earlier]
            self._replace_nodes(changed)
            self._set_columns(nodes.with_fences_of(changed))
            self.on_rollback(ClusterState._replace_nodes, self, earlier)

    @contextmanager
    def ignoring_fences(self, test: FenceTest) -> Iterator[None]:
        """Open a trial in which the scheduler's model sees no fence that passes the test."""
        with self.trial():
            self.revisions["Node"] += 1
            self._set_columns(self.nodes.without_fences(test))
            yield

    def trial(self) -> Trial:
        """Open a trial, with `with`. Trials nest."""
        return Trial(self)

    def assign(self, holder: object, name: str, value: object) -> None:
        """Set an attribute of any object, so that rolling back a trial restores it too."""
        self.on_rollback(setattr, holder, name, getattr(holder, name))
        setattr(holder, name, value)

    def on_rollback(self, undo: Callable[[*_Arguments], object], *arguments: *_Arguments) -> None:
        """Let bookkeeping outside the state take part in the current trial."""
        if self._undo is not None:
            self._undo.append((undo, *arguments))

    def keys(self, kind: str) -> list[_Key]:
        held = self._pods if kind == "Pod" else self._records[kind]
        return [(namespace, name) for namespace, names in held.items() for name in names]

    def get(self, kind: str, of_type: type[_R], namespace: str, name: str) -> _R | None:
        record = self._records[kind].get(namespace, _NONE).get(name)
        return record if isinstance(record, of_type) else None

    def all(self, kind: str, of_type: type[_R]) -> Iterator[_R]:
        spaces = self._records[kind].values()
        return (it for space in spaces for it in space.values() if isinstance(it, of_type))

    def in_namespace(self, kind: str, of_type: type[_R], namespace: str) -> list[_R]:
        """The records of one kind in a namespace, in order of name."""
        records = self._records[kind].get(namespace)
        return (
            [it for _, it in sorted(records.items()) if isinstance(it, of_type)] if records else []
        )

    def require_every_pod(self, purpose: str) -> None:
        """Refuse an incomplete dump, for an answer that any missing pod could make untrue."""
        if self.incomplete:
            raise RestowError(
                f"the dump is incomplete: {self.incomplete}. {purpose} depends on every pod, so "
                "make the dump with `restow snapshot`, or with `kubectl get -A`"
            )

    def holds(self, kind: str, namespace: str) -> bool:
        """Whether a namespace has any record of this kind, other than a pod."""
        return namespace in self._records[kind]

    def unreadable(self) -> Iterator[tuple[str, Unreadable]]:
        return ((kind, each) for kind in self._records for each in self.all(kind, Unreadable))

    def pod(self, namespace: str, name: str) -> Pod | None:
        pods = self._pods.get(namespace)
        return pods.get(name) if pods else None

    def current(self, pod: Pod | PodRef) -> Pod | None:
        """Return the latest record of the pod with this UID, or None once it is gone."""
        pods = self._pods.get(pod.namespace)
        latest = pods.get(pod.name) if pods else None
        return latest if latest and latest.uid == pod.uid else None

    def pods(self) -> Iterator[Pod]:
        return (pod for pods in self._pods.values() for pod in pods.values())

    def pods_on(self, node: str) -> Collection[Pod]:
        """The pods on a node, in any phase. The pods on "" are those that are not bound."""
        return self._pods_by_node.get(node, ())

    def matching(self, query: Query) -> Iterator[Pod]:
        """The pods that match, in any phase, bound or not."""
        return chain.from_iterable(map(_PODS_OF, self.cohorts.find(query)))

    def count(self, query: Query, *, terminating: bool) -> Vector:
        """Count the unfinished pods that match, on each node. Read it before the next change."""
        return self.occupancy.tally(
            query,
            lambda: self.matching(query),
            lambda shape: self.cohorts.matches(query, shape),
            terminating=terminating,
        )

    def attach(self, value: object) -> None:
        """Store a higher layer's value, such as the journal. One value of each type is kept."""
        self._attached[type(value)] = value

    def attached(self, of_type: type[_R]) -> _R:
        """Return the attached value of this type, or attach an empty one."""
        if of_type not in self._attached:
            self.attach(of_type())
        value: _R = self._attached[of_type]
        return value

    @property
    def version(self) -> Version:
        return self._version

    @version.setter
    def version(self, version: Version) -> None:
        self._version = version
        self._by_shape.clear()
        vars(self).pop("occupancy", None)

    @cached_property
    def nodes(self) -> NodeColumns:
        if self._columns is None:
            self._columns = NodeColumns(self.all("Node", Node))
        return self._columns

    @cached_property
    def occupancy(self) -> Occupancy:
        """The sums by node. A new version or `nodes.index` makes a new object, and new caches."""
        earlier, index = self._occupancy, self.nodes.index
        # The count goes on, since a trial may give back the very columns that a cache was made on.
        revision = earlier.revision + 1 if earlier else 0
        if earlier and earlier.version != self.version:
            earlier = None
        if earlier and earlier.index is index:
            return earlier
        fresh = self._occupancy = Occupancy(index, self.version, revision)
        known = earlier.index if earlier else {}
        if earlier:
            fresh.carry_over(earlier)
        fresh.fill(pod for name in index if name not in known for pod in self.pods_on(name))
        return fresh

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.get("Namespace", Namespace, "", name)
        return namespace.labels if namespace else {"kubernetes.io/metadata.name": name}

    @once_per_shape
    def controller_of(self, shape: Shape) -> Controller | None:
        owner = shape.owner
        kind = owner.built_in_kind if owner else ""
        return self.get(kind, Controller, shape.namespace, owner.name) if owner and kind else None

    @once_per_shape
    def budgets_of(self, shape: Shape) -> tuple[Budget, ...]:
        return self._selecting("PodDisruptionBudget", Budget, shape)

    @once_per_shape
    def services_of(self, shape: Shape) -> tuple[Service, ...]:
        return self._selecting("Service", Service, shape)

    def _selecting(self, kind: str, of_type: type[_R], shape: Shape) -> tuple[_R, ...]:
        keys = sorted(self._selectors[kind].selecting(shape.namespace, shape.labels))
        return tuple(record for key in keys if (record := self.get(kind, of_type, *key)))

    def _replace_nodes(self, nodes: list[Node]) -> None:
        self._records["Node"][""].update({node.name: node for node in nodes})
        self.revisions["Node"] += 1

    def _set_columns(self, columns: NodeColumns | None) -> None:
        self._columns = columns
        for cached in ("nodes", "occupancy"):
            vars(self).pop(cached, None)

    def _store(self, kind: str, key: _Key, record: Record | None) -> None:
        (namespace, name), spaces = key, self._records[kind]
        earlier = spaces.get(namespace, _NONE).get(name)
        if record == earlier:
            return
        if record is not None:
            spaces.setdefault(namespace, {})[name] = record
        elif len(spaces[namespace]) > 1:
            del spaces[namespace][name]
        else:
            del spaces[namespace]
        self.revisions[kind] += 1
        if kind not in ("Node", CLAIM, ASSUMED):
            self._by_shape.clear()
        self.unreadable_count += isinstance(record, Unreadable) - isinstance(earlier, Unreadable)
        if isinstance(record, Budget | Service):
            self._selectors[kind].add(key, record.namespace, record.selector)
        elif isinstance(earlier, Budget | Service):
            self._selectors[kind].discard(key)
        elif kind == "Node":
            columns = self._columns
            self._set_columns(
                columns.with_status_of(record) if columns and isinstance(record, Node) else None
            )
        elif kind == "Namespace" and self._occupancy:
            self._occupancy.forget_tallies()
        elif kind in (CLAIM, ASSUMED):
            self.devices.store(key, record, assumed=kind == ASSUMED)
        self.on_rollback(ClusterState._store, self, kind, key, earlier)
        if kind == CLAIM and self.devices.supersedes_assumed(key, record):
            self._store(ASSUMED, key, None)

    def _link(self, pod: Pod) -> None:
        self.cohorts.add(pod)
        self._pods.setdefault(pod.shape.namespace, {})[pod.name] = pod
        self._pods_by_node.setdefault(pod.node, {})[pod] = None
        if not pod.node and pod.status.nominated_node:
            self.nominated[pod] = None
        if pod.terminating:
            self.terminating[pod] = None
        if self._occupancy:
            self._occupancy.change(pod, 1, 0 if pod.terminating else 1)
        if self.loads.attached and not pod.terminating:
            self.loads.change(pod, 1)
        if pod.name in self.devices.by_pod_name:
            self.devices.follow(pod, present=True)
        if self._undo is not None:
            self._undo.append((ClusterState._unlink, self, pod))

    def _unlink(self, pod: Pod) -> None:
        self.cohorts.remove(pod)
        namespace = pod.shape.namespace
        del self._pods[namespace][pod.name]
        if not self._pods[namespace]:
            del self._pods[namespace]
        self.nominated.pop(pod, None)
        self.terminating.pop(pod, None)
        del self._pods_by_node[pod.node][pod]
        if not self._pods_by_node[pod.node]:
            del self._pods_by_node[pod.node]
        if self._occupancy:
            self._occupancy.change(pod, -1, 0 if pod.terminating else -1)
        if self.loads.attached and not pod.terminating:
            self.loads.change(pod, -1)
        if pod.name in self.devices.by_pod_name:
            self.devices.follow(pod, present=False)
        self.on_rollback(ClusterState._link, self, pod)
