"""What the two resource scorers share: which resources count, and how they are configured."""

from collections.abc import Mapping

from restow._cluster.quantity import CPU, MEMORY, PODS, STORAGE
from restow._scheduling.framework import Section

NATIVE = (CPU, MEMORY, STORAGE)


class WeightedResource(Section):
    name: str
    weight: int = 0  # 0 stands for 1


def scored_resources(
    configured: list[WeightedResource], requests: Mapping[str, int]
) -> list[tuple[str, int]]:
    """Names and weights. A resource that is not native counts only for a pod that asks for it."""
    if not configured:
        return [(CPU, 1), (MEMORY, 1)]
    return [
        (each.name, each.weight or 1)
        for each in configured
        if each.name in NATIVE or (each.name != PODS and requests.get(each.name))
    ]
