"""RemoveFailedPods: clear away pods in the Failed phase."""

from restow._policy.args import Count, Int32
from restow._strategies.base import ScopedStrategy


class RemoveFailedPods(ScopedStrategy, frozen=True, kw_only=True):
    """Evict pods in the Failed phase."""

    extension_point = "deschedule"

    exclude_owner_kinds: tuple[str, ...] = ()
    min_pod_lifetime_seconds: Count = 3600
    reasons: tuple[str, ...] = ()
    exit_codes: tuple[Int32, ...] = ()
    including_init_containers: bool = False
