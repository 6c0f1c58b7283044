"""RemoveDuplicates: spread the replicas of one workload that share a node."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod
from restow._cluster.requests import Role
from restow._cluster.shape import Shape
from restow._cluster.wire import Owner
from restow._policy.args import Namespaces
from restow._strategies.framework.proposals import Complaint
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import View


class RemoveDuplicates(Strategy, frozen=True, kw_only=True):
    """Spread the replicas of one workload that share a node."""

    extension_point = "balance"

    namespaces: Namespaces = Namespaces()
    """Only pods of the namespaces in `include`, or of those not in `exclude`, may move."""
    exclude_owner_kinds: tuple[str, ...] = ()
    """Pods of these kinds of owner stay."""

    def start(self, view: View) -> Survey:
        return _Duplicates(self, view)

    def covers(self, shape: Shape) -> bool:
        excluded = any(owner.kind in self.exclude_owner_kinds for owner in shape.owners)
        return bool(shape.owners) and not excluded and self.namespaces.admits(shape.namespace)


class _Group(NamedTuple):
    """Identifies pods that duplicate each other: they share owners and images."""

    namespace: str
    owners: tuple[Owner, ...]
    images: tuple[str, ...]

    def has(self, shape: Shape) -> bool:
        return self.owners[0] in shape.owners and _group_of(shape) == self


@lru_cache(maxsize=4096)
def _group_of(shape: Shape) -> _Group:
    images = (each.image for each in shape.containers if each.needs.role is Role.APP)
    owners = sorted(shape.owners, key=lambda owner: (owner.kind, owner.name))
    return _Group(shape.namespace, tuple(owners), tuple(sorted(images)))


class _Duplicates(Survey):
    def __init__(self, rule: RemoveDuplicates, view: View) -> None:
        self._rule, self._view = rule, view
        places: defaultdict[_Group, list[str]] = defaultdict(list)
        for cohort in view.state.cohorts:
            if rule.covers(cohort.shape):
                places[_group_of(cohort.shape)] += [pod.node for pod in cohort.pods if pod.live]
        self._crowded = sorted(
            (group for group, nodes in places.items() if len(set(nodes)) < len(nodes)),
            key=lambda group: (group.namespace, [o.name for o in group.owners], group.images),
        )
        # A cache of the groups that have at most one pod on any node. `_seen` says as of when.
        self._spread_out: set[_Group] = set()
        self._seen = view.state.occupancy, view.state.occupancy.revision

    def complaints(self) -> Iterator[Complaint]:
        for group in self._crowded:
            if not self._is_spread_out(group):
                yield from self._surplus_of(group)

    def objects_to(self, pod: Pod) -> Mask | None:
        if not self._rule.covers(pod.shape):
            return None
        if (nodes := int(np.count_nonzero(self._usable(pod.shape)))) < 2:
            return None
        counts = self._counts(_group_of(pod.shape))
        allowance = self._share(counts, nodes)
        return self._view.listed & (counts >= max(allowance, counts[self._view.place(pod)] - 1))

    def gain(self, pod: Pod) -> float:
        if not self._rule.covers(pod.shape):
            return 0
        counts = self._counts(_group_of(pod.shape))
        if (here := int(counts[self._view.place(pod)])) < 2:
            return 0
        return here > self._share(counts, max(1, int(np.count_nonzero(self._usable(pod.shape)))))

    def _is_spread_out(self, group: _Group) -> bool:
        occupancy, (earlier, revision) = self._view.state.occupancy, self._seen
        changes = occupancy.changes_since(revision) if occupancy is earlier else None
        self._seen = occupancy, occupancy.revision
        if changes is None:
            self._spread_out.clear()
        elif changes:
            self._spread_out -= {_group_of(shape) for shape in {each.shape for each in changes}}
        if group not in self._spread_out:
            nodes = [pod.node for pod in self._members(group) if not pod.terminating]
            if len(set(nodes)) == len(nodes):
                self._spread_out.add(group)
        return group in self._spread_out

    def _surplus_of(self, group: _Group) -> Iterator[Complaint]:
        pods = [pod for pod in self._view.among(self._members(group)) if pod.live]
        on_node = Counter(pod.node for pod in pods)
        if not any(self._view.unparked(pod for pod in pods if on_node[pod.node] > 1)):
            return
        # Protected pods don't count against the others. They are judged apart, to show as held.
        sides: tuple[defaultdict[str, list[Pod]], ...] = (defaultdict(list), defaultdict(list))
        for pod in pods:
            sides[not pod.planned and self._view.protected(pod)][pod.node].append(pod)
        for by_node in filter(None, sides):
            yield from self._surplus(group, by_node)

    def _surplus(self, group: _Group, by_node: dict[str, list[Pod]]) -> Iterator[Complaint]:
        view = self._view
        shapes = {pod.shape for pods in by_node.values() if len(pods) > 1 for pod in pods}
        usable = view.state.nodes.nowhere
        for shape in {(it.node_rule, it.tolerations, it.footprint): it for it in shapes}.values():
            if np.count_nonzero(own := self._usable(shape)) > 1:
                usable = usable | own
        if not usable.any():
            return
        size, nodes = sum(map(len, by_node.values())), int(np.count_nonzero(usable))
        allowance = -(-size // nodes)
        crowded = (name for name, pods in by_node.items() if len(pods) > allowance)
        for name in sorted(crowded, key=lambda name: (-len(by_node[name]), name)):
            here = len(by_node[name])
            for pod in view.due(view.in_order(by_node[name])):
                yield Complaint(
                    pod,
                    f"{name} holds {here} of its {size} replicas; its share is {allowance}",
                    cured_on=partial(self._emptier, group, view.place(pod), nodes),
                    uncured="which would then hold more than its share, or as many of its replicas",
                )
                here -= view.moved(pod)
                if here <= allowance:
                    break

    def _members(self, group: _Group) -> Iterator[Pod]:
        cohorts = self._view.state.cohorts.find(group.owners[0])
        return (pod for cohort in cohorts if group.has(cohort.shape) for pod in cohort.pods)

    def _counts(self, group: _Group) -> Vector:
        members = partial(self._members, group)
        return self._view.state.occupancy.tally(group, members, group.has, terminating=False)

    def _emptier(self, group: _Group, source: int, nodes: int) -> Mask:
        """Return the nodes below their share that would still hold fewer than `source` does now."""
        counts = self._counts(group)
        return counts < min(int(counts[source]) - 1, self._share(counts, nodes))

    def _share(self, counts: Vector, nodes: int) -> int:
        """Return how many of the pods each node would hold in an even spread, rounded up."""
        return -(-int(counts @ self._view.listed) // nodes)

    def _usable(self, shape: Shape) -> Mask:
        """Return the nodes that could hold such a pod if they were empty."""
        nodes, asked = self._view.state.nodes.unfenced, shape.requests

        def find() -> Mask:
            allowed = nodes.admitting(shape.node_rule) & nodes.tolerated_by(shape.tolerations)
            large_enough = np.all([nodes.allocatable(it) >= asked[it] for it in asked], axis=0)
            return np.asarray(self._view.listed & allowed & large_enough)

        rules = self._view.node_selector, shape.node_rule, shape.tolerations, shape.footprint
        return nodes.cached(("usable when empty", *rules), find)
