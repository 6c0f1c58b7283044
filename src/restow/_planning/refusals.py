"""The memory of refusals, which lets later waves skip the pods that would surely be refused again.

It saves time and changes no plan, because it holds only what it can prove at little cost. Every
other refused complaint is judged again in each wave.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, NodeColumns
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._scheduler_model.devices.room import free
from restow._scheduler_model.plugins.node_filters import open_to
from restow._strategies.framework.proposals import Complaint


def open_cures(state: ClusterState, shape: Shape, cures: Mask) -> Mask:
    """Return the nodes among `cures` whose taints and labels admit a pod, fences aside."""
    nodes, tolerations, rule = state.nodes.unfenced, shape.tolerations, shape.node_rule
    key = "admitting and open", tolerations, rule
    return cures & nodes.cached(key, lambda: open_to(nodes, tolerations) & nodes.admitting(rule))


def with_room(state: ClusterState, shape: Shape, among: Mask) -> Mask:
    """Return those of the nodes that have room for a pod's requests. Its claims may yet not fit."""
    for name, amount in shape.requests.items():
        if amount:
            among = among & (amount <= free(state, name))
    return among


class _RoomCheck(NamedTuple):
    """Counts the nodes with room for a kind of pod. It holds until `nodes` or `revision` change."""

    nodes: NodeColumns
    revision: int
    takers: int  # how many could
    first: str  # the name of one of them


class Refusals:
    """Remembers the refusals of one strategy's complaints."""

    def __init__(self, state: ClusterState, *, enabled: bool) -> None:
        self._state, self._enabled = state, enabled
        self._for_good: set[Pod] = set()
        # Pods with no room on any node that would cure them. Those that are alike share a key.
        self._roomless: dict[Pod, int] = {}
        self._keys: dict[Hashable, int] = {}
        self._examples: list[tuple[Complaint, Shape]] = []
        self._checks: dict[int, _RoomCheck] = {}

    def note_for_good(self, pod: Pod) -> None:
        """Remember a refusal that no move of this cycle can lift, such as a protection's."""
        if self._enabled:
            self._for_good.add(pod)

    def note_roomless(self, complaint: Complaint, shape: Shape) -> None:
        """Remember that no node which would cure a complaint has room for the next pod."""
        if self._enabled and complaint.cure_key is not None:
            values = complaint.cure_key, shape.footprint, shape.tolerations, shape.node_rule
            if values not in self._keys:
                self._keys[values] = len(self._examples)
                self._examples.append((complaint, shape))
            self._roomless[complaint.pod] = self._keys[values]

    def would_be_refused(self, pod: Pod) -> bool:
        """Whether a complaint against the pod would be refused again now."""
        if (key := self._roomless.get(pod)) is None:
            return pod in self._for_good
        state, check = self._state, self._checks.get(key)
        nodes, revision = state.nodes, state.occupancy.revision
        if check is None or check.revision != revision or check.nodes is not nodes:
            complaint, shape = self._examples[key]
            roomy = open_cures(state, shape, complaint.cures(nodes))
            if np.count_nonzero(roomy):
                roomy = with_room(state, shape, roomy)
            takers, first = int(np.count_nonzero(roomy)), nodes.names[roomy.argmax()]
            check = self._checks[key] = _RoomCheck(nodes, revision, takers, first)
        return check.takers == 0 or (check.takers == 1 and check.first == pod.node)
