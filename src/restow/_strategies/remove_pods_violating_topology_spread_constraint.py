"""RemovePodsViolatingTopologySpreadConstraint: bring skew back within `maxSkew`."""

from typing import Literal

from restow._strategies.base import ScopedStrategy

WhenUnsatisfiable = Literal["DoNotSchedule", "ScheduleAnyway"]


class RemovePodsViolatingTopologySpreadConstraint(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods until their topology spread constraints hold."""

    extension_point = "balance"

    constraints: tuple[WhenUnsatisfiable, ...] = ()
    topology_balance_node_fit: bool = True
    include_soft_constraints: bool = False  # v0.27's and Volcano's spelling of ScheduleAnyway

    def enforced(self) -> frozenset[str]:
        """The values of `whenUnsatisfiable` that count."""
        soft = ("ScheduleAnyway",) if self.include_soft_constraints else ()
        return frozenset((*(self.constraints or ("DoNotSchedule",)), *soft))
