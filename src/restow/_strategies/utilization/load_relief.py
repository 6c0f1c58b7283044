"""Move a few pods off each node whose real load is above the target."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from restow._cluster.columns import Mask
from restow._cluster.load.source import LoadApi
from restow._cluster.placement import STEERING_TAINT, tolerated
from restow._cluster.pod import Pod
from restow._strategies.framework.proposals import Complaint
from restow._strategies.framework.strategy import Survey
from restow._strategies.framework.view import View
from restow._strategies.utilization.fewest import Candidate, fewest, less
from restow._strategies.utilization.load_gauge import LoadGauge
from restow._strategies.utilization.load_warnings import LoadWarnings
from restow._strategies.utilization.relief import Relief, ReliefArgs

_STEER = "; restow.steerByTaint, with the right to patch nodes, steers it away from hot nodes"


def skipped(view: View, strategy: str, why: str) -> Survey:
    view.warn("NoMetrics", f"{strategy} is skipped: {why}")
    return Survey()


def relieve_load(view: View, gauge: LoadGauge, args: ReliefArgs) -> Survey:
    load = view.state.loads.attached.get(gauge.source)
    if load is None or load.failure:
        return skipped(view, args.strategy, load.failure if load else "no metrics were read")
    return _LoadRelief(view, gauge, args)


class _LoadRelief(Relief):
    gauge: LoadGauge

    def __init__(self, view: View, gauge: LoadGauge, args: ReliefArgs) -> None:
        super().__init__(view, gauge, args)
        # A custom query gives no load per pod, so a move's effect shows only in the next reading.
        self._one_pod_a_node = gauge.source.api is LoadApi.QUERY and args.node_limit is None
        hot = (view.state.nodes.names[at] for at in np.flatnonzero(self.hot_nodes()))
        self._pods_at_start = {name: self._live_pods(name) for name in hot}
        LoadWarnings(self, gauge).warn()

    def complaints(self) -> Iterator[Complaint]:
        if failure := self.gauge.load.failure:
            self.view.warn("NoMetrics", f"{self.args.strategy} stops for this cycle: {failure}")
        return super().complaints()

    def hot_nodes(self) -> Mask:
        return self.view.listed & self.gauge.above(self.target)

    def relieve(
        self, at: int, pods: list[Pod], is_large: Callable[[Pod], bool]
    ) -> Iterator[Complaint]:
        gauge, node = self.gauge, self.view.state.nodes.records[at]
        at_start = self._pods_at_start.get(node.name, 0)
        if self._one_pod_a_node and self._live_pods(node.name) < at_start:
            return
        reasons = self.reasons(at)
        resources = list(reasons)
        excess = [gauge.excess(name, self.target[name], at) for name in resources]
        pods = sorted(self.view.in_order(pods), key=self._tier)
        offers = [
            Candidate(pod, [gauge.weight(pod, name) for name in resources], self._tier(pod))
            for pod in pods
        ]
        is_steered = STEERING_TAINT in node.taints
        while chosen := fewest(offers, excess):
            # A refusal changes the choice, so offer protected pods first, before any has moved.
            for offer in sorted(chosen, key=lambda offer: not self.view.protected(offer.pod)):
                offers.remove(offer)
                helped = (name for name in reasons if offer.frees[resources.index(name)])
                complaint = replace(
                    self.complaint(offer.pod, reasons[next(helped, next(iter(reasons)))]),
                    uncured="which would then be above the target, or whose load is not known",
                    return_hint=_return_hint(offer.pod, is_steered=is_steered),
                )
                yield complaint
                # If the pod only waits for a later wave, don't pick others in its place.
                if not (self.view.moved(offer.pod) or complaint.waits):
                    break
                excess, reasons = less(excess, offer.frees), self.reasons(at)
                if self._one_pod_a_node or not reasons:
                    return

    def _tier(self, pod: Pod) -> tuple[int, int]:
        return self.view.is_starting(pod), pod.shape.priority or 0

    def _live_pods(self, node: str) -> int:
        return sum(pod.live for pod in self.view.state.pods_on(node))


def _return_hint(pod: Pod, *, is_steered: bool) -> str:
    if tolerated(STEERING_TAINT, pod.shape.tolerations):
        return f"; it tolerates {STEERING_TAINT}, so restow.steerByTaint can't steer it"
    return "" if is_steered else _STEER
