"""Find the nodes on which a pod's claims can be allocated, or say why the model can't tell.

Claims that only ask for a number of like devices are judged by counting, for all nodes at once.
Other claims need a search on each node, which is repeated only where a device has changed.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.devices.claims import CLAIM, TEMPLATE, ClaimSpec, DeviceKind, Option
from restow._cluster.devices.offers import CLASS, SLICE, TAINT_RULE
from restow._cluster.pod import Pod
from restow._cluster.records import Unreadable
from restow._cluster.requests import Role
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._cluster.versions import Since
from restow._scheduler_model.devices.allocator import MOST_DEVICES, AllocationError, allocate
from restow._scheduler_model.devices.demand import backed_resources, demand_of, extended_claim
from restow._scheduler_model.devices.inventory import Inventory

_MOST_OPTIONS = 8
_REFUSED = -1

Claims = tuple[ClaimSpec, ...]


class Fit(NamedTuple):
    """Each node's verdict on a pod's claims. It is valid until the state changes."""

    score: Vector  # each node's raw score for `firstAvailable`, or _REFUSED
    failures: dict[int, str]  # by node, why the scheduler may fail there

    @property
    def passes(self) -> Mask:
        return np.not_equal(self.score, _REFUSED)


def fit_of(shape: Shape, claims: Claims, state: ClusterState) -> Fit:
    """Judge a pod's unallocated claims, with the one that its extended resources may need."""
    inventory, nodes = Inventory.of(state), state.nodes
    fit = _fit(inventory, claims)
    if not (backed := backed_resources(shape, state)):
        return fit
    lacking = sum((nodes.allocatable(name) == 0) << bit for bit, name in enumerate(backed))
    score, failures = fit.score, dict[int, str]()
    for pattern in np.unique(lacking):
        alike = lacking == pattern
        fit = _fit(inventory, claims + extended_claim(shape, backed, nodes, int(alike.argmax())))
        score = np.where(alike, fit.score, score)
        failures |= {node: why for node, why in fit.failures.items() if alike[node]}
    return Fit(score, failures)


def _fit(inventory: Inventory, claims: Claims) -> Fit:
    return inventory.tables.recall(claims, lambda: _Table(inventory, claims)).current()


def fewest_devices(claims: Claims) -> Counter[DeviceKind]:
    """How many free devices of each kind the claims need at least."""
    fewest: Counter[DeviceKind] = Counter()
    for first, *others in (options for claim in claims for options in claim.requests):
        if not (others or first.admin):
            fewest[first.kind] += first.count or 1
    return fewest


def is_countable(inventory: Inventory, claims: Claims) -> bool:
    """Whether counting decides the claims: they fit exactly where `fewest_devices` are free."""
    options, fewest = _options(claims), fewest_devices(claims)
    return (
        sum(each.count or MOST_DEVICES + 1 for each in options) == fewest.total() <= MOST_DEVICES
        and len(fewest) <= 1
        and not any(claim.constraints for claim in claims)
        and all(inventory.matches(kind).exclusive for kind in fewest)
    )


def _options(claims: Claims) -> list[Option]:
    return [each for claim in claims for options in claim.requests for each in options]


class _Table:
    """Caches every node's verdict on one list of claims, and updates it as devices are taken."""

    def __init__(self, inventory: Inventory, claims: Claims) -> None:
        self._inventory, self._claims, self._options = inventory, claims, _options(claims)
        self._countable = is_countable(inventory, claims)
        fewest = fewest_devices(claims).items()
        self._fewest = {kind: n for kind, n in fewest if inventory.matches(kind).exclusive}
        self._points = {
            (number, option): _MOST_OPTIONS - at
            for number, claim in enumerate(claims)
            for options in claim.requests
            for at, option in enumerate(options)
            if "/" in option.name
        }
        self._searched = Fit(np.full(inventory.size, _REFUSED), {})
        self._load: Vector | None = None  # `inventory.load` at the last search
        self._latest: tuple[int, Fit] | None = None

    def current(self) -> Fit:
        inventory = self._inventory
        if self._latest and self._latest[0] == inventory.use.revision:
            return self._latest[1]
        enough = np.ones(inventory.size, dtype=np.bool_)
        for kind, count in self._fewest.items():
            enough &= inventory.count_free(kind) >= count
        if self._countable:
            score, failures = np.where(enough, 0, _REFUSED), {}
        else:
            self._search(enough)
            score, failures = self._searched.score.copy(), dict(self._searched.failures)
        failures.update(self._failures())
        if failures:
            score[list(failures)] = _REFUSED
        self._latest = inventory.use.revision, Fit(score, failures)
        return self._latest[1]

    def _search(self, enough: Mask) -> None:
        inventory, (score, failures) = self._inventory, self._searched
        stale = np.ones(inventory.size, dtype=np.bool_)
        if self._load is not None:
            changed = inventory.load != self._load
            for row in changed.nonzero()[0].tolist():
                if inventory.rows[row].device.counters:
                    changed[inventory.rows[row].pool.rows] = True
            stale = inventory.count(changed) > 0
        self._load = inventory.load.copy()
        # A claim for too many devices is an error even on a node that has too few.
        may_be_large = sum(each.count or MOST_DEVICES for each in self._options) > MOST_DEVICES
        for node in stale.nonzero()[0].tolist():
            score[node] = _REFUSED
            failures.pop(node, None)
            try:
                worth_it = enough[node] or may_be_large
                if worth_it and (picks := allocate(inventory, self._claims, node)) is not None:
                    chosen = {(pick.claim, pick.option) for pick in picks}
                    score[node] = sum(self._points.get(each, 0) for each in chosen)
            except AllocationError as error:
                failures[node] = str(error)

    def _failures(self) -> Iterator[tuple[int, str]]:
        """Yield the errors that a search may meet. Whether it does can depend on a random order."""
        inventory = self._inventory
        for option in self._options:
            matches = inventory.matches(option.kind)
            if matches.failure:
                # The scheduler skips a taken device. But a plan may free it by moving its holder.
                tries_taken = option.admin or not option.count or not inventory.use.allocating
                met = matches.failing & (inventory.free | tries_taken)
                nodes = inventory.count(met).nonzero()[0].tolist()
                yield from ((node, matches.failure) for node in nodes)
            if not option.count or inventory.version < Since.BROKEN_POOLS_SKIPPED:
                for node, pool in inventory.invalid.items():
                    yield node, f"the pool {pool} lists a device twice"
            for node, pool in () if option.count else inventory.incomplete.items():
                yield node, f"it asks for all devices, and the pool {pool} is being updated"


def unread_devices(shape: Shape, state: ClusterState) -> str | None:
    """Name what the allocation of devices depends on, if it was not read or not understood."""
    version, entries = state.version, shape.device_claims
    if version < Since.DEVICE_CLAIMS:
        return "their allocation is modelled only from Kubernetes 1.34"
    kinds, templates = [CLASS, SLICE, CLAIM], [each.template for each in entries]
    if any(templates) and not state.devices.allocating:
        kinds.append(TEMPLATE)
    if version >= Since.DEVICE_TAINT_RULES:
        kinds.append(TAINT_RULE)
    if unread := next(filter(state.unread.__contains__, kinds), None):
        return f"no {unread} was read"
    if not all(templates) and any(not (each.claim or each.template) for each in entries):
        return "the name of its claim was not read"
    for kind in kinds if state.unreadable_count else ():
        for each in state.all(kind, Unreadable):
            if kind != TEMPLATE or (each.namespace == shape.namespace and each.name in templates):
                return f"the {kind} {each.name} can't be understood"
    return None


def device_doubt(pod: Pod, state: ClusterState) -> str | None:
    """Say why the model can't predict the devices of a pod, or of a placed pod's replacement."""
    shape, backed = pod.shape, backed_resources(pod.shape, state)
    if not (shape.claims_devices or backed):
        return None
    why = unread_devices(shape, state) or next(_unmodelled(pod, state), None)
    if not why and not shape.device_resources <= backed.keys():
        why = f"it is not known which class stands in for {min(shape.device_resources)}"
    return f"it claims a device, and {why}" if why else None


def _unmodelled(pod: Pod, state: ClusterState) -> Iterator[str]:
    shape, nodes, version = pod.shape, state.nodes, state.version
    demand = demand_of(pod, state, anew=bool(pod.node))
    if demand.rejection:
        return
    claims, backed = demand.unallocated, backed_resources(shape, state).keys()
    if any(not rule.attribute for claim in claims for rule in claim.constraints):
        yield "only the constraint matchAttribute is modelled"
    if version < Since.CONSUMABLE_CAPACITY and any(it.kind.capacity for it in _options(claims)):
        yield "requests for capacity are modelled only from Kubernetes 1.36"
    later = (each for claim in claims for options in claim.requests for each in options[1:])
    if version < Since.ALL_AS_LATER_OPTION and any(not each.count for each in later):
        yield "this version of the scheduler mishandles All as a later option of firstAvailable"
    early = (each.needs for each in shape.containers if each.needs.role is Role.INIT)
    if any(backed & needs.requests.keys() for needs in early):
        yield "the devices behind an init container's extended resource are not modelled"
    fit = fit_of(shape, claims, state)
    if not (fit.failures or fit.score.max(initial=0) > 0):
        return
    # One error ends the whole attempt, but earlier filters keep the allocator off other nodes.
    tried = nodes.admitting(shape.node_rule) & nodes.unfenced.tolerated_by(shape.tolerations)
    for node in sorted(fit.failures):
        if tried[node]:
            yield f"on {nodes.names[node]} {fit.failures[node]}"
    scored = version >= Since.DEVICE_OPTIONS_SCORED and not state.devices.allocating
    if scored and len(np.unique(fit.score[tried & fit.passes])) > 1:
        yield "its node depends on the score for firstAvailable, which has not been checked"
