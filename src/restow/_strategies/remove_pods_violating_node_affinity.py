"""RemovePodsViolatingNodeAffinity: move pods to the nodes that they require or prefer."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.wire import PREFERRED, REQUIRED
from restow._config.problems import Problem, Severity
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import PodRuleSurvey, ScopedStrategy, Survey
from restow._strategies.framework.view import View

# Not a Literal: upstream runs a policy that names another type, and skips that entry.
AffinityType = Annotated[str, Meta(extra_json_schema={"enum": [REQUIRED, PREFERRED]})]


class RemovePodsViolatingNodeAffinity(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods whose node fails their node affinity, or that prefer another node."""

    extension_point = "deschedule"

    node_affinity_type: tuple[AffinityType, ...] = ()
    """This must list `requiredDuringSchedulingIgnoredDuringExecution`,
    `preferredDuringSchedulingIgnoredDuringExecution` or both."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if not self.node_affinity_type:
            yield Problem("nodeAffinityType", f"needs {REQUIRED}, {PREFERRED} or both")
        for index, kind in enumerate(self.node_affinity_type):
            if kind not in (REQUIRED, PREFERRED):
                message = f'"{kind}" is skipped; write {REQUIRED} or {PREFERRED}'
                yield Problem(f"nodeAffinityType[{index}]", message, Severity.MISTAKE)

    def start(self, view: View) -> Survey:
        return _NodeAffinitySurvey(self, view)


class _NodeAffinitySurvey(PodRuleSurvey):
    def __init__(self, rule: RemovePodsViolatingNodeAffinity, view: View) -> None:
        self.view, self._rule, self._in_scope = view, rule, rule.scope()
        judges = {REQUIRED: self._judge_required, PREFERRED: self._judge_preferred}
        rounds = [judges[kind] for kind in rule.node_affinity_type if kind in judges]
        pods = [
            pod
            for cohort in rule.cohorts(view)
            if cohort.shape.node_rule.terms is not None or cohort.shape.node_preferences
            for pod in view.among(cohort.pods)
        ]
        super().__init__(view, *((view.in_order(filter(judge, pods)), judge) for judge in rounds))

    def objects_to(self, pod: Pod) -> Mask | None:
        preferences = pod.shape.node_preferences
        if PREFERRED in self._rule.node_affinity_type and preferences and self._in_scope(pod.shape):
            weights = self.view.state.nodes.preferred(preferences)
            return weights < int(weights[self.view.place(pod)])
        return None

    def _judge_required(self, pod: Pod) -> Complaint | None:
        rule = pod.shape.node_rule
        if rule.terms is None or pod.finished:
            return None
        if self.view.state.nodes.admitting(rule)[self.view.place(pod)]:
            return None
        # The scheduler enforces the rule that the replacement has, which may be a newer one.
        reason = f"{pod.node} no longer meets its required node affinity"
        return Complaint(pod, reason, Concern.HARD_RULE, needs_fit=True)

    def _judge_preferred(self, pod: Pod) -> Complaint | None:
        preferences, nodes = pod.shape.node_preferences, self.view.state.nodes
        if not preferences or pod.finished:
            return None
        weights = nodes.preferred(preferences)
        own = int(weights[self.view.place(pod)])
        best = nodes.cached(
            ("most preferred", preferences, self.view.node_selector),
            lambda: int(weights.max(initial=0, where=self.view.listed)),
        )
        if best <= own:
            return None
        return Complaint(
            pod,
            f"its preferred node affinity weighs {own} on {pod.node} and up to {best} elsewhere",
            cured_on=lambda: weights > own,
            uncured="which it prefers no more",
            needs_fit=True,
        )
