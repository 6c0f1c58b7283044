"""Choose the devices for a pod's claims on one node, by depth-first search with backtracking.

The order is kube-scheduler's: claims, then requests, then their options, then devices. The first
complete solution wins. The search is exponential, so it is bounded by steps.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

from restow._cluster.devices.claims import Allocated, Allocation, ClaimSpec, Option
from restow._cluster.devices.offers import Attribute, Reach
from restow._cluster.placement import NodeTerm
from restow._cluster.selectors import Selector
from restow._cluster.values import Resources
from restow._scheduler_model.devices.inventory import Inventory, share_of
from restow._scheduler_model.devices.selectors import look_up

MOST_DEVICES: Final = 32  # in one claim
_MOST_STEPS: Final = 2_000


class AllocationError(Exception):
    """The outcome is unknown: the scheduler would hit an error, or the search ran out of steps."""


class Pick(NamedTuple):
    claim: int
    option: Option
    row: int
    share: Resources | None


def allocate(inventory: Inventory, claims: Sequence[ClaimSpec], node: int) -> list[Pick] | None:
    """Return the devices in the order in which they are chosen, or None if there is no solution."""
    search = _Search(inventory, claims, node)
    if not search.meet(0):
        return None
    if search.may_miscount() and not inventory.use.allocating:
        raise AllocationError("the scheduler may count the counters of a device that it turns down")
    return search.picks


def as_allocation(inventory: Inventory, picks: Sequence[Pick], node: str) -> Allocation:
    """Make one claim's allocation. It reaches the nodes that all of its devices reach."""
    rows = [inventory.rows[pick.row] for pick in picks]
    devices = tuple(
        Allocated(pick.option.name, row.id, pick.option.admin, pick.share)
        for pick, row in zip(picks, rows, strict=True)
    )
    if any(row.reach.node or row.device.binds_to_node for row in rows):
        return Allocation(devices, Reach(node))
    # The API allows a slice only one term.
    if not (terms := [row.reach.terms[0] for row in rows if row.reach.terms]):
        return Allocation(devices, Reach())
    labels = Selector.all_of({each for term in terms for each in term.labels.requirements})
    names = tuple(dict.fromkeys(each for term in terms for each in term.names))
    return Allocation(devices, Reach(terms=(NodeTerm(labels, names),)))


class _Search:
    def __init__(self, inventory: Inventory, claims: Sequence[ClaimSpec], node: int) -> None:
        self._inventory, self._claims, self._steps = inventory, claims, 0
        self._requests = [(at, it) for at, claim in enumerate(claims) for it in claim.requests]
        self.picks: list[Pick] = []
        self._turned_down: set[int] = set()  # the rows that a taint or a constraint refused
        self._candidates: dict[Option, list[int]] = {}
        rows, fewest = inventory.on(node), [0] * len(claims)
        for claim, options in self._requests:
            for option in options:
                matches = inventory.matches(option.kind)
                among = matches.usable if option.count else matches.selected
                self._candidates[option] = [row for row in rows if among[row]]
                if not matches.exclusive:
                    tainted = (it for it in rows if matches.selected[it] and not matches.usable[it])
                    self._turned_down.update(row for row in tainted if inventory.free[row])
            fewest[claim] += min(it.count or len(self._candidates[it]) for it in options)
        if max(fewest, default=0) > MOST_DEVICES:
            raise AllocationError(f"a claim asks for more than {MOST_DEVICES} devices")

    def meet(self, number: int) -> bool:
        """Pick devices for this request and all later ones. A failure leaves `picks` unchanged."""
        if number == len(self._requests):
            return True
        claim, options = self._requests[number]
        for option in options:
            rows = self._candidates[option]
            if not (wanted := option.count or len(rows)):
                continue
            if wanted + sum(pick.claim == claim for pick in self.picks) > MOST_DEVICES:
                raise AllocationError(f"a claim may get more than {MOST_DEVICES} devices")
            if option.count:
                rows = [row for row in rows if self._is_open(claim, option, row)]
            if self._choose(number, option, rows, wanted):
                return True
        return False

    def may_miscount(self) -> bool:
        """Whether a picked device shares counters with one that was turned down.

        kube-scheduler goes on counting the counters of a device that it has turned down.
        """
        rows = self._inventory.rows
        return any(
            rows[row].pool is rows[pick.row].pool
            and rows[row].device.counters.keys() & rows[pick.row].device.counters.keys()
            for row in self._turned_down
            for pick in self.picks
        )

    def _choose(self, number: int, option: Option, rows: list[int], wanted: int) -> bool:
        if not wanted:
            return self.meet(number + 1)
        claim = self._requests[number][0]
        # Skip the tries that have too few devices left, unless they matter to `may_miscount`.
        exclusive = self._inventory.matches(option.kind).exclusive
        skips = exclusive or not self._claims[claim].constraints
        tries = len(rows) - wanted + 1 if skips else len(rows)
        for at in range(tries if option.count else 1):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise AllocationError(f"no devices were found in {_MOST_STEPS} steps")
            if pick := self._pick(claim, option, rows[at]):
                self.picks.append(pick)
                if self._choose(number, option, rows[at + 1 :], wanted - 1):
                    return True
                self.picks.pop()
        return False

    def _is_open(self, claim: int, option: Option, row: int) -> bool:
        """Whether the device is available. Admin access may use a taken one, once per claim."""
        rivals = (pick for pick in self.picks if pick.row == row and pick.share is None)
        if option.admin:
            return all(pick.claim != claim for pick in rivals)
        return bool(self._inventory.free[row]) and next(rivals, None) is None

    def _pick(self, claim: int, option: Option, row: int) -> Pick | None:
        inventory, share = self._inventory, None
        if not option.count and not (
            inventory.matches(option.kind).usable[row] and self._is_open(claim, option, row)
        ):
            return None
        if inventory.rows[row].device.shareable and (share := self._share(option, row)) is None:
            return None
        if inventory.rows[row].device.counters and not self._has_counters(row):
            return None
        pick = Pick(claim, option, row, share)
        if self._meets_constraints(pick):
            return pick
        if not option.count:
            raise AllocationError(f"the request {option.name} for all devices breaks a constraint")
        self._turned_down.add(row)
        return None

    def _meets_constraints(self, new: Pick) -> bool:
        for rule in self._claims[new.claim].constraints:
            if rule.attribute and rule.covers(new.option):
                value = self._attribute(new.row, rule.attribute)
                earlier = (p for p in self.picks if p.claim == new.claim and rule.covers(p.option))
                first = next(earlier, new)
                if value is None or value != self._attribute(first.row, rule.attribute):
                    return False
        return True

    def _attribute(self, row: int, qualified: str) -> Attribute | None:
        (driver, _, _), device, _, _ = self._inventory.rows[row]
        domain, _, name = qualified.partition("/")
        return look_up(device.attributes, driver, domain, name)

    def _share(self, option: Option, row: int) -> Resources | None:
        name, device, _, _ = self._inventory.rows[row]
        share, used = share_of(device, option.kind.capacity), self._inventory.use.consumed(name)
        if share is None or used is None:
            return None
        for each in (share, *(pick.share for pick in self.picks if pick.row == row)):
            used.update(each)
        return share if all(used[it] <= device.capacity[it].amount for it in share) else None

    def _has_counters(self, row: int) -> bool:
        """Whether the pool's counters cover this device, beside those that are in use."""
        rows, holders = self._inventory.rows, self._inventory.use.holders
        pool, used = rows[row].pool, Counter[str]()
        picked = {rows[each].id for each in (row, *(pick.row for pick in self.picks))}
        for name, counters in pool.partitions.items():
            if name in picked or name in holders:
                used.update(counters)
        return all(used[name] <= pool.counters.get(name, 0) for name in rows[row].device.counters)
