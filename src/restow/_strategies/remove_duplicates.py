"""RemoveDuplicates: spread the replicas of one workload that share a node."""

from restow._policy.args import Namespaces
from restow._strategies.base import Strategy


class RemoveDuplicates(Strategy, frozen=True, kw_only=True):
    """Spread the replicas of one workload that share a node."""

    extension_point = "balance"

    namespaces: Namespaces = Namespaces()
    exclude_owner_kinds: tuple[str, ...] = ()
