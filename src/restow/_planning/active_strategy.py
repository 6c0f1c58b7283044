"""One strategy of one profile at work in a cycle, and the view that it is given."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.selectors import parse_selector
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.gates.protections import Protections
from restow._planning.landing.comeback import in_gang
from restow._planning.landing.doubts import doubt_about
from restow._planning.landing.replacement import replacement_of
from restow._planning.memory import Memory
from restow._planning.plan import Author, Notice, Refusal
from restow._planning.workloads import Workloads
from restow._policy.model import Policy, PolicyProfile
from restow._policy.settings import Settings
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._scheduler_model.unknowns import why_not_tried
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import Subject, View


class Facts:
    """A cycle's inputs, and what follows from them until the cluster itself changes."""

    def __init__(
        self,
        state: ClusterState,
        policy: Policy[Strategy],
        schedulers: Schedulers,
        now: float,
        own_pod: str | None,
    ) -> None:
        self.state, self.policy, self.schedulers, self._own_pod = state, policy, schedulers, own_pod
        self.began = now
        self.refresh(now)

    def refresh(self, now: float) -> None:
        self.now = now
        self.workloads = Workloads(self.state, now, self.policy.settings.min_ready)
        self.protections = {
            id(each): Protections(self.state, each.evictor, self.policy.settings, self._own_pod)
            for each in self.policy.profiles
        }


class _ProfileView(View):
    def __init__(
        self, facts: Facts, memory: Memory, profile: PolicyProfile[Strategy], author: Author
    ) -> None:
        super().__init__(facts.state, profile.name, facts.policy.node_selector)
        self._facts, self._memory, self._profile = facts, memory, profile
        self._author = author
        self.only: Pod | None = None  # while the strategy is asked about one imagined pod
        # The validator sets these, once every strategy has started.
        self.screen: Callable[[Complaint], Refusal | None] = lambda _: None
        self.rivals: Sequence[Survey] = ()

    @property
    def now(self) -> float:
        return self._facts.now

    @property
    def may_fence(self) -> bool:
        return self._facts.policy.settings.fence and not self._memory.fences_frozen

    @property
    def protections(self) -> Protections:
        return self._facts.protections[id(self._profile)]

    def pods(self) -> Iterator[Pod]:
        return self.among([self.only]) if self.only else super().pods()

    @property
    def settings(self) -> Settings:
        return self._facts.policy.settings

    @property
    def placer(self) -> Placer:
        return Placer(self._facts.schedulers)

    def scheduler(self, shape: Shape) -> Profile:
        return self._facts.schedulers.profile(shape.scheduler_name)

    def park(self, subject: Hashable) -> None:
        self._memory.parking.park(subject, self._author)

    def unparked(self, subjects: Iterable[Subject]) -> Iterator[Subject]:
        return self._memory.parking.unparked(subjects, self._author)

    def due(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        return self._memory.parking.due(pods, self._author)

    def protected(self, pod: Pod) -> bool:
        return self.protections.reason(pod, self.now) is not None

    def only_replica(self, pod: Pod) -> bool:
        workload = self._facts.workloads.of(pod)
        return workload is not None and workload.size == 1

    def waits(self, pod: Pod) -> bool:
        return pod in self._memory.parking.waiting

    def gain(self, pod: Pod) -> float:
        return sum(each.gain(pod) for each in self.rivals)

    def hindrance(self, pod: Pod) -> str | None:
        if self._memory.is_left_alone(pod):
            return "it arrived, or was tried, in this cycle"
        refusal = self.screen(Complaint(pod, ""))
        return refusal.detail if refusal and not refusal.waits else None

    def replacement(self, pod: Pod) -> Pod:
        return replacement_of(pod, self.state, self.now)

    def feasible(self, pod: Pod) -> Mask:
        return self.placer.try_place(pod, self.state).feasible & self.state.nodes.ready

    def doubt(self, pod: Pod) -> str | None:
        if not self._facts.schedulers.profile(name := pod.shape.scheduler_name).known:
            return f"its scheduler, {name}, is not known"
        if in_gang(pod.shape):
            return "it runs only with its whole gang"
        return why_not_tried(pod) or doubt_about(pod, None, self.state)

    def objections(self, pod: Pod) -> Mask | None:
        masks = [mask for each in self.rivals if (mask := each.objects_to(pod)) is not None]
        workload = self._facts.workloads.of(pod)
        if workload and (left := self._memory.left.get(workload.key)):
            masks.append(self.state.nodes.named(left))
        return np.any(masks, axis=0) if masks else None

    def warn(self, code: str, message: str) -> None:
        if not self.only:
            self._memory.notices[Notice(code, message)] = None


class ActiveStrategy:
    def __init__(
        self, facts: Facts, memory: Memory, profile: PolicyProfile[Strategy], strategy: Strategy
    ) -> None:
        self.author = Author(profile.name, strategy.name)
        self.view = _ProfileView(facts, memory, profile, self.author)
        self.survey = strategy.start(self.view)
        # Without a survey of its own it has no `objects_to`, and must be shown the pod instead.
        self.must_be_shown = type(strategy).start is Strategy.start
        self._strategy, evictor = strategy, profile.evictor
        self._fit_within = parse_selector(evictor.node_selector) if evictor.node_fit else None

    def node_fit(self) -> Mask | None:
        """The nodes that count for DefaultEvictor's nodeFit, or None where it is off."""
        nodes = self.view.state.nodes
        return None if self._fit_within is None else nodes.ready & nodes.selected(self._fit_within)

    def objects_at(self, pod: Pod) -> Mask | None:
        """If it complains of where this imagined pod is: that node, and those that are no cure."""
        self.view.only = pod
        try:
            said = self._strategy.complaints(self.view)
            for complaint in (each for each in said if isinstance(each, Complaint)):
                if complaint.pod is pod and complaint.concern is not Concern.HEALTH:
                    nodes = self.view.state.nodes
                    return nodes.named([pod.node]) | ~complaint.cures(nodes)
        finally:
            self.view.only = None
        return None
