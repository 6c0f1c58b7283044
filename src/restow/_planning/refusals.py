"""The memory of refusals, which lets later waves skip the pods that would surely be refused again.

It saves time and changes no plan, because it holds only what it can prove at little cost. Every
other refused complaint is judged again in each wave.
"""

from collections.abc import Hashable, Iterable

from restow._cluster.columns import Mask, has_any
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


class Refusals:
    """Remembers the refusals of one strategy's complaints."""

    def __init__(self, state: ClusterState, *, enabled: bool) -> None:
        self._state, self._enabled = state, enabled
        self._for_good: set[Pod] = set()
        # Pods with no room on any node that would cure them. Those that are alike share a key.
        self._roomless: dict[Pod, int] = {}
        self._keys: dict[Hashable, int] = {}
        self._examples: list[tuple[Complaint, Shape]] = []
        # By key, where there is room: "" for nowhere, a node's name for only there, or else None.
        self._room: dict[int, str | None] = {}
        self._room_as_of: object = None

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
        if pod in self._roomless:
            return not self.unrefused([pod])
        return pod in self._for_good

    def unrefused(self, pods: Iterable[Pod]) -> list[Pod]:
        """Return those of the pods that might not be refused again now."""
        if (moment := (self._state.nodes, self._state.occupancy.revision)) != self._room_as_of:
            self._room, self._room_as_of = {}, moment
        room, unrefused = self._room, []
        for pod in pods:
            if (key := self._roomless.get(pod)) is None:
                is_refused = pod in self._for_good
            else:
                only = room[key] if key in room else room.setdefault(key, self._only_room(key))
                is_refused = only in ("", pod.node)
            if not is_refused:
                unrefused.append(pod)
        return unrefused

    def _only_room(self, key: int) -> str | None:
        state, (complaint, shape) = self._state, self._examples[key]
        roomy = open_cures(state, shape, complaint.cures(state.nodes))
        takers = with_room(state, shape, roomy).nonzero()[0] if has_any(roomy) else ()
        return None if len(takers) > 1 else "".join(state.nodes.names[at] for at in takers)
