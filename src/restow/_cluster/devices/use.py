"""Track which devices are taken, as claims and pods come and go.

A device is taken while a claim's allocation lists it. Kubernetes clears the allocation once the
last pod that reserved the claim has gone or finished. This module does so as soon as that pod
leaves the state, and undoes it if the pod is put back. So a trial that deletes a pod frees its
devices, and a run doesn't depend on how far the claim controller lags behind.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from restow._cluster.devices.claims import Consumer, DeviceClaim
from restow._cluster.devices.offers import DeviceId
from restow._cluster.pod import Pod

# The kind under which a state holds the allocations that Restow has planned or has yet to write.
ASSUMED = "AssumedResourceClaim"


def as_consumer(pod: Pod) -> Consumer:
    """Identify a pod in `reservedFor`. A planned replacement has no UID until it starts."""
    return pod.name, "" if pod.origin else pod.uid


@dataclass(slots=True, eq=False)
class _Holding:
    """An allocated claim, and those of its consumers that have not gone."""

    claim: DeviceClaim
    assumed: bool
    users: tuple[Consumer, ...]

    @property
    def in_force(self) -> bool:
        return bool(self.users) or not self.claim.consumers


class DeviceUse:
    def __init__(self, find_pod: Callable[[str, str], Pod | None]) -> None:
        # `restow schedule` sets this. It may reuse a device only once the real claim is cleared.
        self.allocating = False
        self.revision = 0
        self.holders: dict[DeviceId, tuple[DeviceClaim, ...]] = {}
        self.by_pod_name: dict[str, tuple[_Holding, ...]] = {}
        self._changed: set[DeviceId] | None = None
        self._find_pod = find_pod
        self._holdings: dict[tuple[bool, str, str], _Holding] = {}

    def store(self, key: tuple[str, str], claim: object, *, assumed: bool) -> None:
        """Record a change to one claim. Any value but a DeviceClaim means that it was deleted."""
        gone: set[Consumer] = set()
        if earlier := self._holdings.pop((assumed, *key), None):
            gone = set(earlier.claim.consumers) - set(earlier.users)
            self._index(earlier, -1)
        if isinstance(claim, DeviceClaim) and claim.allocation:
            users = claim.consumers
            if assumed:
                users = tuple(each for each in users if self._is_placed(claim.namespace, each))
            elif gone:
                users = tuple(each for each in users if each not in gone)
            self._holdings[assumed, *key] = holding = _Holding(claim, assumed, users)
            self._index(holding, 1)

    def supersedes_assumed(self, key: tuple[str, str], claim: object) -> bool:
        """Whether a claim that was read from the API server makes the assumed one needless.

        The assumed claim stays while a pod that shares it has yet to be written to `reservedFor`.
        Otherwise its devices could be given away before that pod's binding writes them again.
        """
        if not isinstance(claim, DeviceClaim):
            return True
        if not claim.allocation:
            return False
        assumed = self._holdings.get((True, *key)) if self.allocating else None
        if not (assumed and assumed.claim.allocation):
            return True
        differs = assumed.claim.allocation.devices != claim.allocation.devices
        return differs or set(assumed.users) <= set(claim.consumers)

    def follow(self, pod: Pod, *, present: bool) -> None:
        """Note that a pod has entered or left the state."""
        consumer = as_consumer(pod)
        for holding in () if pod.finished else self._reserved_by(pod):
            if pod.node if holding.assumed else not self.allocating:
                was_in_force = holding.in_force
                others = (each for each in holding.users if each != consumer)
                holding.users = (*others, consumer) if present else tuple(others)
                if holding.in_force != was_in_force:
                    self._count(holding.claim, -1 if was_in_force else 1)

    def allocated(self, namespace: str, name: str) -> tuple[DeviceClaim | None, set[Consumer]]:
        """Return the claim and the pods that use it, or None if it has no allocation in force."""
        get = self._holdings.get
        found = get((True, namespace, name)), get((False, namespace, name))
        if not (any(found) and (holdings := [each for each in found if each and each.in_force])):
            return None, set()
        claim = holdings[0].claim
        alike = (each for each in holdings if each.claim.allocation == claim.allocation)
        return claim, {user for each in alike for user in each.users}

    def freed_by(self, pod: Pod) -> Iterator[DeviceId]:
        """Yield the devices that the pod would free by leaving, since no other pod shares them."""
        alone = (as_consumer(pod),)
        for holding in self._reserved_by(pod):
            claim = holding.claim
            latest, users = self.allocated(claim.namespace, claim.name)
            joined = latest and latest.allocation == claim.allocation and len(users) > 1
            if claim.allocation and holding.users == alone and not joined:
                yield from (each.device for each in claim.allocation.devices if not each.admin)

    def consumed(self, device: DeviceId) -> Counter[str] | None:
        """Sum the capacity that claims consume of a device. Return None if one holds it whole."""
        used: Counter[str] = Counter()
        # A claim may be listed twice: as it was assumed, and as it was read.
        once = {(it.namespace, it.name): it.allocation for it in self.holders.get(device, ())}
        for allocation in filter(None, once.values()):
            for each in allocation.devices:
                if each.device == device and not each.admin:
                    if each.share is None:
                        return None
                    used.update(each.share)
        return used

    def take_changes(self) -> set[DeviceId]:
        """Return the devices whose holders changed since the last call. Only Inventory calls it."""
        changed, self._changed = self._changed or set(), set()
        return changed

    def _reserved_by(self, pod: Pod) -> Iterator[_Holding]:
        for holding in self.by_pod_name.get(pod.name, ()):
            claim = holding.claim
            if claim.namespace == pod.namespace and as_consumer(pod) in claim.consumers:
                yield holding

    def _is_placed(self, namespace: str, consumer: Consumer) -> bool:
        pod = self._find_pod(namespace, consumer[0])
        return bool(pod and pod.node and not pod.finished and as_consumer(pod) == consumer)

    def _index(self, holding: _Holding, step: int) -> None:
        for name in {name for name, _ in holding.claim.consumers}:
            others = [each for each in self.by_pod_name.pop(name, ()) if each is not holding]
            if listed := (*others, holding) if step > 0 else tuple(others):
                self.by_pod_name[name] = listed
        if holding.in_force:
            self._count(holding.claim, step)

    def _count(self, claim: DeviceClaim, step: int) -> None:
        assert claim.allocation
        self.revision += 1
        for device in {each.device for each in claim.allocation.devices if not each.admin}:
            others = [each for each in self.holders.pop(device, ()) if each is not claim]
            if listed := (*others, claim) if step > 0 else tuple(others):
                self.holders[device] = listed
            if self._changed is not None:
                self._changed.add(device)
