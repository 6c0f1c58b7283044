"""What a check can find, and which finding stands for a cause that several would describe."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from restow._cluster.pod import Pod

SEVERITIES = ("error", "warning", "note")  # the worst first


class Code(StrEnum):
    """In the order of a report: what is wrong now comes before what would go wrong."""

    POD_WAITS = "PodWaits"
    WOULD_NOT_COME_BACK = "WouldNotComeBack"
    ROLLOUT_WOULD_STALL = "RolloutWouldStall"
    BUDGETS_OVERLAP = "BudgetsOverlap"
    BUDGET_ALLOWS_NOTHING = "BudgetAllowsNothing"
    ONE_NODE = "OneNodeTakesItDown"
    NO_ROOM_AFTER_LOSS = "NoRoomAfterLoss"
    ONE_ZONE = "OneZoneTakesItDown"
    BREAKS_ITS_OWN_RULE = "BreaksItsOwnRule"
    BUDGET_SELECTS_NOTHING = "BudgetSelectsNothing"
    NODES_TO_SPARE = "NodesToSpare"


_ORDER = list(Code)
_PLACEMENT_ERRORS = _ORDER[:3]
_ERRORS = (*_PLACEMENT_ERRORS, Code.BUDGETS_OVERLAP)
_PLACEMENT_WARNINGS = (
    Code.ONE_NODE,
    Code.ONE_ZONE,
    Code.NO_ROOM_AFTER_LOSS,
    Code.BREAKS_ITS_OWN_RULE,
)


@dataclass(frozen=True, slots=True)
class Finding:
    code: Code
    object: str  # namespace/Kind/name of the workload or budget that has the fault
    message: str  # what would happen
    fix: str
    nodes: tuple[str, ...] = ()  # those that it concerns
    size: int = 1  # how many pods it concerns, where a change can make it worse
    under_way: bool = False  # the rollout that stalls is a real one, and not the next
    waiting: tuple[Pod, ...] = ()  # the pods for which the fix is still to find room

    @property
    def severity(self) -> str:
        if self.code in _ERRORS:
            return "error"
        return "note" if self.code is Code.NODES_TO_SPARE else "warning"


def one_for_each_cause(findings: Iterable[Finding]) -> list[Finding]:
    """Sort the findings, and drop those that only follow from a workload's pods finding no node."""
    ordered = sorted(findings, key=lambda each: (_ORDER.index(each.code), each.object))
    errors = [each for each in ordered if each.code in _PLACEMENT_ERRORS]
    causes: dict[str, Finding] = {}
    for each in sorted(errors, key=lambda each: not each.under_way):
        causes.setdefault(each.object, each)

    def stands(finding: Finding) -> bool:
        cause = causes.get(finding.object, finding)
        if finding.code in _PLACEMENT_WARNINGS:
            # That the next rollout would stall is no reason why the pods are badly placed now.
            return cause is finding or (
                cause.code is Code.ROLLOUT_WOULD_STALL and not cause.under_way
            )
        return cause is finding or finding.code not in _PLACEMENT_ERRORS

    return list(filter(stands, ordered))
