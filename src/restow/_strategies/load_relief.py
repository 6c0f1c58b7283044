"""Relief by real load: few pods from each hot node, and a warning wherever load is not known."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from restow._base.phrases import count
from restow._cluster.columns import Mask
from restow._cluster.load.source import Api
from restow._cluster.placement import STEERING_TAINT
from restow._strategies.base import Survey
from restow._strategies.complaint import Complaint
from restow._strategies.fewest import Offer, fewest, less
from restow._strategies.gauge import as_percent
from restow._strategies.load_gauge import LoadGauge
from restow._strategies.relief import Aim, Relief
from restow._strategies.view import View

_NAMED_AT_MOST = 20
_STEER = "; restow.steerByTaint, with the right to patch nodes, steers it away from hot nodes"


def skipped(view: View, strategy: str, why: str) -> Survey:
    view.warn("NoMetrics", f"{strategy} is skipped: {why}")
    return Survey()


def relieve_load(view: View, gauge: LoadGauge, aim: Aim) -> Survey:
    load = view.state.loads.attached.get(gauge.source)
    if load is None or load.failure:
        return skipped(view, aim.strategy, load.failure if load else "no metrics were read")
    return _LoadRelief(view, gauge, aim)


class _LoadRelief(Relief):
    gauge: LoadGauge

    def __init__(self, view: View, gauge: LoadGauge, aim: Aim) -> None:
        super().__init__(view, gauge, aim)
        # With no pod loads, nobody can tell what one move has achieved before the next reading.
        self._one_pod_a_node = gauge.source.api is Api.QUERY and aim.node_limit is None
        self._pods_at_start = {
            name: self._live_pods(name) for name in self._names(self.hot_nodes())
        }
        self._warn()

    def complaints(self) -> Iterator[Complaint]:
        if failure := self.gauge.load.failure:
            self.view.warn("NoMetrics", f"{self.aim.strategy} stops for this cycle: {failure}")
        return super().complaints()

    def hot_nodes(self) -> Mask:
        return self.view.listed & self.gauge.above(self.target)

    def relieve(self, at: int) -> Iterator[Complaint]:
        gauge, node = self.gauge, self.view.state.nodes.records[at]
        if self._one_pod_a_node and self._live_pods(node.name) < self._pods_at_start.get(
            node.name, 0
        ):
            return
        reasons = self.reasons(at)
        resources = list(reasons)
        excess = [gauge.excess(name, self.target[name], at) for name in resources]
        pods = sorted(self.candidates(at), key=lambda pod: pod.shape.priority or 0)
        offers = [Offer(pod, [gauge.weight(pod, name) for name in resources]) for pod in pods]
        hint = "" if STEERING_TAINT in node.taints else _STEER
        while chosen := fewest(offers, excess):
            for offer in chosen:
                offers.remove(offer)
                helped = (name for name in reasons if offer.frees[resources.index(name)])
                complaint = replace(
                    self.complaint(offer.pod, reasons[next(helped, next(iter(reasons)))]),
                    uncured="which would then be above the target, or whose load is not known",
                    return_hint=hint,
                )
                yield complaint
                # A pod that only waits for a later wave needs no smaller ones in its place.
                if not (self.view.moved(offer.pod) or complaint.waits):
                    break
                excess, reasons = less(excess, offer.frees), self.reasons(at)
                if self._one_pod_a_node or not reasons:
                    return

    def _live_pods(self, node: str) -> int:
        return sum(pod.live for pod in self.view.state.pods_on(node))

    def _names(self, mask: Mask) -> list[str]:
        return [self.view.state.nodes.names[at] for at in np.flatnonzero(mask)]

    def _warn(self) -> None:
        gauge, load = self.gauge, self.gauge.load
        mine = self.view.listed & gauge.selected()
        self._warn_of_few(
            "NoMetrics",
            [
                f"{name} {load.faults[name]}: it is neither a source nor a destination"
                for name in self._names(mine & ~gauge.known())
            ],
        )
        lagging = [
            f"{name} has a new pod whose use is not known yet: it is no destination for now"
            for name in self._names(mine & gauge.known() & ~gauge.open())
        ]
        cool = mine & gauge.known() & ~self.hot_nodes()
        for resource, percent in self.target.items():
            seems_hot = cool & (gauge.used(resource) > gauge.ceiling(resource, percent))
            lagging += (
                self._unexplained(resource, at) for at in np.flatnonzero(seems_hot).tolist()
            )
        self._warn_of_few("LoadUnsettled", lagging)

    def _unexplained(self, resource: str, at: int) -> str:
        gauge, name = self.gauge, self.view.state.nodes.names[at]
        if gauge.load.api is Api.QUERY:
            return f"{name} reads above the target, but may have just lost a pod: it is no source"
        read, room = gauge.used(resource)[at], gauge.room(resource)[at]
        return (
            f"{name} reads {as_percent(100 * read / room)} {resource}, but its pods explain only "
            f"{as_percent(gauge.percent_at(resource, at))}, so it is no source: the reading lags, "
            "pods lack metrics, or the load is not theirs"
        )

    def _warn_of_few(self, code: str, messages: list[str]) -> None:
        for message in messages[:_NAMED_AT_MOST]:
            self.view.warn(code, message)
        if len(messages) > _NAMED_AT_MOST:
            self.view.warn(code, f"and {count(len(messages) - _NAMED_AT_MOST, 'node')} like these")
