"""Kubeconfigs and RBAC roles for the users that tests act as."""

import json

from tests.support.waiting import eventually

READ = ("get", "list", "watch")


def rule(group, resources, verbs=READ):
    """One RBAC rule; `resources` are separated by spaces."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": list(verbs)}


# What an installation of kubernetes-sigs/descheduler already has.
UPSTREAM_RULES = [
    rule("", "nodes namespaces pods persistentvolumeclaims"),
    rule("", "pods/eviction", ["create"]),
    rule("events.k8s.io", "events", ["create", "update"]),
    rule("scheduling.k8s.io", "priorityclasses"),
    rule("policy", "poddisruptionbudgets"),
    rule("metrics.k8s.io", "nodes pods", ["get", "list"]),
    rule("coordination.k8s.io", "leases", ["create", "update"]),
    rule("coordination.k8s.io", "leases", ["get", "patch", "delete"])
    | {"resourceNames": ["descheduler"]},
]


def without(rules, resource):
    """The same rules, less every right on one resource."""
    kept = [it | {"resources": [r for r in it["resources"] if r != resource]} for it in rules]
    return [each for each in kept if each["resources"]]


def write_kubeconfig(path, server, ca_file, token):
    cluster = {"server": server, "certificate-authority": str(ca_file)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(config, indent=1))
    path.chmod(0o600)
    return path


def grant(api, name, namespace, rules):
    """Create a service account with cluster-wide `rules`, and wait until they are in force."""
    api.create({"kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}})
    if not rules:
        return
    api.create({"kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
    binding = {"metadata": {"name": name}, "roleRef": role, "subjects": [subject]}
    api.create({"kind": "ClusterRoleBinding", **binding})
    user = f"system:serviceaccount:{namespace}:{name}"
    eventually(lambda: _allows(api, user, rules[0]), f"the role of {name} to take effect")


def _allows(api, user, granted):
    resource, _, subresource = granted["resources"][0].partition("/")
    attributes = {
        "group": granted["apiGroups"][0],
        "resource": resource,
        "subresource": subresource,
        "verb": granted["verbs"][0],
        "name": granted.get("resourceNames", [""])[0],
    }
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return api.request("POST", path, review)["status"]["allowed"]
