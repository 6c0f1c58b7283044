"""RemovePodsViolatingInterPodAntiAffinity: part pods that a required rule keeps apart."""

from restow._strategies.base import ScopedStrategy


class RemovePodsViolatingInterPodAntiAffinity(ScopedStrategy, frozen=True, kw_only=True):
    """Move pods whose required anti-affinity is broken."""

    extension_point = "deschedule"
