"""The schedulers of a cluster, and what each of their profiles would do with a pod.

A pod that is asked about must not be counted on any node of the state.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from restow._base.clock import parse_duration
from restow._cluster.columns import Mask, Vector
from restow._cluster.load.source import Source
from restow._cluster.pod import Pod
from restow._cluster.shape import DEFAULT_SCHEDULER
from restow._cluster.state import ClusterState
from restow._cluster.versions import version_warning
from restow._config.problems import Finding
from restow._scheduler_model.filtering import Filters
from restow._scheduler_model.framework import POINTS, Attempt, Plugin
from restow._scheduler_model.judgement import Judgement
from restow._scheduler_model.plugins.node_resources import NodeResourcesFit, ScoringStrategy
from restow._scheduler_model.plugins.usage import usage
from restow._scheduler_model.registry import (
    DEFAULT_WEIGHTS,
    IDLE_FOR_PLAIN_PODS,
    default_plugins,
    is_plain,
)
from restow._scheduler_model.sampling import Chances, first_found, sample_size, window_chances
from restow._scheduler_model.scoring import Scorer, Scorers
from restow._scheduler_model.settings import SchedulerSettings

# What `restow schedule` answers to, unless a configuration names its profiles.
OWN_NAME = "restow"
# GKE gives it to every pod under its optimize-utilization profile, and publishes no configuration.
GKE_PACKING = "gke.io/optimize-utilization-scheduler"


class Profile:
    """One scheduler profile. `plugins` lists, for each extension point, its plugins in order.

    A profile that is not `known` stands in for a scheduler whose scores can't be predicted.
    """

    def __init__(
        self,
        name: str,
        plugins: Mapping[str, Sequence[Plugin]],
        weights: Mapping[str, int],
        *,
        percentage: int = 0,
        known: bool = True,
        siblings: Collection[str] = (),
    ) -> None:
        self.name = name
        self.known = known
        self.percentage = percentage
        self.plugins = {
            point: tuple(each for each in plugins.get(point, ()) if each.defines(method))
            for point, method in POINTS.items()
        }
        self.weights = {each.name: weights.get(each.name, 1) for each in self.plugins["score"]}
        self._scheduler_names = {name, *siblings}
        self._filters, self._scorers = self._stages(without=())
        self._plain_filters, self._plain_scorers = self._stages(without=IDLE_FOR_PLAIN_PODS)
        self._latest: Attempt | None = None

    @classmethod
    def default(cls, name: str = DEFAULT_SCHEDULER, *, known: bool = True) -> "Profile":
        return cls(name, dict.fromkeys(POINTS, default_plugins()), DEFAULT_WEIGHTS, known=known)

    @classmethod
    def packing(cls, name: str) -> "Profile":
        fit = NodeResourcesFit(scoring_strategy=ScoringStrategy("MostAllocated"))
        plugins = [fit if isinstance(it, NodeResourcesFit) else it for it in default_plugins()]
        return cls(name, dict.fromkeys(POINTS, plugins), DEFAULT_WEIGHTS)

    def doubted(self) -> "Profile":
        """Return a copy that is not `known`, with every default plugin that can refuse a node.

        A plugin that Restow doesn't know may be doing the work of a default that is disabled.
        """
        plugins = dict(self.plugins)
        for point in ("preFilter", "filter", "postFilter", "reserve"):
            by_name = {each.name: each for each in (*default_plugins(), *plugins[point])}
            plugins[point] = tuple(by_name.values())
        return Profile(
            self.name,
            plugins,
            self.weights,
            percentage=self.percentage,
            known=False,
            siblings=self._scheduler_names,
        )

    @property
    def packs(self) -> bool:
        """Whether its resource score favours full nodes."""
        pull = sum(
            self.weights[each.name] * (1 if each.packs else -1)
            for each in self.plugins["score"]
            if isinstance(each, NodeResourcesFit)
        )
        return pull > 0

    def feasible(self, pod: Pod, state: ClusterState) -> Mask:
        self._latest = Attempt(pod, state)
        return self._filters_for(pod, state).feasible(self._latest)

    def fits(self, pod: Pod, state: ClusterState, node: int) -> bool:
        return bool(self._filters_for(pod, state).feasible(Attempt(pod, state), only=node)[node])

    def attempt(self, pod: Pod, state: ClusterState) -> Attempt:
        """Return the attempt in which this pod was filtered, so that plugins find their notes."""
        latest = self._latest
        if not (latest and latest.pod is pod and latest.nodes is state.nodes):
            latest = self._latest = Attempt(pod, state)
            self._filters_for(pod, state).feasible(latest)
        return latest

    def best(self, pod: Pod, state: ClusterState, feasible: Mask) -> Vector:
        """The nodes with the top total when every feasible node is scored."""
        nominated = _own_nomination(pod, state, feasible)
        if nominated is not None:
            return nominated
        attempt = self.attempt(pod, state)
        attempt.sample_size = len(feasible)
        return self._scorers_for(pod, state).best(attempt, feasible)

    def chances(self, pod: Pod, state: ClusterState, feasible: Mask) -> tuple[Vector, Chances]:
        """The nodes where kube-scheduler may put the pod, by index, and the chance of each."""
        count, wanted = np.count_nonzero(feasible), sample_size(len(feasible), self.percentage)
        if count > 1 and _own_nomination(pod, state, feasible) is None:
            if not self.plugins["score"]:
                return first_found(state.nodes, feasible)
            if count > wanted:
                attempt = self.attempt(pod, state)
                attempt.sample_size = wanted
                return window_chances(attempt, feasible, self._scorers_for(pod, state))
        nodes = self.best(pod, state, feasible)
        return nodes, np.full(len(nodes), 1 / max(len(nodes), 1))

    def judge(self, pod: Pod, state: ClusterState) -> Judgement:
        """Reasons and scores for every node, as if the scheduler looked at all of them."""
        attempt = self._latest = Attempt(pod, state, explaining=True)
        judgement = self._filters.judge(attempt)
        if judgement.feasible.any():
            judgement.scores = self._scorers.by_plugin(attempt, judgement.feasible)
        return judgement

    def _filters_for(self, pod: Pod, state: ClusterState) -> Filters:
        return self._plain_filters if is_plain(state, pod.shape) else self._filters

    def _scorers_for(self, pod: Pod, state: ClusterState) -> Scorers:
        return self._plain_scorers if is_plain(state, pod.shape) else self._scorers

    def _stages(self, without: Collection[type[Plugin]]) -> tuple[Filters, Scorers]:
        def at(point: str) -> list[Plugin]:
            return [each for each in self.plugins[point] if type(each) not in without]

        scorers = [Scorer(it, self.weights[it.name], it.defines("normalize")) for it in at("score")]
        filters = Filters(at("preFilter"), at("filter"), self._scheduler_names)
        return filters, Scorers(at("preScore"), scorers)


def _own_nomination(pod: Pod, state: ClusterState, feasible: Mask) -> Vector | None:
    """Return the pod's nominated node if it fits there, since it then goes there unscored."""
    node = state.nodes.index.get(pod.status.nominated_node)
    return np.array([node]) if node is not None and feasible[node] else None


@dataclass(slots=True)
class Schedulers:
    """What is known of the cluster's schedulers. `source` is the file that said so."""

    profiles: dict[str, Profile]
    source: str = ""
    warnings: list[tuple[str, str]] = field(default_factory=list)
    doubts: list[Finding] = field(default_factory=list)  # why some profile is not known
    settings: SchedulerSettings = field(default_factory=SchedulerSettings)
    _unknown: Profile = field(default_factory=lambda: Profile.default("", known=False))
    _gke: Profile = field(default_factory=lambda: Profile.packing(GKE_PACKING))
    _own: Profile | None = None  # the profile assumed for `restow schedule`, if no file is given

    @classmethod
    def default(cls, name: str = DEFAULT_SCHEDULER) -> "Schedulers":
        own = Profile.default(OWN_NAME)
        own.percentage = 100
        return cls({name: Profile.default(name)}, _own=own)

    def profile(self, scheduler_name: str) -> Profile:
        """Return a scheduler's profile. An undescribed one gets defaults, and isn't `known`."""
        if described := self.profiles.get(scheduler_name):
            return described
        if scheduler_name == GKE_PACKING:
            return self._gke
        return (self._own if scheduler_name == OWN_NAME else None) or self._unknown

    def load_sources(self) -> dict[Source, float]:
        """Return each source of load that a `usage` plugin reads, with its interval in seconds."""
        return {
            plugin.source: parse_duration(plugin.metrics.interval)
            for profile in self.profiles.values()
            for plugin in (*profile.plugins["filter"], *profile.plugins["score"])
            if isinstance(plugin, usage)
        }

    def warnings_for(self, state: ClusterState) -> list[tuple[str, str]]:
        """List the file's warnings, and those of an unknown version or scheduler, with codes."""
        warnings = list(self.warnings)
        if message := version_warning(state.version):
            warnings.append(("UntestedVersion", message))
        unknown = (name for name in _in_use(state) if self.profile(name) is self._unknown)
        advice = "its pods are judged by the filters alone; describe it with --scheduler-config"
        return warnings + [
            ("UnknownScheduler", f"the scheduler {name} is not known: {advice}") for name in unknown
        ]

    def assumptions(self, state: ClusterState) -> list[str]:
        version, in_use = "Kubernetes {}.{}".format(*state.version), _in_use(state)
        if self.source:
            known = (name for name, profile in self.profiles.items() if profile.known)
            lines = [f"{name} runs as {self.source} says, on {version}" for name in known]
        else:
            own = [OWN_NAME] if self._own and OWN_NAME in in_use else []
            names = dict.fromkeys([*self.profiles, *own])
            lines = [f"{name} runs the default profile of {version}" for name in names]
        if GKE_PACKING in in_use and GKE_PACKING not in self.profiles:
            lines.append(
                f"{GKE_PACKING} packs, as the default profile with MostAllocated does; "
                "GKE doesn't publish its configuration"
            )
        return lines


def _in_use(state: ClusterState) -> list[str]:
    return sorted({cohort.shape.scheduler_name for cohort in state.cohorts})
