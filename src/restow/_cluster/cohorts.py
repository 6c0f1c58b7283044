"""Pods grouped by shape, and the indexes that find shapes, so that no selector scans pods."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import TypeVar

from restow._cluster.placement import PodMatch, PodTerm
from restow._cluster.pod import Pod
from restow._cluster.selectors import INDEX_LABELS, Selector, SelectorIndex
from restow._cluster.shape import ClaimName, Shape, Token, common_shape

# A query finds the pods that match one selector, match several at once, or carry a token.
Query = PodMatch | tuple[PodMatch, ...] | Token

_ANY_NAMESPACE = "*"
_CLAIMS = ""  # stands for claims among the label keys of `numbered_by`


class Cohort:
    """The pods of one shape, bound or not, in any phase. Dicts serve as sets with an order.

    For `numbered` pods, such as a StatefulSet's, the shape lacks their claims and `INDEX_LABELS`.
    Call `apart` before you ask about those.
    """

    __slots__ = ("numbered", "pods", "shape")

    def __init__(self, shape: Shape, *pods: Pod) -> None:
        self.shape, self.numbered = shape, False
        self.pods = dict.fromkeys(pods)

    def apart(self) -> Iterable["Cohort"]:
        """Split numbered pods into a cohort each, so that every shape is complete."""
        return [Cohort(pod.shape, pod) for pod in self.pods] if self.numbered else (self,)

    def as_seen_by(self, selector: Selector) -> Iterable["Cohort"]:
        """Split numbered pods only if the selector reads a label that differs between them."""
        return self.apart() if self.numbered and selector.singles_out else (self,)


def _own_values(pod: Pod, key: str) -> Iterable[str]:
    """Return a numbered pod's value for a label or, for `_CLAIMS`, the names of its claims."""
    if key == _CLAIMS:
        return {claim.name for claim in pod.shape.volumes.claims}
    return (pod.shape.labels[key],) if key in pod.shape.labels else ()


# Most labels and tokens have one cohort, which takes a fifth of the room in a tuple.
_Cohorts = tuple[Cohort] | dict[Cohort, None]
_Key = TypeVar("_Key")


def _file(index: dict[_Key, _Cohorts], key: _Key, cohort: Cohort) -> None:
    if isinstance(filed := index.get(key), dict):
        filed[cohort] = None
    else:
        index[key] = dict.fromkeys((*filed, cohort)) if filed else (cohort,)


def _unfile(index: dict[_Key, _Cohorts], key: _Key, cohort: Cohort) -> None:
    if isinstance(filed := index[key], dict) and len(filed) > 1:
        del filed[cohort]
    else:
        del index[key]


class _Namespace:
    """One namespace's cohorts. A label key is indexed only once a selector asks for it."""

    __slots__ = ("all", "by_label", "numbered_by")

    def __init__(self) -> None:
        self.all: dict[Cohort, None] = {}
        self.by_label: dict[str, dict[str, _Cohorts]] = {}
        self.numbered_by: dict[str, dict[str, list[Pod]]] = {}  # by label key, then by value

    def add(self, cohort: Cohort) -> None:
        self.all[cohort] = None
        for key, value in cohort.shape.labels.items():
            if key in self.by_label:
                _file(self.by_label[key], value, cohort)

    def remove(self, cohort: Cohort) -> None:
        del self.all[cohort]
        for key, value in cohort.shape.labels.items():
            if key in self.by_label:
                _unfile(self.by_label[key], value, cohort)

    def add_numbered(self, pod: Pod) -> None:
        for key, by_value in self.numbered_by.items():
            for value in _own_values(pod, key):
                by_value.setdefault(value, []).append(pod)

    def remove_numbered(self, pod: Pod) -> None:
        for key, by_value in self.numbered_by.items():
            for value in _own_values(pod, key):
                by_value[value].remove(pod)
                if not by_value[value]:
                    del by_value[value]

    def numbered_with(self, key: str, values: Iterable[str]) -> list[Pod]:
        if key not in self.numbered_by:
            by_value = self.numbered_by[key] = {}
            for cohort in self.all:
                for pod in cohort.pods if cohort.numbered else ():
                    for value in _own_values(pod, key) if pod.shape is not cohort.shape else ():
                        by_value.setdefault(value, []).append(pod)
        return [pod for value in values for pod in self.numbered_by[key].get(value, ())]

    def selected(self, selector: Selector) -> Iterator[Cohort]:
        fewest: Iterable[Iterable[Cohort]] = [self.all]
        size = len(self.all)
        for requirement in selector.requirements:
            if requirement.operator == "In" and size > 1 and requirement.key not in INDEX_LABELS:
                by_value = self._by_value(requirement.key)
                found = [by_value[value] for value in requirement.values if value in by_value]
                if sum(map(len, found)) < size:
                    fewest, size = found, sum(map(len, found))
        cohorts: Iterable[Cohort] = chain.from_iterable(fewest)
        if selector.singles_out:
            cohorts = self._singled_out(selector, cohorts, size)
        return (each for each in cohorts if selector.matches(each.shape.labels))

    def _singled_out(self, selector: Selector, among: Iterable[Cohort], size: int) -> list[Cohort]:
        """Return candidates, one numbered pod a cohort, for a selector on an index label."""
        for requirement in selector.requirements:
            if requirement.operator == "In" and requirement.key in INDEX_LABELS:
                pods = self.numbered_with(requirement.key, requirement.values)
                if len(pods) <= size:
                    return [Cohort(pod.shape, pod) for pod in pods]
        return [part for cohort in among for part in cohort.apart()]

    def _by_value(self, key: str) -> dict[str, _Cohorts]:
        if key not in self.by_label:
            by_value = self.by_label[key] = {}
            for cohort in self.all:
                if key in cohort.shape.labels:
                    _file(by_value, cohort.shape.labels[key], cohort)
        return self.by_label[key]


class Cohorts:
    def __init__(self, namespace_labels: Callable[[str], Mapping[str, str]]) -> None:
        self._namespace_labels = namespace_labels
        self._by_shape: dict[Shape, Cohort] = {}
        self._namespaces: dict[str, _Namespace] = {}
        self._holders: dict[Token, _Cohorts] = {}
        self._terms: SelectorIndex[PodTerm] = SelectorIndex()
        self._selecting_latest: tuple[Shape | None, list[PodTerm]] = None, []

    def __iter__(self) -> Iterator[Cohort]:
        return iter(self._by_shape.values())

    def __len__(self) -> int:
        return len(self._by_shape)

    def add(self, pod: Pod) -> None:
        if cohort := self._by_shape.get(pod.shape):
            pod.shape = cohort.shape
        elif INDEX_LABELS.isdisjoint(pod.shape.labels):
            cohort = self._open(pod.shape)
        else:
            common = common_shape(pod.shape)
            cohort = self._by_shape.get(common) or self._open(common)
            cohort.numbered = True
            self._namespaces[pod.namespace].add_numbered(pod)
        cohort.pods[pod] = None

    def remove(self, pod: Pod) -> None:
        if not (cohort := self._by_shape.get(pod.shape)):
            cohort = self._by_shape[common_shape(pod.shape)]
            self._namespaces[pod.namespace].remove_numbered(pod)
        del cohort.pods[pod]
        if not cohort.pods:
            self._close(cohort)

    def find(self, query: Query) -> Iterator[Cohort]:
        """Find the matching pods, as cohorts in which every pod matches."""
        if isinstance(query, tuple):
            found = self.find(query[0])
            if any(each.selector.singles_out for each in query[1:]):
                found = (part for cohort in found for part in cohort.apart())
            return (each for each in found if self.matches(query[1:], each.shape))
        if isinstance(query, ClaimName) and (space := self._namespaces.get(query.namespace)):
            own = (Cohort(pod.shape, pod) for pod in space.numbered_with(_CLAIMS, [query.name]))
            return chain(self._holders.get(query, ()), own)
        if not isinstance(query, PodMatch):
            return iter(self._holders.get(query, ()))
        names = query.namespaces if query.namespace_selector is None else self._namespaces
        return (
            cohort
            for name in names
            if name in self._namespaces and self._covers_namespace(query, name)
            for cohort in self._namespaces[name].selected(query.selector)
        )

    def matches(self, query: Query, shape: Shape) -> bool:
        if isinstance(query, PodMatch):
            return self._covers_namespace(query, shape.namespace) and query.selector.matches(
                shape.labels
            )
        if isinstance(query, tuple):
            return all(self.matches(each, shape) for each in query)
        return query in shape.tokens()

    def terms_matching(self, shape: Shape) -> list[PodTerm]:
        """The distinct inter-pod terms, of any pod, that select a pod of this shape."""
        latest, terms = self._selecting_latest  # One placement asks several times.
        if latest is not shape:
            scopes, selecting = (shape.namespace, _ANY_NAMESPACE), self._terms.selecting
            terms = [term for scope in scopes for term in selecting(scope, shape.labels)]
            self._selecting_latest = shape, terms
        return terms and [it for it in terms if self._covers_namespace(it.pods, shape.namespace)]

    def _covers_namespace(self, match: PodMatch, namespace: str) -> bool:
        if namespace in match.namespaces:
            return True
        selector = match.namespace_selector
        return selector is not None and selector.matches(self._namespace_labels(namespace))

    def _open(self, shape: Shape) -> Cohort:
        cohort = self._by_shape[shape] = Cohort(shape)
        if shape.namespace not in self._namespaces:
            self._namespaces[shape.namespace] = _Namespace()
        self._namespaces[shape.namespace].add(cohort)
        for token in shape.tokens():
            if isinstance(token, PodTerm) and token not in self._holders:
                match = token.pods
                local = match.namespace_selector is None and len(match.namespaces) == 1
                scope = match.namespaces[0] if local else _ANY_NAMESPACE
                self._terms.add(token, scope, match.selector)
                self._selecting_latest = None, []
            _file(self._holders, token, cohort)
        return cohort

    def _close(self, cohort: Cohort) -> None:
        shape = cohort.shape
        del self._by_shape[shape]
        self._namespaces[shape.namespace].remove(cohort)
        if not self._namespaces[shape.namespace].all:
            del self._namespaces[shape.namespace]
        for token in set(shape.tokens()):
            _unfile(self._holders, token, cohort)
            if isinstance(token, PodTerm) and token not in self._holders:
                self._terms.discard(token)
                self._selecting_latest = None, []
