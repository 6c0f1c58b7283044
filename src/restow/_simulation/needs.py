"""The fewest nodes to add, like those that the cluster has, so that no pod lacks room.

First-fit decreasing proposes the nodes, and the caller's own rehearsal judges each proposal. So
the answer is known to be enough. It is the least that a bounded search finds, not a proven least.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Final

from restow._base.phrases import count, series
from restow._cluster.node import Node
from restow._cluster.placement import ZONE
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._planning.landing.pending import book_pending
from restow._scheduler_model.devices.room import Resource, asked, free, kinds_for, supply
from restow._scheduler_model.placing import Placer, queued
from restow._scheduler_model.profiles import Schedulers
from restow._simulation.nodes import change_nodes
from restow._simulation.scenario import Addition, Scenario

_MOST_ROUNDS: Final = 12
_USUAL_TRIES: Final = 24
_MOST_TRADED: Final = (
    2  # The search may swap up to this many nodes, plus one, for this many others.
)

_Added = Counter[str]  # how many nodes are added, by the name of their model


@dataclass(frozen=True, slots=True)
class Need:
    like: str
    zone: str | None
    count: int

    def __str__(self) -> str:
        where = f" in {self.zone}" if self.zone else ""
        return f"{count(self.count, 'node')} like {self.like}{where}"


def advice(needs: Sequence[Need]) -> str:
    """Describe the nodes to add, as in `add 1 node like n7 in eu-1a`."""
    return f"add {series([str(each) for each in needs], most=len(needs))}"


def needs_of_pending(state: ClusterState, schedulers: Schedulers) -> tuple[Need, ...]:
    """Return the nodes that would let the Pending pods run. The state is left as it was."""

    def still_pending() -> list[Pod]:
        book_pending(state, schedulers)
        return queued(state)

    return fewest_nodes(state, schedulers, still_pending) if queued(state) else ()


def fewest_nodes(
    state: ClusterState,
    schedulers: Schedulers,
    rehearse: Callable[[], Sequence[Pod]],
    tries: int = _USUAL_TRIES,
    leaving: Container[str] = (),
) -> tuple[Need, ...]:
    """Search for the nodes to add. Pods that no new node would help are left out of account.

    `rehearse` is called in a trial, with nodes added, and returns the unbound pods that lack room.
    At most `tries` rehearsals are spent on doing with fewer nodes than first sufficed. A node that
    is `leaving` serves as a model only if no other is like it.
    """

    def lacking_with(added: _Added) -> dict[str, Pod]:
        with state.trial():
            _add(state, added)
            return {pod.lineage: pod for pod in rehearse()}

    added: _Added = Counter()
    lacking = lacking_with(added)
    models = _models(state, list(lacking.values()), leaving)
    for _ in range(_MOST_ROUNDS):
        if not (more := _pack(state, schedulers, list(lacking.values()), models)):
            break
        after = lacking_with(added + more)
        if after.keys() >= lacking.keys():
            # The rehearsal refuses these nodes for a reason that the scheduler's filters lack.
            models = [name for name in models if name not in more]
        else:
            added, lacking = added + more, after
    smaller = _one_fewer(added, models)
    for _ in range(tries):
        if (fewer := next(smaller, None)) is None:
            break
        if lacking_with(fewer).keys() <= lacking.keys():
            added, smaller = fewer, _one_fewer(fewer, models)
    zones = {node.name: node.labels.get(ZONE) for node in state.nodes.records}
    needs = (Need(name, zones[name], number) for name, number in added.items())
    return tuple(sorted(needs, key=lambda need: (need.zone or "", need.like)))


def _add(state: ClusterState, added: _Added) -> dict[str, str]:
    """Add the nodes, and return each one's model by its own name."""
    additions = tuple(Addition(number, name) for name, number in sorted(added.items()))
    return change_nodes(state, Scenario(additions)).models


def _models(state: ClusterState, pods: Sequence[Pod], leaving: Container[str]) -> list[str]:
    """Pick one node to copy from each group that looks alike to these pods, the smallest first."""
    nodes = state.nodes
    admitted = [nodes.admitting(rule) for rule in {pod.shape.node_rule for pod in pods}]
    devices = [supply(state, it) for it in {kind for pod in pods for kind in kinds_for(state, pod)}]
    kinds: dict[Hashable, Node] = {}
    usable = (node for node in nodes.records if node.ready and not node.problem)
    for node in sorted(usable, key=lambda node: node.unschedulable or node.name in leaving):
        rules = tuple(mask[nodes.index[node.name]] for mask in (*admitted, *devices))
        place = (node.labels.get(key) for key in (ZONE, "kubernetes.io/os", "kubernetes.io/arch"))
        taints = tuple(it for it in node.taints if not it.key.startswith("node.kubernetes.io/"))
        kinds.setdefault((*place, rules, taints, _size(node)), node)
    return [node.name for node in sorted(kinds.values(), key=_size)]


def _size(node: Node) -> tuple[tuple[str, float], ...]:
    """Round the allocatable to two digits, since machines of one type differ by a few kilobytes."""
    return tuple((name, float(f"{it:.2g}")) for name, it in sorted(node.allocatable.items()))


def _pack(
    state: ClusterState, schedulers: Schedulers, pods: Sequence[Pod], models: Sequence[str]
) -> _Added:
    """Pack the pods on new nodes, each time on the kind that takes the most."""
    added: _Added = Counter()
    if not (pods and models):
        return added
    room, kinds_of = _probe(state, schedulers, pods, models)
    wants = {pod: asked(state, pod) for pod in pods}
    largest = {
        name: max(it.get(name, 0) for it in room.values()) for it in room.values() for name in it
    }

    def share(pod: Pod) -> float:
        return max(n / largest[name] for name, n in wants[pod].items() if largest.get(name))

    def filling(model: str) -> list[Pod]:
        spare, taken = dict(room[model]), []
        for pod in (pod for pod in left if model in kinds_of[pod]):
            needs = wants[pod].items()
            if all(amount <= spare.get(name, amount) for name, amount in needs):
                spare |= {name: spare[name] - amount for name, amount in needs if name in spare}
                taken.append(pod)
        return taken

    # A pod that fits few kinds of node is packed first, and counts more in choosing a kind.
    weight = {pod: share(pod) / len(kinds_of[pod]) for pod in pods if kinds_of[pod]}
    left = sorted(weight, key=lambda pod: (len(kinds_of[pod]), -weight[pod]))
    while left:
        fillings = {model: filling(model) for model in models}
        best = max(models, key=lambda model: sum(map(weight.__getitem__, fillings[model])))
        if not (taken := set(fillings[best])):
            break
        added[best] += 1
        left = [pod for pod in left if pod not in taken]
    return added


def _probe(
    state: ClusterState, schedulers: Schedulers, pods: Sequence[Pod], models: Sequence[str]
) -> tuple[dict[str, dict[Resource, int]], dict[Pod, set[str]]]:
    """Return the room on a new node like each model, and for each pod the models that take it."""
    with state.trial():
        for pod in pods:
            state.delete("Pod", pod.namespace, pod.origin or pod.name)
        copies = _add(state, Counter(models))
        nodes, placer = state.nodes, Placer(schedulers)
        places = {model: nodes.index[name] for name, model in copies.items()}
        names = {name for pod in pods for name in asked(state, pod)}
        room = {
            model: {it: int(free(state, it)[at]) for it in names if supply(state, it)[at]}
            for model, at in places.items()
        }
        fits = {it.shape: it for it in pods}
        masks = {shape: placer.try_place(pod, state).feasible for shape, pod in fits.items()}
        return room, {it: {to for to, at in places.items() if masks[it.shape][at]} for it in pods}


def _one_fewer(added: _Added, models: Sequence[str]) -> Iterator[_Added]:
    """Yield sets with one node fewer than `added`: the most similar and the largest first."""
    seen: set[tuple[str, ...]] = {()}
    for traded in range(_MOST_TRADED + 1):
        for dropped in map(Counter, combinations_with_replacement(added, traded + 1)):
            others = combinations_with_replacement(models[::-1], traded)
            for taken in others if dropped <= added else ():
                fewer = added - dropped + Counter(taken)
                if (key := tuple(sorted(fewer.elements()))) not in seen:
                    seen.add(key)
                    yield fewer
