"""How a reason names a topology domain."""

from collections.abc import Mapping

from restow._cluster.placement import HOSTNAME


def domain_name(labels: Mapping[str, str], key: str) -> str:
    """Such as `zone a`, or just `n1` for a host."""
    return labels[key] if key == HOSTNAME else f"{key.rpartition('/')[2]} {labels[key]}"
