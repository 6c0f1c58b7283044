"""Find pods whose own hard rules no longer hold where they run, mostly by asking the strategies."""

from collections import defaultdict
from collections.abc import Iterator

from restow._base.phrases import count
from restow._checks.findings import Code, Finding
from restow._checks.inspection import Inspection
from restow._cluster.placement import TermKind
from restow._cluster.pod import Pod
from restow._cluster.wire import REQUIRED
from restow._planning.active_strategy import ActiveStrategy
from restow._planning.facts import Facts
from restow._planning.memory import Memory
from restow._policy.model import Policy, PolicyProfile
from restow._simulation.availability import workload_of
from restow._simulation.nodes import TRANSIENT_TAINTS
from restow._strategies.framework.proposals import Complaint
from restow._strategies.framework.strategy import Strategy
from restow._strategies.remove_pods_violating_inter_pod_anti_affinity import (
    RemovePodsViolatingInterPodAntiAffinity,
)
from restow._strategies.remove_pods_violating_node_affinity import RemovePodsViolatingNodeAffinity
from restow._strategies.remove_pods_violating_node_taints import RemovePodsViolatingNodeTaints
from restow._strategies.remove_pods_violating_topology_spread_constraint import (
    RemovePodsViolatingTopologySpreadConstraint,
)


def broken_rules(seen: Inspection) -> Iterator[Finding]:
    broken: defaultdict[str, dict[Pod, tuple[str, str]]] = defaultdict(dict)
    for pod, reason, strategy in (*_complaints(seen), *_without_a_strategy(seen)):
        key = workload_of(seen.state, pod)
        if seen.wanted(key) and pod.live and not pod.shape.is_static:
            broken[key].setdefault(pod, (reason, strategy))
    for key, reasons in broken.items():
        pod, (reason, strategy) = min(reasons.items(), key=lambda each: each[0].name)
        others = f", and {count(len(reasons) - 1, 'more pod')}," * (len(reasons) > 1)
        message = f"{pod.origin or pod.name}{others} could not be placed there again: {reason}."
        fix = "Restart it, or mend the rule."
        if strategy:
            fix = f"Restart it, or let restow run move it with {strategy}."
        nodes = tuple(sorted({pod.node for pod in reasons}))
        yield Finding(Code.BREAKS_ITS_OWN_RULE, key, message, fix, nodes)


def _complaints(seen: Inspection) -> Iterator[tuple[Pod, str, str]]:
    # A cordon, or a node that an autoscaler is about to remove, is no fault of the pod's.
    taints = {taint.key for node in seen.state.nodes.records for taint in node.taints}
    passing = tuple(key for key in taints if key.startswith(TRANSIENT_TAINTS))
    strategies: tuple[Strategy, ...] = (
        RemovePodsViolatingNodeAffinity(node_affinity_type=(REQUIRED,)),
        RemovePodsViolatingNodeTaints(excluded_taints=passing),
        RemovePodsViolatingInterPodAntiAffinity(),
        RemovePodsViolatingTopologySpreadConstraint(),
    )
    profile = PolicyProfile("check", deschedule=strategies)
    facts = Facts(seen.state, Policy((profile,)), seen.schedulers, seen.now)
    for strategy in strategies:
        active = ActiveStrategy(facts, Memory(seen.state), profile, strategy)
        for each in active.survey.complaints():
            if isinstance(each, Complaint) and not each.too_soon:
                yield each.pod, each.reason, strategy.name


def _without_a_strategy(seen: Inspection) -> Iterator[tuple[Pod, str, str]]:
    """Judge a nodeSelector and required pod affinity, for which no strategy moves a pod."""
    state, nodes = seen.state, seen.state.nodes
    for pod in (pod for _, pods in seen.running() for pod in pods if pod.node in nodes.index):
        at, shape = nodes.index[pod.node], pod.shape
        if not shape.node_rule.selector.matches(nodes.records[at].labels):
            yield pod, f"{pod.node} no longer meets its nodeSelector", ""
        for term in (term for term in shape.terms if term.kind is TermKind.AFFINITY):
            domains = nodes.domains(term.topology_key)
            near = domains.total(state.count(term.pods, terminating=False))[domains.code[at]]
            if not (domains.labelled[at] and near):
                yield pod, f"no pod that its affinity requires is near {pod.node}", ""
