"""RemovePodsViolatingNodeTaints: move pods off nodes whose taints they do not tolerate."""

from collections.abc import Iterator

from restow._base.problems import Problem, Severity
from restow._strategies.base import ScopedStrategy


class RemovePodsViolatingNodeTaints(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods off nodes whose taints they do not tolerate. Taints are `key` or `key=value`."""

    extension_point = "deschedule"

    include_prefer_no_schedule: bool = False
    excluded_taints: tuple[str, ...] = ()
    included_taints: tuple[str, ...] | None = None  # None is every taint; empty is none

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.excluded_taints and self.included_taints:
            yield Problem("includedTaints", "can't be set together with excludedTaints; keep one")
        if self.included_taints == ():
            message = "an empty list matches no taint; remove it to match all"
            yield Problem("includedTaints", message, Severity.ADVICE)
        lists = {"excludedTaints": self.excluded_taints, "includedTaints": self.included_taints}
        for key, taints in lists.items():
            for index, taint in enumerate(taints or ()):
                if ":" in taint:
                    message = f"never matches; leave out the effect: {taint.partition(':')[0]}"
                    yield Problem(f"{key}[{index}]", message, Severity.MISTAKE)
