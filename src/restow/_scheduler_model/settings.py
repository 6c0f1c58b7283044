"""The parts of a KubeSchedulerConfiguration that concern the process, not where pods go.

A field that the file leaves out is None or empty, so that a flag's default can stand in.
"""

from collections.abc import Iterator

from msgspec import field

from restow._base.clock import parse_duration
from restow._config.problems import Problem
from restow._scheduler_model.framework import ConfigSection

# This is client-go's JitterFactor: a renewal may take this many times its period.
_JITTER = 1.2


def duration_problems(**texts: str) -> Iterator[Problem]:
    for key, text in texts.items():
        try:
            if text and parse_duration(text) < 0:
                yield Problem(key, "must not be negative")
        except ValueError as error:
            yield Problem(key, str(error))


class LeaderElection(ConfigSection):
    leader_elect: bool | None = None
    lease_duration: str = ""
    renew_deadline: str = ""
    retry_period: str = ""
    resource_lock: str = "leases"
    resource_name: str = ""
    resource_namespace: str = ""

    def problems(self) -> Iterator[Problem]:
        texts = {"leaseDuration": self.lease_duration, "renewDeadline": self.renew_deadline}
        faults = list(duration_problems(**texts, retryPeriod=self.retry_period))
        yield from faults
        if faults or not self.leader_elect:
            return
        if self.resource_lock != "leases":
            yield Problem("resourceLock", "must be leases")
        lease, renew, retry = self.seconds()
        if lease <= renew:
            yield Problem("leaseDuration", f"{lease:g}s must be above renewDeadline, {renew:g}s")
        if renew <= _JITTER * retry:
            message = f"{renew:g}s must be above {_JITTER} times retryPeriod, {retry:g}s"
            yield Problem("renewDeadline", message)

    def seconds(self) -> tuple[float, float, float]:
        """Return leaseDuration, renewDeadline and retryPeriod. Zero means the default, as in Go."""
        lease, renew, retry = (
            parse_duration(text or "0s")
            for text in (self.lease_duration, self.renew_deadline, self.retry_period)
        )
        return lease or 15, renew or 10, retry or 2


class ClientConnection(ConfigSection):
    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    qps: float | None = None
    burst: int | None = None

    def problems(self) -> Iterator[Problem]:
        if (self.burst or 0) < 0:
            yield Problem("burst", "must not be negative")


class SchedulerSettings(ConfigSection):
    parallelism: int = 16
    pod_initial_backoff_seconds: int = 1
    pod_max_backoff_seconds: int = 10
    leader_election: LeaderElection = field(default_factory=LeaderElection)
    client_connection: ClientConnection = field(default_factory=ClientConnection)
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    delay_cache_until_active: bool = False

    def problems(self) -> Iterator[Problem]:
        if self.parallelism < 1:
            yield Problem("parallelism", "must be at least 1")
        if self.pod_initial_backoff_seconds < 1:
            yield Problem("podInitialBackoffSeconds", "must be at least 1")
        if self.pod_max_backoff_seconds < self.pod_initial_backoff_seconds:
            yield Problem("podMaxBackoffSeconds", "must be at least podInitialBackoffSeconds")
