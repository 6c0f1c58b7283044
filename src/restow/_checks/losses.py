"""What the loss of one node or one zone would cost."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import compress

from restow._base.phrases import count, either, series
from restow._checks.findings import Code, Finding
from restow._checks.inspection import Inspection, NoNode
from restow._cluster.placement import HOSTNAME, ZONE
from restow._cluster.pod import Pod
from restow._planning.landing.comeback import replaced_once_gone
from restow._scheduler_model.preemption.outranked import priority_of
from restow._simulation.availability import is_replica, workload_of


def single_points(seen: Inspection) -> Iterator[Finding]:
    nodes = seen.state.nodes
    zone_of = {node.name: node.labels.get(ZONE) for node in nodes.records}
    zones = set(compress(zone_of.values(), nodes.ready)) - {None}
    for key, pods in seen.running():
        if len(pods) < 2 or not is_replica(pods[0]):
            continue
        controller = seen.state.controller_of(pods[0].shape)
        if not seen.sees_all and controller and len(pods) < controller.replicas:
            continue  # the others may not have been read
        hosts = tuple(sorted({pod.node for pod in pods}))
        own_zones = {zone_of.get(host) for host in hosts}
        if len(hosts) == 1:
            code, place, label = Code.ONE_NODE, f"on {hosts[0]}", HOSTNAME
        elif len(own_zones) == 1 and own_zones < zones:
            code, place, label = Code.ONE_ZONE, f"in the zone {own_zones.pop()}", ZONE
        else:
            continue
        message = f"All {len(pods):,} of its replicas are {place}, whose loss would take it down."
        fix = f"Give it a topology spread constraint over {label}, and restart it."
        yield Finding(code, key, message, fix, hosts)


def losses_without_room(seen: Inspection) -> Iterator[Finding]:
    """Find the workloads that the loss of one node would leave with Pending pods.

    A loss is simulated only if `SurePlaces` can't show that every displaced pod has room.
    """
    state = seen.state
    left: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by workload, then by lost node
    reasons: dict[str, NoNode] = {}
    lowest = min((priority_of(pods[0]) for pods in seen.workloads.values()), default=0)
    for name in list(compress(state.nodes.names, state.nodes.ready)):
        displaced = list(filter(_is_replaced_at_once, state.pods_on(name)))
        # The lost node and each other displaced pod can each take away one of a pod's places.
        at_risk = (pod for pod in displaced if seen.sure_places(pod) <= len(displaced))
        # A pod that is not judged matters if it can push out one that is.
        if not any(seen.wanted(workload_of(state, p)) or priority_of(p) > lowest for p in at_risk):
            continue
        with state.trial():
            for pod in seen.simulated().left_without_node(name):
                key = workload_of(state, pod)
                if seen.wanted(key) and (why := seen.why_no_node(pod)):
                    left[key][name] += 1
                    reasons.setdefault(key, why._replace(reason=f"Without {name}, {why.reason}"))
    for key, losses in left.items():
        names, most = sorted(losses), max(losses.values())
        which = either(names) if len(names) <= 3 else f"any of {series(names)}"
        pods = f"{'up to ' * (len(set(losses.values())) > 1)}{count(most, 'pod')}"
        message = f"The loss of {which} would leave {pods} of it Pending. {reasons[key].reason}"
        fix = f"Keep a spare node that it fits, or {reasons[key].remedy}."
        yield Finding(Code.NO_ROOM_AFTER_LOSS, key, message, fix, tuple(names))


def _is_replaced_at_once(pod: Pod) -> bool:
    """Whether a pod on a lost node gets a replacement. A StatefulSet's pod, for one, does not."""
    has_owner = pod.live and pod.shape.owner is not None
    return has_owner and not (pod.shape.goes_with_node or replaced_once_gone(pod))
