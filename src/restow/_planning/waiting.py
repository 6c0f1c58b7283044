"""Track the pods that wait for a later wave, so that a wave can skip those sure to wait again.

A wave that is `explaining` its holds skips nothing, and only such a wave can end a cycle.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable

from restow._cluster.pod import Pod
from restow._planning.plan import Author, Cause, Refusal
from restow._planning.probation import PROBATION
from restow._strategies.framework.proposals import Goal

_TAKEN_IN_TURNS = (Cause.PACE, Cause.DISRUPTION_BUDGET, Cause.OUTAGE)
_NO_QUEUE = object()  # None is a queue: that of the pods with no owner


class Waiting:
    def __init__(self) -> None:
        self.explaining = True  # the wave may be the last, so each hold gets its full reasons
        self.wave_has_moves = False
        self.for_probation = False  # in this wave, a pod waits for a probation to end
        self.pods: set[Pod] = set()  # told, in this wave, to wait for a later one
        # What strategies from other packages have set aside, with `View.park`.
        self.parked: defaultdict[Author, set[Hashable]] = defaultdict(set)
        self.goals: dict[Goal, set[Hashable]] = {}  # the queues in which a goal's pods wait
        # A waiting pod queues with its owner's other pods, with all pods that are an outage, or
        # with all pods that wait for a probation to end.
        self._queues: dict[Pod, Hashable] = {}
        self._closed: set[Hashable] = set()  # the queues from which no more move in this wave

    def begin_wave(self, *, explaining: bool) -> None:
        self.explaining, self.pods, self._closed = explaining, set(), set()
        self.for_probation = False
        if explaining:
            self.parked.clear()
            self._queues.clear()

    def enqueue(self, pod: Pod, refusal: Refusal) -> None:
        """Note that a pod was told to wait, and close its queue: the others in it would be too."""
        self.for_probation |= refusal.setting == PROBATION
        if pod.ready and refusal.cause in _TAKEN_IN_TURNS:
            queue: Hashable = Cause.OUTAGE if refusal.cause is Cause.OUTAGE else pod.shape.owner
            if refusal.setting == PROBATION:
                queue = PROBATION
            self._queues[pod] = queue
            self._closed.add(queue)

    def must_wait_again(self, pod: Pod) -> bool:
        """Whether the pod's queue is closed in this wave. If so, the pod is counted as waiting."""
        if waits := self._queues.get(pod, _NO_QUEUE) in self._closed:
            self.pods.add(pod)
        return waits

    def all_must_wait_again(self, pods: Collection[Pod]) -> bool:
        """Whether all these pods' queues are closed. If so, all are counted as waiting."""
        if waits := self._closed.issuperset(self._queues.get(pod, _NO_QUEUE) for pod in pods):
            self.pods.update(pods)
        return waits
