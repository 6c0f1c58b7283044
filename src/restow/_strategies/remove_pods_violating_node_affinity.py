"""RemovePodsViolatingNodeAffinity: move pods to the nodes that they require or prefer."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from restow._base.problems import Problem, Severity
from restow._strategies.base import ScopedStrategy

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# Not a Literal: upstream runs a policy that names another type, and skips that entry.
AffinityType = Annotated[str, Meta(extra_json_schema={"enum": [REQUIRED, PREFERRED]})]


class RemovePodsViolatingNodeAffinity(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods whose node fails their node affinity, or that prefer another node."""

    extension_point = "deschedule"

    node_affinity_type: tuple[AffinityType, ...] = ()

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if not self.node_affinity_type:
            yield Problem("nodeAffinityType", f"needs {REQUIRED}, {PREFERRED} or both")
        for index, kind in enumerate(self.node_affinity_type):
            if kind not in (REQUIRED, PREFERRED):
                message = f'"{kind}" is skipped; write {REQUIRED} or {PREFERRED}'
                yield Problem(f"nodeAffinityType[{index}]", message, Severity.MISTAKE)
