"""Digests of pod templates, which tell whether a manifest would start a rollout.

Any change to a template starts one, even to a field that Restow must not keep, such as `env`. So a
whole template is reduced to 32 bits. That reveals no more than the label `pod-template-hash`, which
is Kubernetes' own 32-bit hash of the same template. Default values are left out first, so that a
manifest and the object that the API server makes of it have the same digest.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from restow._cluster import wire
from restow._cluster.quantity import parse_millis

# A Deployment's template is compared with those of its ReplicaSets, as its controller does.
DIGESTED_KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController")

_STRING_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels"}
_QUANTITY_MAPS = {"requests", "limits", "overhead"}
# Kubernetes and kubectl add these keys to a live template, and `kubectl apply` leaves them there.
_ADDED_KEYS = {"pod-template-hash", "kubectl.kubernetes.io/restartedAt"}
_POD_DEFAULTS: dict[str, object] = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
# These names have the same default wherever they stand in a template.
_DEFAULTS: dict[str, object] = {
    "apiVersion": "v1",
    "defaultMode": 0o644,
    "divisor": 0,
    "expirationSeconds": 3600,
    "failureThreshold": 3,
    "hostPort": 0,
    "initialDelaySeconds": 0,
    "periodSeconds": 10,
    "protocol": "TCP",
    "scheme": "HTTP",
    "successThreshold": 1,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "timeoutSeconds": 1,
    "volumeMode": "Filesystem",
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "tty"), False),
    **{name: {} for name in ("metadata", "resources", *_STRING_MAPS, *_QUANTITY_MAPS)},
}


class _Spec(wire.Wire):
    replicas: int = 1
    template: dict[str, Any] = msgspec.field(default_factory=dict)
    update_strategy: dict[str, Any] = msgspec.field(default_factory=dict)


class WholeWorkload(wire.Wire):
    metadata: wire.Meta
    spec: _Spec


class TemplateDigests(dict[str, str]):
    """The digest of each live template, by `namespace/Kind/name`. It is attached to a state."""

    def note(self, kind: str, raw: bytes | memoryview, saved: Mapping[str, str]) -> None:
        """Digest a workload's template. A snapshot has only part of it, but has `saved` digests."""
        with suppress(msgspec.ValidationError):  # The kind's own reader reports the fault.
            found = msgspec.json.decode(raw, type=WholeWorkload)
            key = f"{found.metadata.namespace or 'default'}/{kind}/{found.metadata.name}"
            self.pop(key, None)
            if kind == "DaemonSet" and found.spec.update_strategy.get("type") == "OnDelete":
                self[key] = "OnDelete"  # No digest equals this: its pods may be of any template.
            # A whole template has labels, which a snapshot leaves out.
            elif "metadata" in found.spec.template and (
                found.spec.replicas or kind != "ReplicaSet"
            ):
                self[key] = digest_of(found.spec.template)
            elif key in saved:
                self[key] = saved[key]


def digest_of(template: Mapping[str, Any]) -> str:
    plain = _without_defaults("template", template)
    return hashlib.sha256(msgspec.json.encode(plain, order="sorted")).hexdigest()[:8]


def _without_defaults(name: str, value: Any) -> Any:
    """Write the value of the field `name` in one form, however a manifest or the server has it."""
    if isinstance(value, list):
        return [_without_defaults(name, each) for each in value]
    if not isinstance(value, dict):
        return _amount(value) if name in ("sizeLimit", "divisor") else value
    if name in _STRING_MAPS:
        return {key: each for key, each in value.items() if key not in _ADDED_KEYS}
    if name in _QUANTITY_MAPS:
        return {key: _amount(each) for key, each in value.items()}
    defaults = _DEFAULTS
    if name == "spec":
        defaults = defaults | _POD_DEFAULTS
        account = value.get("serviceAccountName") or value.get("serviceAccount")
        value = value | {"serviceAccountName": account, "serviceAccount": None}
    elif name in ("containers", "initContainers"):
        defaults = defaults | {"imagePullPolicy": _pull_policy(str(value.get("image")))}
    elif name == "httpGet":
        defaults = defaults | {"path": "/"}
    fields = ((key, _without_defaults(key, each)) for key, each in value.items())
    return {key: each for key, each in fields if each not in (None, "", [], defaults.get(key))}


def _amount(quantity: Any) -> Any:
    with suppress(ValueError, TypeError):
        return parse_millis(quantity)
    return quantity


def _pull_policy(image: str) -> str:
    name, has_digest, _ = image.rpartition("/")[2].partition("@")
    is_latest = name.endswith(":latest") or not (":" in name or has_digest)
    return "Always" if is_latest else "IfNotPresent"
