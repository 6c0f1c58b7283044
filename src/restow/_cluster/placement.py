"""The rules by which a pod chooses nodes: taints, node affinity, pod affinity and spread."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import lru_cache

from msgspec.structs import replace

from restow._cluster import neighbours, selectors, wire
from restow._cluster.selectors import EVERYTHING, NOTHING, Expression, Requirement, Selector
from restow._cluster.values import Value

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
HARD_EFFECTS = frozenset({"NoSchedule", "NoExecute"})
_KUBERNETES_TRANSIENT = (
    r"node\.kubernetes\.io/(\w+-pressure|unreachable|network-unavailable)",
    r"node\.cloudprovider\.kubernetes\.io/uninitialized",
    r".*/(.*-)?not-ready",
)
_TRANSIENT = re.compile("|".join(_KUBERNETES_TRANSIENT + neighbours.ANY.transient_taints))
_is_transient = lru_cache(maxsize=256)(_TRANSIENT.fullmatch)


class Taint(Value, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    @property
    def transient(self) -> bool:
        """Whether this is a taint that an agent sets and soon lifts, such as disk-pressure."""
        return bool(_is_transient(self.key))

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


# `steerByTaint` puts this on a node whose measured load is too high.
STEERING_TAINT = Taint("restow/hot", effect="PreferNoSchedule")


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    expires: bool = False  # it has tolerationSeconds

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Lt", "Gt"):
            bound, number = map(selectors.parse_integer, (self.value, taint.value))
            if bound is None or number is None:
                return False
            return number < bound if self.operator == "Lt" else number > bound
        equal = self.operator in ("", "Equal") and self.value == taint.value
        return equal or self.operator == "Exists"


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


class NodeTerm(Value, frozen=True):
    """Requirements on a node's labels and on its name, which must all hold."""

    labels: Selector = EVERYTHING
    names: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, term: wire.NodeSelectorTerm | None) -> "NodeTerm":
        """As in kube-scheduler, an empty or unparsable term matches no node."""
        if term is None or not (term.match_expressions or term.match_fields):
            return cls(NOTHING)
        try:
            labels = (Requirement.of(each, numeric=True) for each in term.match_expressions or ())
            return cls(Selector.all_of(labels), tuple(map(read_name_rule, term.match_fields or ())))
        except ValueError:
            return cls(NOTHING)


def read_name_rule(written: Expression) -> Requirement:
    values = tuple(written.values or ())
    is_by_name = written.key == "metadata.name" and written.operator in ("In", "NotIn")
    if not is_by_name or len(values) != 1:
        raise ValueError("matchFields takes metadata.name, In or NotIn, and one value")
    return Requirement(written.key, written.operator, values)


class NodeRule(Value, frozen=True):
    """Holds `nodeSelector` and required node affinity. One of `terms` must match, unless None."""

    selector: Selector = EVERYTHING
    terms: tuple[NodeTerm, ...] | None = None


def read_node_terms(required: wire.NodeSelector | None) -> tuple[NodeTerm, ...] | None:
    return None if required is None else tuple(map(NodeTerm.of, required.node_selector_terms or ()))


class NodePreference(Value, frozen=True):
    weight: int
    term: NodeTerm


def read_node_preferences(affinity: wire.NodeAffinitySpec | None) -> tuple[NodePreference, ...]:
    written = (affinity.preferred if affinity else None) or ()
    return tuple(NodePreference(each.weight, NodeTerm.of(each.preference)) for each in written)


class PodMatch(Value, frozen=True):
    """Selects pods by label, in namespaces that are listed or are selected by label."""

    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class TermKind(Enum):
    AFFINITY = "required affinity"
    ANTI_AFFINITY = "required anti-affinity"
    PREFERENCE = "preference"


class PodTerm(Value, frozen=True):
    """One inter-pod term. A preference has a weight, negative for anti-affinity."""

    kind: TermKind
    topology_key: str
    pods: PodMatch
    weight: int = 0
    repeat: int = 0  # tells apart equal terms of one pod, each of which scores


def read_pod_terms(
    affinity: wire.Affinity | None, namespace: str, labels: Mapping[str, str]
) -> tuple[PodTerm, ...]:
    if affinity is None:
        return ()
    terms = []
    for side, kind, sign in (
        (affinity.pod_affinity, TermKind.AFFINITY, 1),
        (affinity.pod_anti_affinity, TermKind.ANTI_AFFINITY, -1),
    ):
        if side is None:
            continue
        for term in side.required or ():
            terms.append(PodTerm(kind, term.topology_key, _pod_match(term, namespace, labels)))
        for weighted in side.preferred or ():
            term, weight = weighted.pod_affinity_term, sign * weighted.weight
            pods = _pod_match(term, namespace, labels)
            terms.append(PodTerm(TermKind.PREFERENCE, term.topology_key, pods, weight))
    return tuple(replace(term, repeat=terms[:at].count(term)) for at, term in enumerate(terms))


def _pod_match(term: wire.PodAffinityTerm, namespace: str, labels: Mapping[str, str]) -> PodMatch:
    selector = Selector.of(term.label_selector)
    # The API server merges these keys into a pod's selector, but not into a template's.
    merged = {requirement.key for requirement in selector.requirements}
    for keys, operator in ((term.match_label_keys, "In"), (term.mismatch_label_keys, "NotIn")):
        for key in keys or ():
            if key in labels and key not in merged:
                selector &= Selector((Requirement(key, operator, (labels[key],)),))
    names = tuple(sorted(set(term.namespaces or ())))
    if term.namespace_selector is None:
        return PodMatch(selector, names or (namespace,))
    return PodMatch(selector, names, Selector.of(term.namespace_selector))


class Spread(Value, frozen=True):
    """A topology spread constraint, with `matchLabelKeys` merged into its selector."""

    topology_key: str
    max_skew: int
    hard: bool
    selector: Selector
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False

    @classmethod
    def of(cls, written: wire.SpreadConstraint, labels: Mapping[str, str]) -> "Spread":
        own = {key: labels[key] for key in written.match_label_keys or () if key in labels}
        return cls(
            written.topology_key,
            written.max_skew,
            hard=written.when_unsatisfiable == "DoNotSchedule",
            selector=Selector.of(written.label_selector) & Selector.equal_to(own),
            min_domains=written.min_domains or 1,
            honors_affinity=written.node_affinity_policy != "Ignore",
            honors_taints=written.node_taints_policy == "Honor",
        )

    def counted(self, namespace: str) -> PodMatch:
        """Select the pods that it counts. kube-scheduler counts none for an empty selector."""
        return PodMatch(self.selector if self.selector.requirements else NOTHING, (namespace,))
