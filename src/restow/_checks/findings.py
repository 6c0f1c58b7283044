"""The findings of a check, and the rule that one cause gives only one finding."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from restow._cluster.pod import Pod

SEVERITIES = ("error", "warning", "note")  # the worst first


class Code(StrEnum):
    """The kinds of finding, in the order of a report: what is wrong now comes first."""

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
    nodes: tuple[str, ...] = ()  # the nodes that it concerns
    size: int = 1  # how many pods it concerns; a change that raises this makes it worse
    under_way: bool = False  # it is about a rollout in progress, and not a future one
    waiting: tuple[Pod, ...] = ()  # the Pending pods that `with_room` should find room for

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
            # A future rollout's stall does not explain why the pods are badly placed now.
            return cause is finding or (
                cause.code is Code.ROLLOUT_WOULD_STALL and not cause.under_way
            )
        return cause is finding or finding.code not in _PLACEMENT_ERRORS

    return list(filter(stands, ordered))
