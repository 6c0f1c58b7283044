"""Remember when each transient taint was first seen, if the taint itself carries no time."""

from collections.abc import Iterator
from typing import Final

from restow._cluster.node import Node
from restow._cluster.state import ClusterState
from restow._kube.cache import Change
from restow._kube.journal import JournalStore

# The journal must fit its ConfigMap. The age of any other stays unknown, so its pods are held.
_MOST_REMEMBERED: Final = 300


def note_taints(store: JournalStore, state: ClusterState, now: float) -> None:
    """Note the undated taints of Ready nodes in the journal, at the start of a cycle."""
    earlier = store.stored.journal.taints_seen
    keys = (key for node in state.nodes.records if node.ready for key in _undated(node))
    oldest_first = sorted((earlier.get(key, int(now)), key) for key in keys)
    if (seen := {key: at for at, key in oldest_first[:_MOST_REMEMBERED]}) != earlier:
        store.update(taints_seen=seen)


def forget_lifted(store: JournalStore, change: Change) -> None:
    """Forget a taint as soon as it is lifted, so that its age starts anew if it comes back."""
    earlier = store.stored.journal.taints_seen
    if earlier and change.kind == "Node":
        standing = set(_undated(change.record)) if isinstance(change.record, Node) else set()
        lifted = {key for key in earlier if key.startswith(f"{change.name}/")} - standing
        if lifted:
            store.update(taints_seen={key: at for key, at in earlier.items() if key not in lifted})


def _undated(node: Node) -> Iterator[str]:
    dated = dict(node.tainted_at)
    return (f"{node.name}/{it.key}" for it in node.taints if it.transient and it not in dated)
