"""Find what the API server would refuse in a manifest, each fault with its file and line.

First the fields and their types are checked. Then, where those are sound, come the server's rules
that bear on where pods run. It is not all that the server checks: probes, for one, are left alone.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from restow._base.phrases import closest, either, quoted, suggest
from restow._cluster.quantity import CPU, MEMORY, STORAGE, parse_millis
from restow._cluster.selectors import Expression, LabelSelector, Requirement, Selector
from restow._cluster.versions import Version
from restow._config.located import Located, join_path
from restow._config.problems import Finding
from restow._manifests.fields import COMPLETE_UP_TO, fields_of
from restow._manifests.reading import Manifest, without_nulls

_Faults = Iterator[tuple[str, str]]  # each a path below the value, and what is wrong there
_Body = dict[str, Any]

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME_FORM = "must be lower-case letters, digits and -, with a letter or digit at each end"
_NUMBERS = {"count": (0, 2**31 - 1), "positive": (1, 2**31 - 1), "weight": (1, 100)}


def faults_of(manifest: Manifest, version: Version) -> list[Finding]:
    tree, strict = manifest.tree, version <= COMPLETE_UP_TO
    if fields_of(manifest.kind):
        faults = list(_walk(tree, manifest.kind, "", strict))
    else:
        faults = list(_walk(tree.get("metadata"), "Meta", "metadata", strict))
    if len(manifest.name) > 253 or not re.fullmatch(
        rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", manifest.name
    ):
        faults.append(("metadata.name", _NAME_FORM))
    if manifest.namespace and not re.fullmatch(_DNS_LABEL, manifest.namespace):
        faults.append(("metadata.namespace", _NAME_FORM))
    return [manifest.fault(*fault) for fault in faults]


def _walk(node: Located, of: str, path: str, strict: bool) -> _Faults:
    if not of or node.value is None:
        return
    if of.startswith("["):
        if not isinstance(node.value, list):
            yield path, 'must be a list; start each entry with "- "'
        for at, item in enumerate(node.items):
            yield from _walk(item, of[1:-1], f"{path}[{at}]", strict)
    elif not (of.startswith("{") or of == "Labels" or fields_of(of)):
        if message := _scalar_fault(node, of):
            yield path, message
    elif not isinstance(node.value, dict):
        yield path, "must be a mapping"
    elif faults := list(_mapping_faults(node, of, path, strict)):
        yield from faults
    elif rule := _RULES.get(of):
        yield from (
            (join_path(path, below), why) for below, why in rule(without_nulls(node.plain()))
        )


def _mapping_faults(node: Located, of: str, path: str, strict: bool) -> _Faults:
    known = fields_of(of)
    for key, child in node.entries.items():
        if not known or key in known:
            child_type = known[key].type if known else "text" if of == "Labels" else of[1:-1]
            yield from _walk(child, child_type, join_path(path, key), strict)
        elif meant := closest(key, known, likeness=0.8):
            yield join_path(path, key), f"unknown field; did you mean {meant}?"
        elif strict:  # A newer server has fields that are not listed here.
            yield join_path(path, key), "unknown field; check its spelling and its indentation"
    for key, field in known.items():
        misspelt = closest(key, node.entries.keys() - known.keys(), 0.8) if field.required else None
        if field.required and node.get(key).value in (None, "", []) and not misspelt:
            yield join_path(path, key), "is required"


def _scalar_fault(node: Located, of: str) -> str | None:
    """Say what is wrong with a scalar. Text is never repeated, since it may be a password."""
    value = node.value
    if of == "text":
        fix = "" if isinstance(value, dict | list) else "; put it in quotes"
        return None if isinstance(value, str) else f"must be text{fix}"
    if of == "flag":
        return None if isinstance(value, bool) else "must be true or false"
    if of == "amount":
        try:
            parse_millis(node.text if isinstance(value, str | bool | dict | list) else value or 0)
        except ValueError as error:
            return str(error)
        return None
    if of == "share" and isinstance(value, str):
        is_percent = re.fullmatch("[0-9]{1,9}%", value)
        return None if is_percent else "must be a number with no quotes, or a percentage like 25%"
    if "|" in of:
        words = of.split("|")
        return None if value in ("", *words) else f"is not allowed; {suggest(node.text, words)}"
    least, most = _NUMBERS.get(of, _NUMBERS["count"])
    if type(value) is not int:
        return "must be a whole number, with no quotes"
    return None if least <= value <= most else f"must be from {least} to {most}, not {value}"


def _labels(labels: _Body) -> _Faults:
    for key, value in labels.items():
        yield from ((key, why) for _, why in _expression({"key": key, "values": [value]}))


def _expression(written: _Body, *, numeric: bool = False) -> _Faults:
    expression = Expression(written["key"], written.get("operator", "In"), written.get("values"))
    try:
        Requirement.of(expression, numeric=numeric)
    except ValueError as error:
        yield "", str(error)


def _workload(spec: _Body) -> _Faults:
    selector = Selector.of(msgspec.convert(spec["selector"], LabelSelector))
    if not selector.requirements:
        yield "selector", "must not be empty"
    elif not selector.matches(spec["template"].get("metadata", {}).get("labels", {})):
        yield "template.metadata.labels", "the selector does not match these labels"
    pod = spec["template"]["spec"]
    if pod.get("restartPolicy") not in (None, "", "Always"):
        yield "template.spec.restartPolicy", "must be Always"
    if "activeDeadlineSeconds" in pod:
        yield "template.spec.activeDeadlineSeconds", "is not allowed in this kind of workload"
    claims = [each.get("metadata", {}).get("name") for each in spec.get("volumeClaimTemplates", ())]
    yield from _mounts(pod, "template.spec.", claims)


def _job(spec: _Body) -> _Faults:
    if spec["template"]["spec"].get("restartPolicy") not in ("Never", "OnFailure"):
        yield "template.spec.restartPolicy", "must be Never or OnFailure in a Job"
    yield from _mounts(spec["template"]["spec"], "template.spec.", [])


def _containers(pod: _Body) -> Iterator[tuple[str, _Body]]:
    for group in ("initContainers", "containers"):
        yield from ((f"{group}[{at}]", each) for at, each in enumerate(pod.get(group, ())))


def _mounts(pod: _Body, prefix: str, claims: list[str]) -> _Faults:
    volumes = {*claims, *(each["name"] for each in pod.get("volumes", ()))}
    for path, container in _containers(pod):
        for at, mount in enumerate(container.get("volumeMounts", ())):
            if mount["name"] not in volumes:
                why = f"the pod has no volume {quoted(mount['name'])}"
                yield f"{prefix}{path}.volumeMounts[{at}].name", why


def _pod(pod: _Body) -> _Faults:
    names: set[str] = set()
    for path, container in _containers(pod):
        if (name := container["name"]) in names:
            yield f"{path}.name", "another container has this name"
        elif len(name) > 63 or not re.fullmatch(_DNS_LABEL, name):
            yield f"{path}.name", _NAME_FORM
        names.add(name)
    spreads = pod.get("topologySpreadConstraints", ())
    pairs = [(each["topologyKey"], each["whenUnsatisfiable"]) for each in spreads]
    for at, pair in enumerate(pairs):
        if pair in pairs[:at]:
            why = "an earlier constraint has the same topologyKey and whenUnsatisfiable"
            yield f"topologySpreadConstraints[{at}]", why
        elif "minDomains" in spreads[at] and pair[1] != "DoNotSchedule":
            yield f"topologySpreadConstraints[{at}].minDomains", "needs DoNotSchedule"


def _resources(resources: _Body) -> _Faults:
    requests, limits = (resources.get(side, {}) for side in ("requests", "limits"))
    for name in requests | limits:
        path = f"{'requests' if name in requests else 'limits'}.{name}"
        asked = parse_millis(requests.get(name, limits.get(name)))
        limit = parse_millis(limits[name]) if name in limits else None
        whole_units = "/" in name and "kubernetes.io/" not in name
        if "/" not in name and name not in (CPU, MEMORY, STORAGE) and "hugepages-" not in name:
            yield path, f"is not a resource; {suggest(name, (CPU, MEMORY, STORAGE))}"
        elif limit is not None and asked > limit:
            yield path, f"must not be above its limit of {limits[name]}"
        elif (whole_units or name.startswith("hugepages-")) and asked != limit:
            yield path, "needs a limit of the same amount"
        elif whole_units and asked % 1000:
            yield path, "must be a whole number"


def _port(port: _Body) -> _Faults:
    for key, least in (("containerPort", 1), ("hostPort", 0)):
        if not least <= port.get(key, 0) <= 65_535:
            yield key, "must be from 1 to 65535"
    if len(port.get("name", "")) > 15:
        yield "name", "must have at most 15 characters"


def _toleration(toleration: _Body) -> _Faults:
    exists = toleration.get("operator") == "Exists"
    if exists and toleration.get("value"):
        yield "value", "must be empty with the operator Exists"
    if not (exists or toleration.get("key")):
        yield "operator", "must be Exists where there is no key"
    if "tolerationSeconds" in toleration and toleration.get("effect") != "NoExecute":
        yield "effect", "must be NoExecute with tolerationSeconds"


def _at_most_100_percent(shares: _Body, *keys: str) -> _Faults:
    for key in keys:
        if isinstance(share := shares.get(key), str) and int(share[:-1]) > 100:
            yield key, "must not be above 100%"


def _strategy(strategy: _Body, usual_surge: int | str = "25%") -> _Faults:
    pace = strategy.get("rollingUpdate", {})
    if strategy.get("type") == "Recreate" and "rollingUpdate" in strategy:
        yield "rollingUpdate", "is not allowed with the type Recreate"
    elif {pace.get("maxSurge", usual_surge), pace.get("maxUnavailable")} <= {0, "0%"}:
        yield "rollingUpdate.maxUnavailable", "must not be 0 while maxSurge is 0"


def _budget(spec: _Body) -> _Faults:
    keys = ("minAvailable", "maxUnavailable")
    if spec.keys() >= set(keys):
        yield "maxUnavailable", f"set {either(keys)}, not both"
    yield from _at_most_100_percent(spec, *keys)


_RULES: dict[str, Callable[[_Body], _Faults]] = {
    "Labels": _labels,
    "Expression": _expression,
    "NodeExpression": lambda written: _expression(written, numeric=True),
    **{
        f"{kind}Spec": _workload
        for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
    },
    "JobSpec": _job,
    "Pod": lambda pod: _mounts(pod["spec"], "spec.", []),
    "PodSpec": _pod,
    "Resources": _resources,
    "Port": _port,
    "Toleration": _toleration,
    "DeploymentStrategy": _strategy,
    "DaemonSetStrategy": lambda strategy: _strategy(strategy, usual_surge=0),
    "Pace": lambda pace: _at_most_100_percent(pace, "maxUnavailable"),
    "BudgetSpec": _budget,
}
