"""DynamicResources: a pod's allocated claims must reach the node, and the others be met there.

No refusal is resolvable, since the scheduler never preempts a pod for its devices. Where devices
were not read, no node is refused, and `unknowns.py` says that the pod's node can't be known.
"""

from collections.abc import Iterator

import numpy as np

from restow._cluster.columns import Mask, Vector
from restow._cluster.versions import Since
from restow._config.problems import Problem
from restow._scheduler_model.devices.demand import Demand, demand_of, uses_devices
from restow._scheduler_model.devices.fitting import fit_of, unread_devices
from restow._scheduler_model.devices.inventory import nodes_in_reach
from restow._scheduler_model.devices.reservation import assume_devices, forget_devices, write_claim
from restow._scheduler_model.framework import MAX_SCORE, Api, Attempt, Check, Plugin, zeros
from restow._scheduler_model.settings import duration_problems

_CANNOT_ALLOCATE = "cannot allocate all claims"


class DynamicResources(Plugin):
    filter_timeout: str = ""
    binding_timeout: str = ""

    idle_at = ("preEnqueue", "postFilter")

    def problems(self) -> Iterator[Problem]:
        return duration_problems(
            filterTimeout=self.filter_timeout, bindingTimeout=self.binding_timeout
        )

    def pre_filter(self, attempt: Attempt) -> str | None:
        demand = _demand(attempt)
        return demand.rejection if demand and demand.rejection else None

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        if (demand := _demand(attempt)) is None:
            return
        fit = fit_of(attempt.shape, demand.unallocated, attempt.state)
        # A node that the model can't judge passes, and `device_doubt` reports it.
        passes = fit.passes
        passes[list(fit.failures)] = True
        yield Check(passes, _CANNOT_ALLOCATE)
        for claim in demand.claims:
            if claim.allocation:
                reached = nodes_in_reach(claim.allocation.reach, attempt.nodes)
                yield Check(reached, "resourceclaim not available on the node")

    def score(self, attempt: Attempt, feasible: Mask) -> Vector | None:
        if attempt.state.version < Since.DEVICE_OPTIONS_SCORED:
            return None
        if (demand := _demand(attempt)) is None:
            return zeros(attempt.nodes)
        return np.maximum(fit_of(attempt.shape, demand.unallocated, attempt.state).score, 0)

    def normalize(self, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
        return raw * MAX_SCORE // np.maximum(highest, 1)

    def reserve(self, attempt: Attempt, node: str) -> str | None:
        if not _is_modelled(attempt):
            return None
        claims = attempt.notes[self.name] = assume_devices(attempt.pod, node, attempt.state)
        return _CANNOT_ALLOCATE if claims is None else None

    def unreserve(self, attempt: Attempt, node: str) -> None:
        forget_devices(attempt.pod, attempt.notes.pop(self.name, None) or (), attempt.state)

    def pre_bind(self, attempt: Attempt, node: str, api: Api) -> None:
        for claim in attempt.notes.get(self.name) or ():
            write_claim(api, claim, attempt.pod)


def _is_modelled(attempt: Attempt) -> bool:
    shape, state = attempt.shape, attempt.state
    return uses_devices(shape, state) and not unread_devices(shape, state)


def _demand(attempt: Attempt) -> Demand | None:
    return demand_of(attempt.pod, attempt.state) if _is_modelled(attempt) else None
