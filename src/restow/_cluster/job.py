"""The record of a Job: what it does when one of its pods is evicted."""

import sys

from msgspec import field

from restow._cluster import wire
from restow._cluster.values import Value

_DEFAULT_BACKOFF_LIMIT = 6
_NO_LIMIT = 2**31 - 1
_ENDED = frozenset({"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"})
_BUILT_IN_MANAGERS = ("", "kubernetes.io/job-controller")
# A container that is killed ends with 137. One that is told to stop ends with 143, or with 1 if its
# program takes that for an error.
_EVICTION_EXIT_CODES = frozenset({1, 137, 143})


class Job(Value, frozen=True, kw_only=True):
    namespace: str
    name: str
    failures: int
    booked: int = 0  # moves planned in this wave, each of which will count as a failure
    backoff_limit: int
    backoff_limit_per_index: int | None
    on_eviction: str  # the action of its podFailurePolicy: Count, Ignore, FailJob or FailIndex
    waits_for_the_old_pod: bool
    makes_pods: bool  # False once it is ending, suspended, or run by another controller


class _ExitCodes(wire.Wire):
    operator: str = "In"
    values: list[int] | None = None


class _TypeAndStatus(wire.Wire):
    type: str = ""
    status: str = "True"


class _FailureRule(wire.Wire):
    action: str = "Count"
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: list[_TypeAndStatus] | None = None


class _FailurePolicy(wire.Wire):
    rules: list[_FailureRule] | None = None


class _JobSpec(wire.Wire):
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy | None = None
    pod_replacement_policy: str = ""
    suspend: bool = False
    managed_by: str = ""


class _Uncounted(wire.Wire):
    failed: list[str] | None = None


class _JobStatus(wire.Wire):
    failed: int = 0
    succeeded: int = 0
    terminating: int = 0
    uncounted_terminated_pods: _Uncounted = field(default_factory=_Uncounted)
    conditions: list[_TypeAndStatus] | None = None


class WireJob(wire.Wire):
    metadata: wire.Meta
    spec: _JobSpec = field(default_factory=_JobSpec)
    status: _JobStatus = field(default_factory=_JobStatus)


def read_job(written: WireJob) -> Job:
    meta, spec, status = written.metadata, written.spec, written.status
    usual = _DEFAULT_BACKOFF_LIMIT if spec.backoff_limit_per_index is None else _NO_LIMIT
    ending = any(it.type in _ENDED and it.status == "True" for it in status.conditions or ())
    ending |= meta.deletion_timestamp is not None
    # Without `completions` it is a work queue, which makes no pod once any has succeeded.
    ending |= spec.completions is None and status.succeeded > 0
    waits = spec.pod_replacement_policy == "Failed" or spec.pod_failure_policy is not None
    # A Job that waits for the old pod counts it as failed only once it has stopped.
    uncounted = len(status.uncounted_terminated_pods.failed or ()) + waits * status.terminating
    return Job(
        namespace=sys.intern(meta.namespace or "default"),
        name=meta.name,
        failures=status.failed + uncounted,
        backoff_limit=usual if spec.backoff_limit is None else spec.backoff_limit,
        backoff_limit_per_index=spec.backoff_limit_per_index,
        on_eviction=_on_eviction(spec.pod_failure_policy),
        waits_for_the_old_pod=waits,
        makes_pods=not (ending or spec.suspend) and spec.managed_by in _BUILT_IN_MANAGERS,
    )


def _on_eviction(policy: _FailurePolicy | None) -> str:
    """Find the podFailurePolicy's action for an evicted pod. If in doubt, assume the worst."""
    may_count = False
    for rule in (policy and policy.rules) or ():
        if codes := rule.on_exit_codes:
            listed = _EVICTION_EXIT_CODES.intersection(codes.values or ())
            matched = listed if codes.operator == "In" else _EVICTION_EXIT_CODES - listed
            sure = matched == _EVICTION_EXIT_CODES
            if not matched:
                continue
        elif not (sure := _TypeAndStatus("DisruptionTarget") in (rule.on_pod_conditions or ())):
            continue
        if rule.action not in ("Count", "Ignore"):
            return rule.action
        may_count |= rule.action == "Count"
        if sure:
            return "Count" if may_count else "Ignore"
    return "Count"
