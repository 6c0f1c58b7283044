"""Pods that a webhook moves in its own time, as KubeVirt migrates a VM and Strimzi rolls a broker.

Until such a pod has gone it is not asked for again, and it uses up the limits of every cycle.
"""

from typing import Final

from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.plan import How
from restow._stored.config_map import journal_of
from restow._stored.journal import MoveRecord

# For so long after a request, its pod need show no sign of moving.
_EXPIRY_SECONDS: Final = 600


def is_marked(shape: Shape) -> bool:
    """Whether its operator says that it is being moved, whoever asked for that."""
    notes = shape.annotations
    migrates = notes.request_evict_only is not None and notes.eviction_in_progress is not None
    return migrates or notes.to_be_rolled == "true"


def under_way(state: ClusterState) -> dict[Pod, bool]:
    """Each with whether it is sure to go: a webhook that only refused may have done nothing."""
    requests = (it for it in journal_of(state).in_flight() if it.how == How.REQUEST)
    found = {pod: not it.unsure for it in requests if (pod := state.current(it.pod))}
    marked = (cohort for cohort in state.cohorts if is_marked(cohort.shape))
    found |= {pod: True for cohort in marked for pod in cohort.pods}
    return {pod: sure for pod, sure in found.items() if pod.live and pod.node and not pod.planned}


def still_waits(state: ClusterState, record: MoveRecord) -> Pod | None:
    """The pod of a request, for as long as that runs on."""
    pod = state.current(record.pod) if record.how == How.REQUEST else None
    return pod if pod and pod.live else None


def is_called_off(pod: Pod, record: MoveRecord, now: float) -> bool:
    return not is_marked(pod.shape) and (record.begun or now > record.at + _EXPIRY_SECONDS)
