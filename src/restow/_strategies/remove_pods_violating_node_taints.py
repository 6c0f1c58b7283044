"""RemovePodsViolatingNodeTaints: move pods off nodes whose taints they do not tolerate."""

from collections.abc import Iterator
from functools import cache, partial

from restow._base.clock import format_duration
from restow._cluster.columns import Mask
from restow._cluster.node import Node
from restow._cluster.placement import STEERING_TAINT, Taint, Toleration, tolerated
from restow._cluster.pod import Pod
from restow._config.problems import Problem, Severity
from restow._stored.config_map import journal_of
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import PodRuleSurvey, ScopedStrategy, Survey
from restow._strategies.framework.view import View


class RemovePodsViolatingNodeTaints(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods off nodes whose taints they do not tolerate. Taints are `key` or `key=value`."""

    extension_point = "deschedule"

    include_prefer_no_schedule: bool = False
    """`PreferNoSchedule` taints count too."""
    excluded_taints: tuple[str, ...] = ()
    """These taints, each `key` or `key=value`, don't count."""
    included_taints: tuple[str, ...] | None = None
    """Only these taints count. An empty list matches none."""

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.excluded_taints and self.included_taints:
            yield Problem("includedTaints", "can't be set together with excludedTaints; keep one")
        if self.included_taints == ():
            message = "an empty list matches no taint; remove it to match all"
            yield Problem("includedTaints", message, Severity.ADVICE)
        lists = {"excludedTaints": self.excluded_taints, "includedTaints": self.included_taints}
        for key, taints in lists.items():
            for index, taint in enumerate(taints or ()):
                if ":" in taint:
                    message = f"never matches; leave out the effect: {taint.partition(':')[0]}"
                    loses = key == "excludedTaints"
                    severity = Severity.ERROR if loses else Severity.MISTAKE
                    yield Problem(f"{key}[{index}]", message, severity, lost_restraint=loses)

    def start(self, view: View) -> Survey:
        return _TaintSurvey(self, view)

    def considers(self, taint: Taint) -> bool:
        soft = self.include_prefer_no_schedule and taint.key != STEERING_TAINT.key
        if taint.effect != "NoSchedule" and not (soft and taint.effect == "PreferNoSchedule"):
            return False
        names = {taint.key, f"{taint.key}={taint.value}"} if taint.value else {taint.key}
        included = self.included_taints is None or not names.isdisjoint(self.included_taints)
        return included and names.isdisjoint(self.excluded_taints)


class _TaintSurvey(PodRuleSurvey):
    def __init__(self, rule: RemovePodsViolatingNodeTaints, view: View) -> None:
        self.view, self._rule, self._in_scope = view, rule, rule.scope()
        self._broken = cache(self._not_tolerated)
        tainted = (it for it in view.state.nodes.records if any(map(rule.considers, it.taints)))
        pods = view.among(pod for node in tainted for pod in view.state.pods_on(node.name))
        super().__init__(view, (view.in_order(filter(self._judge, pods)), self._judge))

    def objects_to(self, pod: Pod) -> Mask | None:
        # The scheduler itself keeps pods off the hard taints.
        if self._rule.include_prefer_no_schedule and self._in_scope(pod.shape):
            return ~self._clear(pod.shape.tolerations)
        return None

    def _judge(self, pod: Pod) -> Complaint | None:
        tolerations = pod.shape.tolerations
        node = self.view.state.nodes.records[self.view.place(pod)]
        broken = self._broken(node.taints, tolerations)
        if not broken or pod.finished or not self._in_scope(pod.shape):
            return None
        worst = next((it for it in broken if not self._too_soon(node, it)), broken[0])
        return Complaint(
            pod,
            f"it doesn't tolerate the taint {worst} of {node.name}",
            Concern.HARD_RULE if worst.effect == "NoSchedule" else Concern.BALANCE,
            cured_on=partial(self._clear, tolerations, worst.effect),
            uncured="which has such a taint too",
            too_soon=self._too_soon(node, worst),
        )

    def _not_tolerated(
        self, taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...]
    ) -> list[Taint]:
        """List the taints that count and are not tolerated, the hard ones first."""
        broken = (taint for taint in taints if self._repels(tolerations, taint))
        return sorted(broken, key=lambda taint: taint.effect != "NoSchedule")

    def _too_soon(self, node: Node, taint: Taint) -> str:
        if not (taint.transient and (least := self.view.settings.transient_taint_age)):
            return ""
        seen = journal_of(self.view.state).taints_seen.get(f"{node.name}/{taint.key}")
        since = dict(node.tainted_at).get(taint, seen)
        if since is not None and self.view.now - since >= least:
            return ""
        age = "its age is not known" if since is None else "it has not stood that long"
        return f"that taint may pass within transientTaintAge, {format_duration(least)}, and {age}"

    def _repels(self, tolerations: tuple[Toleration, ...], taint: Taint) -> bool:
        return self._rule.considers(taint) and not tolerated(taint, tolerations)

    def _clear(self, tolerations: tuple[Toleration, ...], worst: str = "PreferNoSchedule") -> Mask:
        """Mark the nodes with no untolerated taint whose effect is `worst` or NoSchedule."""
        nodes = self.view.state.nodes.unfenced

        def counts(taint: Taint) -> bool:
            return taint.effect in ("NoSchedule", worst) and self._repels(tolerations, taint)

        rule = self._rule
        key = (rule.include_prefer_no_schedule, rule.included_taints, rule.excluded_taints)
        clear: Mask = nodes.cached(
            ("clear of taints", key, tolerations, worst), lambda: nodes.without_taints(counts)
        )
        return clear
