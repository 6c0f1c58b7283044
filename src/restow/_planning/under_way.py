"""Pods that a webhook moves in its own time, as KubeVirt migrates a VM and Strimzi rolls a broker.

Until such a pod has gone, Restow doesn't evict it again, and it counts against every cycle's
limits. The rebalancer's `Request` action makes and ends the requests.
"""

from collections.abc import Iterable, Iterator

from restow._base.phrases import series
from restow._cluster.neighbours import ANY
from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.plan import How, Move, Notice, Order
from restow._stored.config_map import journal_of
from restow._stored.journal import MoveRecord


def is_marked_as_moving(shape: Shape) -> bool:
    """Whether a pod's operator says that the pod is being moved, whoever asked for that."""
    return shape.has(ANY.rolling) or (shape.has(ANY.migrated) and shape.has(ANY.migrating))


def requested_pods(state: ClusterState) -> list[tuple[MoveRecord, Pod]]:
    """List the journal's requests to webhooks whose pod still runs, each with that pod."""
    requests = (it for it in journal_of(state).in_flight() if it.how == How.REQUEST)
    return [(it, pod) for it in requests if (pod := state.current(it.pod)) and pod.live]


def under_way(state: ClusterState) -> dict[Pod, bool]:
    """Map each pod that a webhook was asked to move to whether the webhook has surely agreed."""
    found = {pod: not record.unsure for record, pod in requested_pods(state)}
    marked = (cohort for cohort in state.cohorts if is_marked_as_moving(cohort.shape))
    found |= {pod: True for cohort in marked for pod in cohort.pods}
    return {pod: sure for pod, sure in found.items() if pod.live and pod.node and not pod.planned}


def assumed_migrations(moves: Iterable[Move]) -> Iterator[Notice]:
    """Warn that the plan assumes its VMs will migrate, since a VM's pod doesn't show that."""
    if vms := [move.pod.key for move in moves if move.comeback.order is Order.BEFORE]:
        message = (
            f"the plan assumes that KubeVirt migrates {series(vms)}, which it does only under an "
            "evictionStrategy other than the default, None; a run asks first, and only "
            "`restow drain --force` shuts a VM down"
        )
        yield Notice("MigrationAssumed", message)
