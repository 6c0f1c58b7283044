"""Warn about nodes that read hot and stay so, where no held pod explains why."""

from collections.abc import Iterable, Iterator

import numpy as np

from restow._base.phrases import count, series
from restow._cluster.columns import Mask
from restow._cluster.load.source import LoadApi
from restow._strategies.utilization.gauge import as_percent
from restow._strategies.utilization.load_gauge import LoadGauge
from restow._strategies.utilization.relief import Relief

_NAMED_AT_MOST = 20


class LoadWarnings:
    """Adds warnings about the load as it was at the cycle's start."""

    def __init__(self, relief: Relief, gauge: LoadGauge) -> None:
        self._relief, self._gauge, self._view = relief, gauge, relief.view
        self._strategy, self._nodes = relief.args.strategy, relief.view.state.nodes
        self._selected = relief.view.listed & gauge.selected()
        self._hot = self._selected & gauge.above(relief.target)
        self._by_query = gauge.load.api is LoadApi.QUERY

    def warn(self) -> None:
        if self._selected.sum() < 2:
            within = f"fewer than 2 Ready nodes are within the nodeSelector of {self._strategy}"
            self._view.warn("TooFewNodes", f"{within}, so it moves nothing")
        self._warn_of_few("NoMetrics", self._unknown())
        seemingly_hot = list(self._seemingly_hot())
        self._warn_of_few("LoadUnsettled", [*seemingly_hot, *self._unsettled()])
        load = self._gauge.load
        if (seemingly_hot or self._hot.any()) and not (load.has_pod_samples or self._by_query):
            wanted = "cAdvisor's series" if load.api is LoadApi.PROMETHEUS else "PodMetrics"
            message = f"no pod has recent {wanted}, so {self._strategy} weighs pods by requests"
            self._view.warn("NoPodMetrics", message)
        if self._relief.active:
            self._warn_of_few("StaysHot", self._too_little_movable())
        elif self._hot.any():
            hot, why = series(self._names(self._hot)), self._why_inactive()
            self._view.warn("NoIdleNode", f"{self._strategy} leaves {hot} hot: {why}")

    def _unknown(self) -> Iterator[str]:
        for name in self._names(self._selected & ~self._gauge.known()):
            # A node can join between the readings of two sources.
            fault = self._gauge.load.faults.get(name, "has no metrics yet")
            yield f"{name} {fault}: it is neither a source nor a destination"

    def _unsettled(self) -> Iterator[str]:
        for name in self._names(self._selected & self._gauge.known() & ~self._gauge.open()):
            yield f"{name} has a new pod whose use is not known yet: it is no destination for now"

    def _seemingly_hot(self) -> Iterator[str]:
        gauge = self._gauge
        cool = self._selected & gauge.known() & ~self._hot
        for resource, percent in self._relief.target.items():
            seems_hot = cool & (gauge.used(resource) > gauge.ceiling(resource, percent))
            for at in np.flatnonzero(seems_hot).tolist():
                yield self._unexplained(resource, at)

    def _unexplained(self, resource: str, at: int) -> str:
        gauge, name = self._gauge, self._nodes.names[at]
        if self._by_query:
            return f"{name} reads above the target, but may have just lost a pod: it is no source"
        return (
            f"{name} reads {self._figure(resource, at, gauge.used(resource)[at])}, but its pods "
            f"explain only {as_percent(gauge.percent_at(resource, at))}, so it is no source: "
            "the reading lags, pods lack metrics, or the load is not theirs"
        )

    def _too_little_movable(self) -> Iterator[str]:
        gauge, target = self._gauge, self._relief.target
        for at in np.flatnonzero(self._hot).tolist():
            pods = [pod for pod in self._relief.candidates(at) if not self._view.protected(pod)]
            for resource in gauge.exceeded(target, at):
                movable = sum(gauge.weight(pod, resource) for pod in pods)
                if movable < gauge.excess(resource, target[resource], at):
                    yield (
                        f"{gauge.describe(resource, at)} and can't come under the target: the pods "
                        f"that {self._strategy} may move add up to "
                        f"{self._figure(resource, at, movable)}"
                    )

    def _why_inactive(self) -> str:
        gauge, low = self._gauge, self._relief.low
        if idle := int(self._relief.band().under.sum()):
            wanted = self._relief.args.more_idle_nodes_than
            return f"numberOfNodes asks for more than {wanted} under thresholds, and finds {idle}"
        others = self._selected & gauge.open() & ~self._hot & ~self._nodes.unschedulable
        if not others.any():
            return "every other node is hot, cordoned or of unknown load"
        above = np.array(
            [
                100.0 * gauge.most(resource, None) / np.maximum(gauge.room(resource), 1) - percent
                for resource, percent in low.items()
            ]
        )
        at = int(np.where(others, above.max(axis=0), np.inf).argmin())
        resource = list(low)[above[:, at].argmax()]
        most, read = gauge.most(resource, None)[at], gauge.used(resource)[at]
        lag = ", counting pods that its reading doesn't show yet" if most > read else ""
        nearest = f"{self._nodes.names[at]}, is at {self._figure(resource, at, most)}"
        return f"no node is under thresholds; the nearest, {nearest}{lag}"

    def _figure(self, resource: str, at: int, amount: int) -> str:
        if resource in self._gauge.counted:
            return count(int(amount), "pod")
        room = max(int(self._gauge.room(resource)[at]), 1)
        return f"{as_percent(100 * int(amount) / room)} {resource}"

    def _names(self, mask: Mask) -> list[str]:
        return [self._nodes.names[at] for at in np.flatnonzero(mask).tolist()]

    def _warn_of_few(self, code: str, found: Iterable[str]) -> None:
        messages = list(found)
        for message in messages[:_NAMED_AT_MOST]:
            self._view.warn(code, message)
        if len(messages) > _NAMED_AT_MOST:
            self._view.warn(code, f"and {count(len(messages) - _NAMED_AT_MOST, 'node')} like these")
