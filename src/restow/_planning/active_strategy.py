"""One strategy of one profile at work in a cycle, and the view that it is given."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import filterfalse

from restow._cluster.columns import Mask
from restow._cluster.pod import Pod
from restow._cluster.selectors import parse_selector
from restow._cluster.shape import Shape
from restow._planning.facts import Facts
from restow._planning.landing.comeback import in_gang
from restow._planning.landing.doubts import doubt_about
from restow._planning.landing.replacement import replacement_of
from restow._planning.memory import Memory
from restow._planning.plan import Author, Cause, Notice, Refusal
from restow._planning.protections import Protections
from restow._planning.refusals import Refusals
from restow._policy.model import PolicyProfile
from restow._policy.settings import Settings
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Profile
from restow._scheduler_model.unknowns import why_not_tried
from restow._strategies.framework.proposals import Complaint, Concern, Drawback, KeptCause, Refused
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import Subject, View


class _ProfileView(View):
    """Answers a strategy's questions from the cycle's facts and memory. `View` documents them."""

    def __init__(
        self, facts: Facts, memory: Memory, profile: PolicyProfile[Strategy], author: Author
    ) -> None:
        super().__init__(facts.state, profile.name, facts.policy.node_selector)
        self._facts, self._memory, self._profile = facts, memory, profile
        self._author = author
        self.only: Pod | None = None  # if set, `pods` yields only this imagined pod
        # The validator sets these three, once every strategy has started.
        self.refusals = Refusals(facts.state, enabled=False)
        self.screen: Callable[[Complaint], Refusal | None] = lambda _: None
        self.others: Sequence[Survey] = ()

    @property
    def now(self) -> float:
        return self._facts.now

    @property
    def may_fence(self) -> bool:
        return self._facts.policy.settings.fence and not self._memory.fences_frozen

    @property
    def wave_has_moves(self) -> bool:
        return self._memory.waiting.wave_has_moves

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
        return self._facts.placer

    def scheduler(self, shape: Shape) -> Profile:
        return self._facts.schedulers.profile(shape.scheduler_name)

    def park(self, subject: Hashable) -> None:
        self._memory.waiting.parked[self._author].add(subject)

    def unparked(self, subjects: Iterable[Subject]) -> Iterator[Subject]:
        parked = self._memory.waiting.parked[self._author]
        for each in filterfalse(self._memory.moved.__contains__, subjects):
            is_done = isinstance(each, Pod) and (
                each.planned or each.terminating or self.is_refused(each) or self.moved(each)
            )
            if not (is_done or each in parked):
                yield each

    def due(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        return filterfalse(self._memory.waiting.must_wait_again, self.unparked(pods))

    def keep_waiting(self, pods: Collection[Pod]) -> bool:
        return self._memory.waiting.all_must_wait_again(pods)

    def is_refused(self, pod: Pod) -> bool:
        """Whether this wave may pass over the pod, because it would surely be refused again."""
        return not self._memory.waiting.explaining and self.refusals.would_be_refused(pod)

    def protected(self, pod: Pod) -> bool:
        return self.protections.reason(pod, self.now) is not None

    def only_replica(self, pod: Pod) -> bool:
        workload = self._facts.workloads.of(pod)
        return workload is not None and workload.size == 1

    def waits(self, pod: Pod) -> bool:
        return pod in self._memory.waiting.pods

    def gain(self, pod: Pod) -> float:
        return sum(each.gain(pod) for each in self.others)

    def refusal(self, pod: Pod) -> Refused | None:
        if self._memory.is_left_alone(pod):
            return Refused(pod, "it arrived, or was tried, in this cycle", "", Cause.PACE)
        found = self.screen(Complaint(pod, ""))
        return (
            Refused(pod, found.detail, found.setting, found.cause)
            if found and not found.waits
            else None
        )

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

    def drawbacks(self, pod: Pod) -> Iterator[Drawback]:
        yield from self._facts.platforms.drawbacks(pod)
        yield from self._facts.keep_apart.drawbacks(pod)
        for each in self.others:
            if (mask := each.objects_to(pod)) is not None:
                words = "where another strategy would complain"
                yield Drawback(KeptCause.OTHER_STRATEGY, words, mask)
        workload = self._facts.workloads.of(pod) if self._memory.left else None
        if workload and (left := self._memory.left.get(workload.key)):
            words = "which its workload has just left"
            yield Drawback(KeptCause.SIBLING_LEFT, words, self.state.nodes.named(left))

    def replicas(self, pod: Pod) -> Iterator[Pod]:
        return self._facts.keep_apart.replicas(pod)

    def has_soft_rules(self, shape: Shape) -> bool:
        return self._facts.keep_apart.has_soft_rules(shape)

    def warn(self, code: str, message: str) -> None:
        if not self.only:
            self._memory.notices[Notice(code, message)] = None


class ActiveStrategy:
    """A strategy that has been started for this cycle, with its view and its survey."""

    def __init__(
        self, facts: Facts, memory: Memory, profile: PolicyProfile[Strategy], strategy: Strategy
    ) -> None:
        self.author = Author(profile.name, strategy.name)
        self.view = _ProfileView(facts, memory, profile, self.author)
        self.survey = strategy.start(self.view)
        # A strategy without its own survey has no `objects_to`, so `objects_at` asks it instead.
        self.lacks_objects_to = type(strategy).start is Strategy.start
        self._strategy, evictor = strategy, profile.evictor
        self._fit_within = parse_selector(evictor.node_selector) if evictor.node_fit else None

    def node_fit(self) -> Mask | None:
        """Return the nodes that count for DefaultEvictor's nodeFit, or None where it is off."""
        nodes = self.view.state.nodes
        return None if self._fit_within is None else nodes.ready & nodes.selected(self._fit_within)

    def objects_at(self, pod: Pod) -> Mask | None:
        """If the strategy complains of this imagined pod, return the nodes that are no cure."""
        self.view.only = pod
        try:
            offers = self._strategy.complaints(self.view)
            for complaint in (each for each in offers if isinstance(each, Complaint)):
                if complaint.pod is pod and complaint.concern is not Concern.HEALTH:
                    nodes = self.view.state.nodes
                    return nodes.named([pod.node]) | ~complaint.cures(nodes)
        finally:
            self.view.only = None
        return None
