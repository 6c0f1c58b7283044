"""What each node costs: by its label, by its type, or else by its size."""

import math
import re
from collections.abc import Collection, Mapping

import numpy as np

from restow._base.phrases import quoted, series
from restow._cluster.columns import Mask
from restow._cluster.neighbours import capacity_type
from restow._cluster.node import Node
from restow._cluster.quantity import CPU, MEMORY
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import Amounts

PRICE_LABEL = "restow/price"
_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
# What a byte of memory and an accelerator cost in cores, roughly as clouds charge.
_CORES_PER_BYTE, _CORES_PER_ACCELERATOR = 1 / (8 * 2**30), 20
_ACCELERATOR = re.compile(r".*/(gpu|tpu|npu|fpga.*|gaudi|neuron|i915|xe|ascend\d.*)", re.IGNORECASE)
_MIG_SLICE, _SLICES_PER_GPU = re.compile(r".*/mig-([1-9])g\..*"), 7
# Some device plugins advertise a thousand of what costs nothing, such as /dev/kvm.
_MAX_CORES_PER_RESOURCE = 4


def price_of(node: Node, prices: Mapping[str, float]) -> float | None:
    """Return the node's hourly price, from its label or else by its instance and capacity type."""
    if (labelled := _price_label(node)) is not None:
        return labelled
    kind = _instance_type(node)
    return prices.get(f"{kind}/{capacity_type(node.labels) or 'on-demand'}", prices.get(kind))


def node_prices(view: View, prices: Mapping[str, float], selected: Mask) -> Amounts:
    """Return every node's price. An unknown price is estimated from the node's size."""
    records = view.state.nodes.records
    known = np.array([price_of(node, prices) for node in records], dtype=np.float64)
    kinds = [{name for name, amount in node.allocatable.items() if amount} for node in records]
    on_every_node = set.intersection(*kinds) if kinds else set()
    sizes, priced = np.array([_size(node, on_every_node) for node in records]), ~np.isnan(known)
    chosen = [records[at] for at in selected.nonzero()[0]]
    if bad := [it for it in chosen if PRICE_LABEL in it.labels and _price_label(it) is None]:
        written, names = quoted(bad[0].labels[PRICE_LABEL]), series([it.name for it in bad])
        advice = f"write the price of an hour as a number, such as 0.192, not {written}"
        view.warn("BadPrice", f"the label {PRICE_LABEL} is ignored on {names}; {advice}")
    if unpriced := [it for it in chosen if price_of(it, prices) is None]:
        types = series(sorted({_instance_type(it) or it.name for it in unpriced}))
        advice = f"add to Consolidate's prices, or label the nodes {PRICE_LABEL}"
        view.warn("NoPrice", f"no price is known for {types}, so size stands in for it; {advice}")
    rate = known[priced].sum() / (sizes[priced].sum() or 1)
    return np.where(priced, known, sizes * (rate or 1))


def _price_label(node: Node) -> float | None:
    try:
        price = float(node.labels.get(PRICE_LABEL, ""))
    except ValueError:
        return None
    return price if 0 <= price < math.inf else None


def _instance_type(node: Node) -> str:
    return next((node.labels[key] for key in _TYPE_LABELS if key in node.labels), "")


def _size(node: Node, on_every_node: Collection[str]) -> float:
    """Return the node's worth in cores."""
    has = node.capacity or node.allocatable
    cores = has.get(CPU, 0) / 1000 + has.get(MEMORY, 0) * _CORES_PER_BYTE
    for name, amount in has.items():
        if _ACCELERATOR.fullmatch(name):
            cores += amount * _CORES_PER_ACCELERATOR
        elif sliced := _MIG_SLICE.fullmatch(name):
            cores += amount * _CORES_PER_ACCELERATOR * int(sliced[1]) / _SLICES_PER_GPU
        elif "/" in name and name not in on_every_node:
            cores += min(amount, _MAX_CORES_PER_RESOURCE)
    return cores
