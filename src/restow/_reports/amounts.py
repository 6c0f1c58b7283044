"""An amount of a resource, as a person would write it in a manifest."""

from restow._cluster.quantity import CPU, MEMORY, STORAGE

_BINARY_UNITS = ((50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki"))


def amount_text(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if resource in (MEMORY, STORAGE) or resource.startswith("hugepages-"):
        for shift, unit in _BINARY_UNITS:
            if amount >> shift:
                return f"{amount / (1 << shift):.1f}".removesuffix(".0") + unit
    return str(amount)
