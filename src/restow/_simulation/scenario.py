"""A what-if as a value, and the edits that it makes to nodes, spelt as kubectl spells them."""

from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from restow._base.phrases import either, quoted
from restow._cluster.node import Node
from restow._cluster.placement import Taint
from restow._cluster.selectors import Expression, Requirement
from restow._cluster.values import FrozenMap
from restow._manifests.reading import Manifests

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Addition(NamedTuple):
    number: int
    like: str


@dataclass(frozen=True, slots=True)
class TaintEdit:
    nodes: str
    taint: Taint  # to remove a key's taints of every effect, the effect is empty
    removes: bool

    @classmethod
    def parse(cls, nodes: str, text: str) -> "TaintEdit":
        """Parse `key=value:Effect`, `key:Effect-` or `key-`. A ValueError says what is wrong."""
        removes = text.endswith("-")
        pair, _, effect = text.removesuffix("-").partition(":")
        key, _, value = pair.partition("=")
        if effect not in _EFFECTS and (effect or not removes):
            raise ValueError(f"{quoted(text)} must end in a colon and {either(_EFFECTS)}")
        _check_label(key, value)
        return cls(nodes, Taint(key, value, effect), removes)

    def applied_to(self, node: Node) -> Node:
        key, effect = self.taint.key, self.taint.effect
        kept = tuple(t for t in node.taints if t.key != key or effect not in ("", t.effect))
        return replace(node, taints=kept if self.removes else (*kept, self.taint))

    def describe(self, names: str) -> str:
        if self.removes:
            return f"take the taint {str(self.taint).rstrip(':')} off {names}"
        return f"taint {names} {self.taint}"


@dataclass(frozen=True, slots=True)
class LabelEdit:
    nodes: str
    key: str
    value: str | None  # None removes the label

    @classmethod
    def parse(cls, nodes: str, text: str) -> "LabelEdit":
        """Parse `key=value` or `key-`. A ValueError says what is wrong."""
        key, sign, value = text.partition("=")
        if not sign and not key.endswith("-"):
            raise ValueError(f"{quoted(text)} must be key=value, or key- to remove the label")
        key = key if sign else key[:-1]
        _check_label(key, value)
        return cls(nodes, key, value if sign else None)

    def applied_to(self, node: Node) -> Node:
        labels = FrozenMap({key: to for key, to in node.labels.items() if key != self.key})
        if self.value is not None:
            labels[self.key] = self.value
        return replace(node, labels=labels)

    def describe(self, names: str) -> str:
        if self.value is None:
            return f"take the label {self.key} off {names}"
        return f"label {names} {self.key}={self.value}"


@dataclass(frozen=True, slots=True)
class CordonEdit:
    nodes: str
    cordons: bool

    def applied_to(self, node: Node) -> Node:
        """Set the flag, and add or remove its taint as the node controller does."""
        tainted = TaintEdit(self.nodes, _CORDON, removes=not self.cordons).applied_to(node)
        return replace(tainted, unschedulable=self.cordons)

    def describe(self, names: str) -> str:
        return f"{'cordon' if self.cordons else 'uncordon'} {names}"


Edit = LabelEdit | TaintEdit | CordonEdit


@dataclass(frozen=True, slots=True)
class Scenario:
    """The changes to try. Nodes are given as a name, a list of names or a label selector."""

    additions: tuple[Addition, ...] = ()
    edits: tuple[Edit, ...] = ()
    drained: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    lost_zones: tuple[str, ...] = ()
    lost_nodes: tuple[str, ...] = ()
    manifests: Manifests | None = None  # applied before any node is drained, lost or removed


def _check_label(key: str, value: str) -> None:
    """Raise a ValueError if Kubernetes would refuse the key or the value."""
    Requirement.of(Expression(key, "In", [value]))
