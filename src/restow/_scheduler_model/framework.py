"""The interface of a scheduler plugin, which is the same for built-in and third-party ones.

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
        # When this is False nobody reads the reasons, so a plugin may skip building them.
        self.explaining = explaining
        # The number of feasible nodes that are scored against each other. It is set before Score.
        self.sample_size = len(self.nodes)
        # Nominated pods that the state holds on their node for this pass of the filters only.
        self.nominees: list[Pod] = []
        # For a plugin to hand something from one extension point to a later one.
        self.notes: dict[str, Any] = {}


class Check(NamedTuple):
    """Holds one condition of a filter: the nodes that pass, and the reason that the others get.

    `resolvable` says whether preempting pods could make a failing node pass.
    """

    passes: Mask
    reason: str
    resolvable: bool | Mask = False


class Nomination(NamedTuple):
    """Names a node that will take the pod once the victims are gone."""

    node: str
    victims: Sequence[Pod] = ()
    note: str = ""  # for the failure message


class Wait(NamedTuple):
    """Holds the pod's room until `until(state)` is true. That function may raise, to give up."""

    until: Callable[[ClusterState], bool]
    seconds: float


class Api(Protocol):
    """Gives a plugin access to the API server. A call that fails raises an error."""

    def request(self, method: str, path: str, body: Any = None) -> Any: ...

    def bind(self, pod: Pod, node: str) -> None: ...


@runtime_checkable
class FilterProfile(Protocol):
    """Lets a PostFilter plugin run its profile's filters. It is exported as `Profile`."""

    name: str

    @property
    def plugins(self) -> Mapping[str, Sequence["Plugin"]]: ...

    def feasible(self, pod: Pod, state: ClusterState) -> Mask: ...

    def fits(self, pod: Pod, state: ClusterState, node: int) -> bool: ...

    def judge(self, pod: Pod, state: ClusterState) -> Judgement: ...


def zeros(nodes: NodeColumns) -> Vector:
    """Return the shared all-zero score, which the framework recognizes and doesn't add up."""
    return nodes.cached_lasting("zeros", lambda: np.zeros(len(nodes), dtype=np.int64))


class ConfigSection(msgspec.Struct, rename="camel"):
    """A mapping in a scheduler configuration."""

    def problems(self) -> Iterator[Problem]:
        """Yield what is wrong with the values, beyond their types."""
        return iter(())


class Plugin(ConfigSection, eq=False, dict=True):
    """Extends the scheduler. The class name is the plugin's name, and the fields its `args`.

    A plugin takes part in each extension point whose method it defines.
    """

    # Whether a node reports every check that it fails, or only the first.
    reports_all: ClassVar[bool] = False
    # The extension points where a configuration may enable the plugin, though it does nothing.
    idle_at: ClassVar[tuple[str, ...]] = ()

    @property
    def name(self) -> str:
        return type(self).__name__

    @classmethod
    def defines(cls, method: str) -> bool:
        return getattr(cls, method, None) is not getattr(Plugin, method, None)

    def pre_enqueue(self, pod: Pod) -> str | None:
        """Return a reason to keep the pod out of the queue until it changes, or None."""
        return None

    def queue_sort(self, pod: Pod) -> Any:
        """Return the pod's sort key. The lowest goes first, and ties go in order of arrival."""
        return 0

    def pre_filter(self, attempt: Attempt) -> str | Mask | None:
        """Return a reason to refuse every node, a mask of the nodes to filter, or None."""
        return None

    def filter(self, attempt: Attempt) -> Iterable[Check]:
        """Yield the conditions that a node must meet, in order."""
        return ()

    def post_filter(
        self, attempt: Attempt, judgement: Judgement, profile: FilterProfile
    ) -> Nomination | str | None:
        """When no node fits, return a way to make room, or text for the failure message."""
        return None

    def pre_score(self, attempt: Attempt, feasible: Mask) -> None:
        """Prepare for scoring. This runs before any plugin's `score`."""

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        """Score each node, from 0 to 100 unless `normalize` is defined, or return None to skip."""
        return None

    def normalize(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        """Scale raw scores to 0 to 100, given the extremes among the nodes compared.

        It must work entry by entry, and the three arrays broadcast against each other.
        """
        return raw

    def reserve(self, attempt: Attempt, node: str) -> str | None:
        """Note that the pod now counts on this node, or return a reason to refuse it."""
        return None

    def unreserve(self, attempt: Attempt, node: str) -> None:
        """Undo `reserve`, after any later failure."""

    def permit(self, attempt: Attempt, node: str) -> Wait | str | None:
        """Return None to allow the binding, a Wait to delay it, or a reason to refuse it."""
        return None

    # These three run on other threads, for many pods at once, and must not read `attempt.state`.

    def pre_bind(self, attempt: Attempt, node: str, api: Api) -> Wait | None:
        """Prepare what the pod needs on the node. Raise to fail."""
        return None

    def bind(self, attempt: Attempt, node: str, api: Api) -> bool:
        """Bind the pod and return True, or return False to leave it to the next plugin."""
        return False

    def post_bind(self, attempt: Attempt, node: str, api: Api) -> None:
        """React to a binding that has succeeded."""
