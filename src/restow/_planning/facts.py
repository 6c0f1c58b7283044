"""A cycle's inputs, and what is derived from them and cached until the cluster changes."""

from restow._cluster.state import ClusterState
from restow._planning.landing.apart import KeepApart
from restow._planning.landing.platforms import Platforms
from restow._planning.protections import Protections
from restow._planning.workloads import Workloads
from restow._policy.model import Policy
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Schedulers
from restow._strategies.framework.strategy import Strategy


class Facts:
    def __init__(
        self,
        state: ClusterState,
        policy: Policy[Strategy],
        schedulers: Schedulers,
        now: float,
        own_pod: str | None = None,
    ) -> None:
        self.state, self.policy, self.own_pod = state, policy, own_pod
        self.schedulers, self.placer = schedulers, Placer(schedulers)
        self.began = now
        self._derive(now)
        self.keep_apart = KeepApart(state, self.workloads, enabled=policy.settings.keep_apart)

    def refresh(self, now: float) -> None:
        """Derive everything again, because time has passed and the cluster has changed."""
        self._derive(now)
        self.keep_apart.refresh(self.workloads)

    def _derive(self, now: float) -> None:
        self.now, settings = now, self.policy.settings
        self.workloads = Workloads(self.state, now, settings.min_ready)
        self.platforms = Platforms(self.state)
        self.protections = {
            id(profile): Protections(self.state, profile.evictor, settings)
            for profile in self.policy.profiles
        }
