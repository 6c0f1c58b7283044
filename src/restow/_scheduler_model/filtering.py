"""Run a profile's PreFilter and Filter plugins, to get the feasible nodes or the reasons too."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.versions import Since
from restow._scheduler_model.framework import Attempt, Plugin
from restow._scheduler_model.judgement import FilterFailure, Judgement


@dataclass(frozen=True, slots=True)
class Filters:
    pre_filters: Sequence[Plugin]
    filters: Sequence[Plugin]
    # A scheduler knows only the nominations of its own profiles.
    scheduler_names: Collection[str]

    def feasible(self, attempt: Attempt, only: int | None = None) -> Mask:
        """Mark the nodes that pass every filter. With `only`, just that node's entry is valid."""
        fits = attempt.nodes.everywhere.copy()
        for plugin in self.pre_filters:
            verdict = plugin.pre_filter(attempt)
            if isinstance(verdict, str):
                return attempt.nodes.nowhere.copy()
            if verdict is not None:
                fits &= _with_own_nomination(attempt, verdict)
        self._narrow(attempt, fits)
        if not attempt.state.nominated:
            return fits
        for node, pods in self._nominations(attempt).items():
            if fits[node] and only in (None, node):
                with _as_if_placed(attempt, node, pods):
                    fits[node] = self._narrow(attempt, fits.copy())[node]
        return fits

    def judge(self, attempt: Attempt) -> Judgement:
        nodes = attempt.nodes
        considered, narrowed_by = nodes.everywhere, []
        for plugin in self.pre_filters:
            verdict = plugin.pre_filter(attempt)
            if isinstance(verdict, str):
                refusal = FilterFailure(plugin.name, verdict, nodes.everywhere)
                return Judgement(nodes.nowhere, nodes.nowhere, [refusal], rejection=verdict)
            if verdict is not None:
                considered = considered & _with_own_nomination(attempt, verdict)
                narrowed_by.append(plugin.name)
        judgement = self._judge_among(attempt, considered)
        for node, pods in self._nominations(attempt).items():
            with _as_if_placed(attempt, node, pods):
                crowded = self._judge_among(attempt, considered)
            if not crowded.feasible[node]:
                judgement.overrule(node, crowded)
        if narrowed_by:
            # The nominated node is tried first, and whichever plugin refused it is named too.
            own = nodes.index.get(attempt.pod.status.nominated_node)
            blamed = {*narrowed_by, None if own is None else judgement.failed_plugin(own)}
            reason = f"node(s) didn't satisfy plugin(s) [{' '.join(sorted(filter(None, blamed)))}]"
            judgement.refusals.append(FilterFailure(narrowed_by[0], reason, ~considered))
            if attempt.state.version < Since.PRE_FILTER_BLAMED:
                judgement.counted_nodes = considered
        return judgement

    def _narrow(self, attempt: Attempt, fits: Mask) -> Mask:
        for plugin in self.filters:
            for check in plugin.filter(attempt):
                fits &= check.passes
        return fits

    def _judge_among(self, attempt: Attempt, considered: Mask) -> Judgement:
        left, hopeless, refusals = considered, ~considered, []
        for plugin in self.filters:
            entered = left
            for passes, reason, resolvable in plugin.filter(attempt):
                refused = (entered if plugin.reports_all else left) & ~passes
                if refused.any():
                    refusals.append(FilterFailure(plugin.name, reason, refused))
                    hopeless = hopeless | (refused & np.logical_not(resolvable))
                    left = left & passes
        return Judgement(left, ~left & ~hopeless, refusals)

    def _nominations(self, attempt: Attempt) -> dict[int, list[Pod]]:
        """Map each node to the pods of equal or higher priority that are nominated to it."""
        waiting: defaultdict[int, list[Pod]] = defaultdict(list)
        for other in attempt.state.nominated:
            node = attempt.nodes.index.get(other.status.nominated_node)
            if (
                node is not None
                and other.key != attempt.pod.key
                and other.shape.scheduler_name in self.scheduler_names
                and (other.shape.priority or 0) >= (attempt.shape.priority or 0)
            ):
                waiting[node].append(other)
        return waiting


def _with_own_nomination(attempt: Attempt, narrowed: Mask) -> Mask:
    """Add the pod's nominated node, which is filtered even if PreFilter has ruled it out."""
    return narrowed | attempt.nodes.named([attempt.pod.status.nominated_node])


@contextmanager
def _as_if_placed(attempt: Attempt, node: int, pods: list[Pod]) -> Iterator[None]:
    # The copies get other names, so that the real nominated pods stay in the state.
    host = attempt.nodes.names[node]
    attempt.nominees = [replace(pod, name=f"{pod.name}/nominated", node=host) for pod in pods]
    with attempt.state.trial():
        for twin in attempt.nominees:
            attempt.state.put("Pod", twin)
        yield
    attempt.nominees = []
