"""What a caller may ask of the planner besides a policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from restow._cluster.pod import PodRef
from restow._planning.gates.order import GATES, Gate


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanOptions:
    """Tunes the planner. The defaults suit a rebalancer that runs unattended."""

    own_pod: str | None = None  # the key of the pod that Restow runs in
    gates: Sequence[Gate] = GATES
    # A budget of one pod at a time over thousands of replicas would outlast any cycle.
    max_waves: int | None = 200
    min_ready_nodes: int = 2
    # With False, the cycle leaves steering taints and the rebalancer's fences alone.
    manages_taints: bool = True
    holder: str = ""  # in a run, the name on its own fences
    # True judges a pod whose landing can't be predicted by the filters alone.
    moves_unpredictable: bool = False
    shuts_down_vms: bool = False  # True evicts a VM even if its operator won't migrate it
    any_platform: bool = False  # True lets a replacement land on any OS and architecture
    weighs_zone_loss: bool = False  # True has Consolidate report on the loss of the worst zone
    # The node that a rehearsal has booked for each pod. It keeps that room until it has moved.
    rehearsed: Mapping[PodRef, str] = field(default_factory=dict)
    remember_refusals: bool = True  # False gives the same plan, more slowly
    # This gets a progress message after each proposal. It may raise, to stop the cycle.
    progress: Callable[[str], None] = lambda how_far: None


USUAL_OPTIONS = PlanOptions()
