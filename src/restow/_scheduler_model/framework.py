"""What a scheduler plugin is. The built-in plugins and those of other packages are alike.

A plugin answers for every node at once, with NumPy arrays that have one entry a node, in the
order of `attempt.nodes`. Arrays may be cached and shared, so nobody changes one in place.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import msgspec
import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._config.problems import Problem
from restow._scheduler_model.judgement import Judgement

MAX_SCORE = 100
# A node with this raw score gets 0, and plays no part in the lowest and highest.
IGNORED = -(2**62)

# Each extension point, as a configuration spells it, and the method that takes part in it.
POINTS = {
    "preEnqueue": "pre_enqueue",
    "queueSort": "queue_sort",
    "preFilter": "pre_filter",
    "filter": "filter",
    "postFilter": "post_filter",
    "preScore": "pre_score",
    "score": "score",
    "reserve": "reserve",
    "permit": "permit",
    "preBind": "pre_bind",
    "bind": "bind",
    "postBind": "post_bind",
}


class Attempt:
    """One try at placing one pod."""

    __slots__ = ("explaining", "nodes", "nominees", "notes", "pod", "sample_size", "shape", "state")

    def __init__(self, pod: Pod, state: ClusterState, *, explaining: bool = False) -> None:
        self.pod = pod
        self.shape = pod.shape
        self.state = state
        self.nodes = state.nodes
        # False when only the masks will be read, so that a plugin may spare itself the reasons.
        self.explaining = explaining
        # How many feasible nodes are compared with each other; set before the scores.
        self.sample_size = len(self.nodes)
        # Nominated pods that the state holds on their node for this pass of the filters only.
        self.nominees: list[Pod] = []
        # For a plugin to hand something from one extension point to a later one.
        self.notes: dict[str, Any] = {}


class Check(NamedTuple):
    """One condition of a filter: the nodes that pass, and what to say of the others.

    `resolvable` says whether preempting pods could make a failing node pass.
    """

    passes: Mask
    reason: str
    resolvable: bool | Mask = False


class Nomination(NamedTuple):
    """A node that will take the pod once these other pods are gone."""

    node: str
    victims: Sequence[Pod] = ()
    note: str = ""  # for the failure message


class Wait(NamedTuple):
    """Keep the pod's room until a test of the cluster holds. It may raise, to give up early."""

    until: Callable[[ClusterState], bool]
    seconds: float


class Api(Protocol):
    """The API server. A call that fails raises."""

    def request(self, method: str, path: str, body: Any = None) -> Any: ...

    def bind(self, pod: Pod, node: str) -> None: ...


@runtime_checkable
class FilterProfile(Protocol):
    """What a PostFilter plugin may ask of its profile. Other packages know it as `Profile`."""

    name: str

    @property
    def plugins(self) -> Mapping[str, Sequence["Plugin"]]: ...

    def feasible(self, pod: Pod, state: ClusterState) -> Mask: ...

    def fits(self, pod: Pod, state: ClusterState, node: int) -> bool: ...

    def judge(self, pod: Pod, state: ClusterState) -> Judgement: ...


def zeros(nodes: NodeColumns) -> Vector:
    """A raw score that tells no node from another. The framework knows it and skips the sums."""
    return nodes.cached_lasting("zeros", lambda: np.zeros(len(nodes), dtype=np.int64))


class ConfigSection(msgspec.Struct, rename="camel"):
    """A mapping in a scheduler configuration."""

    def problems(self) -> Iterator[Problem]:
        """What is wrong with the values, beyond their types."""
        return iter(())


class Plugin(ConfigSection, eq=False, dict=True):
    """Its name is that of its class, and its fields are its `args` in `pluginConfig`.

    A plugin takes part in each extension point whose method it defines.
    """

    # Whether a node reports every check that it fails, or only the first.
    reports_all: ClassVar[bool] = False
    # Points at which a configuration may name it, although it has nothing to do there.
    idle_at: ClassVar[tuple[str, ...]] = ()

    @property
    def name(self) -> str:
        return type(self).__name__

    @classmethod
    def defines(cls, method: str) -> bool:
        return getattr(cls, method, None) is not getattr(Plugin, method, None)

    def pre_enqueue(self, pod: Pod) -> str | None:
        """A reason keeps the pod out of the queue. It is asked again when the pod changes."""
        return None

    def queue_sort(self, pod: Pod) -> Any:
        """The pod's sort key, lowest first. Equal pods go in order of arrival."""
        return 0

    def pre_filter(self, attempt: Attempt) -> str | Mask | None:
        """A reason refuses the pod on every node; a mask leaves only its nodes to the filters."""
        return None

    def filter(self, attempt: Attempt) -> Iterable[Check]:
        """The conditions that a node must meet, in order."""
        return ()

    def post_filter(
        self, attempt: Attempt, judgement: Judgement, profile: FilterProfile
    ) -> Nomination | str | None:
        """When no node fits: a way to make room, or a sentence for the failure message."""
        return None

    def pre_score(self, attempt: Attempt, feasible: Mask) -> None:
        """Runs before any plugin scores."""

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        """An integer for every node, from 0 to 100 unless `normalize` is defined. None skips."""
        return None

    def normalize(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        """Raw scores as 0 to 100, given the extremes among the nodes compared.

        It must work entry by entry, and the three arrays broadcast against each other.
        """
        return raw

    def reserve(self, attempt: Attempt, node: str) -> str | None:
        """The pod now counts on this node. A reason refuses it after all."""
        return None

    def unreserve(self, attempt: Attempt, node: str) -> None:
        """Undo `reserve`, after any later failure."""

    def permit(self, attempt: Attempt, node: str) -> Wait | str | None:
        """None lets the binding go ahead, and a reason refuses it."""
        return None

    # These three run on other threads, for many pods at once, and must not read `attempt.state`.

    def pre_bind(self, attempt: Attempt, node: str, api: Api) -> Wait | None:
        """Prepare what the pod needs on the node. Raise to fail."""
        return None

    def bind(self, attempt: Attempt, node: str, api: Api) -> bool:
        """True once the pod is bound; False leaves it to the next plugin."""
        return False

    def post_bind(self, attempt: Attempt, node: str, api: Api) -> None:
        """The pod is bound."""
