"""The base classes of strategies. A Strategy holds arguments, and a Survey one cycle's work."""

from collections.abc import Callable, Iterable, Iterator

from restow._cluster.cohorts import Cohort
from restow._cluster.columns import Mask
from restow._cluster.load.source import Source
from restow._cluster.pod import Pod
from restow._cluster.selectors import EVERYTHING, LabelSelector, Selector
from restow._cluster.shape import Shape
from restow._config.problems import Problem
from restow._policy.args import Namespaces, StrategyArgs, label_selector_problems
from restow._strategies.framework.proposals import (
    Band,
    Complaint,
    Emptied,
    Goal,
    Kept,
    Outlook,
    Placed,
    Proposal,
)
from restow._strategies.framework.view import View


class Survey:
    """Runs one strategy for one cycle, and keeps what is fixed or costly to find at its start.

    The state includes moves that may yet be undone, so a survey must not forget a pod because it
    seems to have moved. Between two complaints, the planner may also delete the terminating pods of
    earlier moves and bind Pending pods.
    """

    def complaints(self) -> Iterator[Complaint | Proposal]:
        """Yield one wave's complaints. The planner judges each before it asks for the next."""
        return iter(())

    def resume(self, goal: Goal) -> Proposal | None:
        """Return the moves that are left of a proposal that has begun, or None."""
        proposals = (each for each in self.complaints() if isinstance(each, Proposal))
        return next((each for each in proposals if each.goal == goal), None)

    def objects_to(self, pod: Pod) -> Mask | None:
        """Return the nodes where this strategy would complain about the pod if it moved there."""
        return None

    def gain(self, pod: Pod) -> float:
        """Return how much of this strategy's complaint, from 0 to 1, a move of the pod cures."""
        return 0.0

    def note_start(self) -> None:
        """Record the figures from before a plan's first move, for `results` to compare with."""

    def results(self) -> Iterable[Emptied | Kept | Placed | Outlook]:
        """Report what the strategy achieved, once all of a plan's moves are in the state."""
        return ()

    def hot_nodes(self) -> Mask | None:
        """Return the nodes whose real load is above this strategy's target."""
        return None

    def band(self) -> Band | None:
        return None


class Strategy(StrategyArgs, frozen=True, kw_only=True):
    """Finds badly placed pods. The class name is the plugin's name, and the fields its `args`.

    Set `extension_point`, and define `complaints`, or `start` to remember things between waves.
    """

    @property
    def metrics_source(self) -> str | None:
        """The entry of the policy's `metricsProviders` that the strategy needs, if any."""
        return None

    def load_source(self) -> Source | None:
        """Return where the strategy reads real load, if it does."""
        return None

    def complaints(self, view: View) -> Iterator[Complaint | Proposal]:
        raise NotImplementedError(f"{self.name} must define complaints or start")

    def start(self, view: View) -> Survey:
        return _StatelessSurvey(self, view)


class _StatelessSurvey(Survey):
    def __init__(self, strategy: Strategy, view: View) -> None:
        self._strategy, self._view = strategy, view

    def complaints(self) -> Iterator[Complaint | Proposal]:
        return self._strategy.complaints(self._view)


Judge = Callable[[Pod], Complaint | None]


class PodRuleSurvey(Survey):
    """Finds the pods that break a rule once per cycle, and checks only those in each wave."""

    def __init__(self, view: View, *rounds: tuple[Iterable[Pod], Judge]) -> None:
        self.view = view
        self._rounds = [({pod.key: pod for pod in pods}, judge) for pods, judge in rounds]

    def complaints(self) -> Iterator[Complaint]:
        for suspects, judge in self._rounds:
            yield from filter(None, map(judge, self.to_judge(suspects.values())))

    def to_judge(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Yield the latest record of each pod that still exists and could move in this wave."""
        return self.view.among(filter(None, map(self.view.state.current, self.view.due(pods))))

    def gain(self, pod: Pod) -> float:
        return any(judge(pod) for suspects, judge in self._rounds if pod.key in suspects)


class ScopedStrategy(Strategy, frozen=True, kw_only=True):
    """A strategy whose pods can be narrowed by namespace and by label."""

    namespaces: Namespaces = Namespaces()
    """Only pods of the namespaces in `include`, or of those not in `exclude`, may move."""
    label_selector: LabelSelector | None = None
    """Only pods with matching labels may move."""

    def problems(self) -> Iterator[Problem]:
        yield from label_selector_problems("labelSelector", self.label_selector)

    def scope(self) -> Callable[[Shape], bool]:
        """Return a test of whether the pods of a shape are in the strategy's scope."""
        selector, admits = self._selector(), self.namespaces.admits
        return lambda shape: admits(shape.namespace) and selector.matches(shape.labels)

    def cohorts(self, view: View) -> Iterator[Cohort]:
        in_scope, selector = self.scope(), self._selector()
        parts = (part for cohort in view.state.cohorts for part in cohort.as_seen_by(selector))
        return (part for part in parts if in_scope(part.shape))

    def pods(self, view: View) -> Iterator[Pod]:
        """Yield the pods in scope on listed nodes, finished ones included."""
        return view.among(pod for cohort in self.cohorts(view) for pod in cohort.pods)

    def _selector(self) -> Selector:
        return Selector.of(self.label_selector) if self.label_selector else EVERYTHING
