"""Find the selectors that match some labels without trying each of them.

A namespace may hold thousands of budgets, Services or affinity terms. Each is filed under one
label that it demands, so a lookup tries only those filed under the labels at hand.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from restow._cluster.selectors import Selector

_Item = TypeVar("_Item", bound=Hashable)
_Slot = tuple[str, str, str]  # namespace, label key, label value


class SelectorIndex(Generic[_Item]):
    def __init__(self) -> None:
        self._slots: dict[_Slot, dict[_Item, Selector]] = {}
        self._filed: dict[_Item, list[_Slot]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def add(self, item: _Item, namespace: str, selector: Selector) -> None:
        self.discard(item)
        choices = [
            [(namespace, requirement.key, value) for value in requirement.values]
            for requirement in selector.requirements
            if requirement.operator == "In"
        ]
        # The emptiest slots, since a label such as `part-of` may be common to every selector.
        slots = min(choices, key=self._crowding, default=[(namespace, "", "")])
        self._filed[item] = slots
        for slot in slots:
            self._slots.setdefault(slot, {})[item] = selector

    def discard(self, item: _Item) -> None:
        for slot in self._filed.pop(item, ()):
            del self._slots[slot][item]
            if not self._slots[slot]:
                del self._slots[slot]

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> Iterator[_Item]:
        if not self._slots:
            return
        for key, value in (("", ""), *labels.items()):
            if filed := self._slots.get((namespace, key, value)):
                yield from (item for item, selector in filed.items() if selector.matches(labels))

    def _crowding(self, slots: list[_Slot]) -> int:
        return sum(len(self._slots.get(slot, ())) for slot in slots)
