"""Say which rule or threshold leaves a pod with no node to go to."""

from restow._base.phrases import series
from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._strategies.framework.proposals import Kept, KeptCause
from restow._strategies.framework.view import View
from restow._strategies.packing.assignment import has_room
from restow._strategies.packing.meter import Meter


def kept_by(pod: Pod, cause: str, detail: str) -> Kept:
    """Report that a pod keeps its node. For a planned replacement, name the pod it replaces."""
    if pod.planned:
        detail = f"it takes the replacement of {pod.lineage}, which stays: {detail}"
        return Kept(pod.node, "", detail, KeptCause.NEEDED)
    return Kept(pod.node, pod.key, detail, cause)


def why_no_place(
    view: View, pod: Pod, meter: Meter, receivers: Mask, *, alone: bool = True
) -> Kept | None:
    """Say which check leaves the pod none of the `receivers`, or return None if one is left.

    `alone` is False if the state already holds the moves of other pods from the pod's node.
    """
    beside = "" if alone else ", beside its node's other pods"
    state, replacement = view.state, view.replacement(pod)
    others = receivers & ~state.nodes.named([pod.node])
    if not others.any():
        return kept_by(pod, KeptCause.NO_NODE, "no other node that stays takes new pods")
    drawbacks = list(view.drawbacks(pod))
    with state.trial():
        state.delete("Pod", pod.namespace, pod.name)
        left = others & view.feasible(replacement)
        if not left.any():
            verdict = view.scheduler(pod.shape).judge(replacement, state)
            counted = sorted(verdict.reason_counts(others).items(), key=lambda it: (-it[1], it[0]))
            reasons = ", ".join(f"{number} {reason}" for reason, number in counted)
            detail = f"no other node would take it{beside}: {reasons}"
            return kept_by(pod, KeptCause.NO_NODE, detail)
    need, free = meter.need(replacement), meter.free()
    if not (left & has_room(free, need)).any():
        lacking = (free[:, left] < need).sum(axis=1)
        rows = [lacking.argmax()] if lacking.max() == left.sum() else lacking.nonzero()[0]
        bounds = " or ".join(meter.describe(int(row)) for row in rows)
        detail = f"no node that stays takes it within targetThresholds{beside}"
        return kept_by(pod, KeptCause.TARGET, f"{detail}: each would pass {bounds}")
    left &= has_room(free, need)
    for cause, words, nodes in drawbacks:
        if not (left & ~nodes).any():
            names = series([state.nodes.names[at] for at in left.nonzero()[0]])
            return kept_by(pod, cause, f"it could only go to {names}, {words}")
        left &= ~nodes
    return None
