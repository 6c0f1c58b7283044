"""Tell a whole dump from one that lacks pods, and from a manifest that was given as a dump."""

from collections import Counter
from typing import Final

import msgspec

from restow._base.phrases import count
from restow._cluster import wire
from restow._cluster.state import ClusterState
from restow._snapshots.items import DumpError, DumpItem, Head

_WORKLOADS: Final = {
    "": {"ReplicationController"},
    "apps": {"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"},
    "batch": {"Job", "CronJob"},
}
# Pods come and go while a dump is made, so a few may be missing from a whole one.
_TOLERATED_SHARE: Final = 0.05


class _Meta(wire.Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""


class _Status(wire.Wire):
    replicas: int | None = None
    ready_replicas: int | None = None
    number_ready: int | None = None


class _Workload(wire.Wire):
    metadata: _Meta | None = None
    status: _Status | None = None


class PodCensus:
    """Adds up the Ready pods that a dump's own controllers count."""

    def __init__(self) -> None:
        self._ready: dict[tuple[str, str, str], int] = {}

    def note(self, head: Head, item: DumpItem) -> None:
        """Count a workload's Ready pods. A workload that is only a manifest raises DumpError."""
        if head.kind not in _WORKLOADS.get(head.api_version.rpartition("/")[0], ()):
            return
        try:
            found = msgspec.json.decode(item.json(_Workload), type=_Workload)
        except msgspec.ValidationError:
            return  # The kind's own reader says what is wrong with it.
        meta, status = found.metadata or _Meta(), found.status or _Status()
        if not meta.uid and status == _Status():
            raise DumpError(
                f"the {head.kind} {meta.name} is a manifest, not part of a dump, so its pods "
                "would be left out; give it to `restow simulate` or `restow check` with --apply"
            )
        if head.kind != "Deployment":  # Its ReplicaSets count the same pods.
            key = meta.namespace or "default", head.kind, meta.name
            self._ready[key] = status.ready_replicas or status.number_ready or 0

    def what_is_missing(self, state: ClusterState) -> str:
        """Say why the dump can't hold all of its cluster's pods, or return "" if it may."""
        if "Pod" in state.unread:
            return "it has no pods"
        present: Counter[tuple[str, str, str]] = Counter()
        for cohort in state.cohorts:
            if owner := cohort.shape.owner:
                present[cohort.shape.namespace, owner.kind, owner.name] += len(cohort.pods)
        missing = sum(max(0, each - present[key]) for key, each in self._ready.items())
        if missing > _TOLERATED_SHARE * (counted := sum(self._ready.values())):
            ready = count(counted, "Ready pod")
            return f"it lacks {missing:,} of the {ready} that its controllers count"
        has_kubelets = any(node.kubelet_version for node in state.nodes.records)
        if has_kubelets and all(each.shape.namespace != "kube-system" for each in state.cohorts):
            return "it has no pod of kube-system, as if only some namespaces were dumped"
        return ""
