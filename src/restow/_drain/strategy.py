"""What a person asks of a drain, as a strategy, a policy and options for the planner."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Final, Literal

from restow._cluster.columns import Mask
from restow._cluster.neighbours import DO_NOT_DISRUPT
from restow._cluster.node_names import all_named, nodes_selected
from restow._cluster.pod import Pod, PodRef
from restow._cluster.selectors import parse_selector
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._planning.gates import order
from restow._planning.landing.comeback import (
    comeback_of,
    is_recreated,
    moved_by_webhook,
    returns_despite_cordon,
    usual_comeback,
)
from restow._planning.options import PlanOptions
from restow._planning.plan import Cause
from restow._planning.protections import is_undisturbed
from restow._policy.args import Duration
from restow._policy.evictor import DefaultEvictor
from restow._policy.model import Policy, PolicyProfile
from restow._policy.settings import Settings
from restow._stored.release import release_of
from restow._strategies.framework.proposals import Complaint, Concern
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import View

RUNNING: Final = "Running"  # the cause of a pod that is left to finish
MOVING: Final = "Moving"
# A pod that fits more nodes than this is unlikely to lose its last one to another pod.
_FEW_PLACES: Final = 10


class Drain(Strategy, frozen=True, kw_only=True):
    """The strategy that moves every pod off these nodes, even if some pods of a node must stay."""

    extension_point = "deschedule"

    request: "DrainRequest"
    nodes: tuple[str, ...] = ()
    later: tuple[str, ...] = ()  # the nodes whose turn is still to come
    may_detour: bool = False  # a pod that fits no other node may go to one of those
    may_pend: bool = False  # a pod that fits no node may wait for one
    time_is_up: bool = False  # the timeout has passed, so --force evicts pods that run once
    rehearsed_order: tuple[str, ...] = ()  # the keys of the pods that the rehearsal moved

    def start(self, view: View) -> Survey:
        return _DrainSurvey(self, view)

    def pods(self, state: ClusterState) -> Iterator[Pod]:
        """Yield the pods that would be lost with their node. A finished pod has nothing to lose."""
        pods = (pod for name in self.nodes for pod in state.pods_on(name) if not pod.finished)
        if self.request.pod_selector:
            selector = parse_selector(self.request.pod_selector)
            pods = (pod for pod in pods if selector.matches(pod.shape.labels))
        return (pod for pod in pods if not returns_despite_cordon(pod.shape))

    def gives_up_on(self, pod: Pod, now: float) -> bool:
        """Whether the pod should have stopped so long ago that it is no longer waited for."""
        due = pod.status.deleted_at
        return due is not None and 0 < self.request.skip_deleted_after < now - due

    def spares(self, pod: Pod, state: ClusterState, now: float) -> tuple[str, str] | None:
        """Return the cause and the detail if the drain must not try to move this pod."""
        asked, migrates = self.request, moved_by_webhook(pod, state)
        # Some operators never restart a container, but keep a pod running all the same.
        ends = pod.shape.runs_once and not usual_comeback(pod.shape).same_name
        runs_once = not migrates and (ends or comeback_of(pod, state).runs_once)
        keeps_data = pod.shape.volumes.has_empty_dir and not (
            asked.delete_emptydir_data or migrates
        )
        marked, age = pod.shape.annotations.get(DO_NOT_DISRUPT), now - (pod.started or now)
        undisturbed = not asked.disrupt and marked is not None and is_undisturbed(marked, age)
        if runs_once and (keeps_data or undisturbed or not (asked.force and self.time_is_up)):
            return RUNNING, "it runs once, and has not finished"
        if undisturbed:
            return Cause.PROTECTED, "it is annotated do-not-disrupt; --disrupt moves it"
        if not (asked.force or pod.shape.controller or pod.problem or release_of(pod)):
            return Cause.PROTECTED, "it has no controller to recreate it; --force evicts it"
        if self.time_is_up and not runs_once:
            return MOVING, "its move has not been made yet"
        if keeps_data:
            return Cause.PROTECTED, "it would lose its emptyDir; --delete-emptydir-data evicts it"
        return None


class _DrainSurvey(Survey):
    def __init__(self, drain: Drain, view: View) -> None:
        self._drain, self._view = drain, view
        self._places: dict[Shape, int] = {}  # how many nodes each kind of pod fitted at first
        self._pods: list[Pod] | None = None

    def complaints(self) -> Iterator[Complaint]:
        drain, view, state = self._drain, self._view, self._view.state
        if self._pods is None:
            self._pods = self._in_order()
        others, later = ~state.nodes.named(drain.nodes), state.nodes.named(drain.later)
        for pod in view.among(view.due(filter(None, map(state.current, self._pods)))):
            if not drain.spares(pod, state, view.now):
                avoids = bool(drain.later) and not self._needs_detour(pod, others & ~later)
                yield Complaint(
                    pod,
                    f"{pod.node} is being drained",
                    Concern.HARD_RULE,
                    cured_on=others & ~later if avoids else others,
                    uncured="which is being drained too",
                    needs_fit=drain.request.force and is_recreated(pod, state),
                    keeps_room=self._count_places(pod) <= _FEW_PLACES,
                    may_fence=later if avoids else False,
                    sure=avoids,
                    may_pend=not (drain.may_pend and view.only_replica(pod)),
                    cure_key=None if drain.may_detour and drain.later else "any other node",
                )

    def _needs_detour(self, pod: Pod, direct: Mask) -> bool:
        """Whether the pod may and must go to a node from which it will have to move again."""
        view = self._view
        if not (self._drain.may_detour and view.may_fence):
            return self._drain.may_detour
        with view.state.trial():
            view.state.set_terminating(pod)
            return not (view.feasible(view.replacement(pod)) & direct).any()

    def _in_order(self) -> list[Pod]:
        """Sort the pods as rehearsed, then those that fit the fewest nodes, then the largest."""
        view = self._view
        rehearsed = {key: at for at, key in enumerate(self._drain.rehearsed_order)}

        def turn(pod: Pod) -> tuple[float, ...]:
            places = min(self._count_places(pod), _FEW_PLACES + 1)
            if usual_comeback(pod.shape).pinned:
                places = _FEW_PLACES + 2  # It serves the other pods of its node, so it goes last.
            return rehearsed.get(pod.key, len(rehearsed)), places, -_largest_share(pod, view.state)

        return sorted(view.in_order(view.among(self._drain.pods(view.state))), key=turn)

    def _count_places(self, pod: Pod) -> int:
        if pod.shape not in self._places:
            self._places[pod.shape] = int(self._view.feasible(self._view.replacement(pod)).sum())
        return self._places[pod.shape]


def _largest_share(pod: Pod, state: ClusterState) -> float:
    """Return the largest share of its node that the pod requests, over all resources."""
    room = state.nodes.records[state.nodes.index[pod.node]].allocatable
    asked = pod.shape.requests.items()
    return max((amount / room[name] for name, amount in asked if room.get(name)), default=0)


@dataclass(frozen=True, slots=True, kw_only=True)
class DrainRequest:
    """What a person has asked for. Each of `nodes` is a name, several, or a selector."""

    nodes: tuple[str, ...] = ()
    selector: str = ""  # in place of `nodes`
    pod_selector: str = ""
    batch: int | None = None
    then: str = ""
    uncordon: bool = False
    force: bool = False
    disrupt: bool = False
    delete_emptydir_data: bool = False
    start_first: Literal["Never", "WhenNeeded", "Always"] = "WhenNeeded"
    max_outages: int | None = None
    probation: float = Settings().probation
    allow_pending: bool = False
    any_platform: bool = False
    timeout: float = 0  # 0 is none
    timeout_is_per_step: bool = False  # It starts anew with each batch and each command.
    start_timeout: float = Settings().start_timeout
    grace_period: int | None = None
    skip_deleted_after: float = 0
    own_pod: str | None = None  # the pod in which the drain itself runs

    @property
    def name(self) -> str:
        """The key under which the roll is stored: the selector, or the sorted node names."""
        words = (it if set(it) & set("=!()") else it.replace(",", " ") for it in self.nodes)
        names = sorted({it.removeprefix("node/") for it in " ".join(words).split()})
        return self.selector or " ".join(names)

    def named(self, state: ClusterState) -> list[str]:
        if self.selector:
            return nodes_selected(state.nodes, self.selector)
        return all_named(state.nodes, self.nodes)

    def policy(self, drain: Drain, seconds: float = 600) -> Policy[Strategy]:
        """Build the policy. As with kubectl, no namespace, priority or autoscaler hint protects."""
        evictor = DefaultEvictor(evict_local_storage_pods=True, evict_system_critical_pods=True)
        settings = Settings(
            protected_namespaces=(),
            honor_autoscaler_annotations=False,
            start_first=self.start_first,
            max_outages=self.max_outages,
            probation=Duration(self.probation),
            allow_pending=drain.may_pend,
            start_timeout=Duration(self.start_timeout),
            cycle_timeout=Duration(seconds),
            keep_apart=False,  # It binds only moves for balance, and is costly to prepare.
            fence=True,  # to keep a replacement off the room that another pod needs
        )
        profile = PolicyProfile("drain", evictor, deschedule=(drain,))
        return Policy((profile,), grace_period_seconds=self.grace_period, settings=settings)

    def options(self, rehearsed: Mapping[PodRef, str], holder: str = "") -> PlanOptions:
        """Build the planner's options. A drain has no limit on waves, and its flags skip gates."""
        lifted: set[order.Gate] = {order.pauses_and_windows} if self.disrupt else set()
        if self.force:
            lifted |= {order.protections, order.comeback}
        return PlanOptions(
            own_pod=self.own_pod,
            holder=holder,
            gates=tuple(gate for gate in order.GATES if gate not in lifted),
            max_waves=None,
            min_ready_nodes=0,
            manages_taints=False,
            moves_unpredictable=self.force,
            any_platform=self.any_platform,
            shuts_down_vms=self.force,
            rehearsed=rehearsed,
        )
