"""RemoveFailedPods: clear away pods in the Failed phase."""

from restow._cluster.pod import Pod
from restow._policy.args import Count, Int32
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import PodRuleSurvey, ScopedStrategy, Survey
from restow._strategies.framework.view import View


class RemoveFailedPods(ScopedStrategy, frozen=True, kw_only=True):
    """Evict pods in the Failed phase."""

    extension_point = "deschedule"

    exclude_owner_kinds: tuple[str, ...] = ()
    """Pods of these kinds of owner stay."""
    min_pod_lifetime_seconds: Count = 3600
    """The pod must be at least this old."""
    reasons: tuple[str, ...] = ()
    """The pod's or a container's reason must be one of these."""
    exit_codes: tuple[Int32, ...] = ()
    """A container must have ended with one of these."""
    including_init_containers: bool = False
    """Init containers count too."""

    def start(self, view: View) -> Survey:
        failed = view.in_order(pod for pod in self.pods(view) if pod.phase == "Failed")
        return PodRuleSurvey(view, (failed, lambda pod: self._judge(pod, view.now)))

    def _judge(self, pod: Pod, now: float) -> Complaint | None:
        stopped = pod.status.stopped_among(init=self.including_init_containers)
        reasons = [each for each in (pod.status.reason, *(t.reason for t in stopped)) if each]
        if self.reasons:
            reasons = [reason for reason in reasons if reason in self.reasons]
        matches = (
            now - pod.created >= self.min_pod_lifetime_seconds
            and not any(owner.kind in self.exclude_owner_kinds for owner in pod.shape.owners)
            and (reasons or not self.reasons)
            and (not self.exit_codes or any(t.exit_code in self.exit_codes for t in stopped))
        )
        reason = f"it failed: {reasons[0]}" if reasons else "it failed"
        return Complaint(pod, reason, Concern.HEALTH) if matches else None
