"""The benchmark fleet: a large drifted cluster with 30 full-size pods to a node.

A tenth of the nodes have just joined, 1% carry a new NoSchedule taint, 1% lost their SSD label.
The same size and seed give the same fleet.
"""

import itertools
import random
import uuid

FEWEST_NODES = 50
HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
BORN = "2026-01-05T08:00:00Z"
PODS_PER_NODE = 30


def meta(rng, name, namespace=None, **more):
    scope = {"namespace": namespace} if namespace else {}
    uid = str(uuid.UUID(int=rng.getrandbits(128)))
    return {"name": name, **scope, "uid": uid, "creationTimestamp": BORN, **more}


def make_node(rng, index):
    name = f"node-{index:05}"
    cpu = 32 if index % 5 else 64
    room = {"cpu": str(cpu), "memory": f"{cpu * 4}Gi", "pods": "110", "ephemeral-storage": "200Gi"}
    labels = {
        HOST: name,
        ZONE: f"zone-{index % 3}",
        "kubernetes.io/os": "linux",
        "disk": "ssd" if index % 2 else "hdd",
        "cost": "spot" if index % 4 == 0 else "fixed",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": meta(rng, name, labels=labels),
        "spec": {},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def placement_rule(rng, app):
    own = {"matchLabels": {"app": app}}
    ssd = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
    spot = {"matchExpressions": [{"key": "cost", "operator": "In", "values": ["spot"]}]}
    hard, soft = (
        f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred")
    )
    rules = {
        "none": {},
        "zones": {
            "topologySpreadConstraints": [
                {
                    "maxSkew": 1,
                    "topologyKey": ZONE,
                    "whenUnsatisfiable": "DoNotSchedule",
                    "labelSelector": own,
                }
            ]
        },
        "apart": {
            "affinity": {"podAntiAffinity": {hard: [{"labelSelector": own, "topologyKey": HOST}]}}
        },
        "rather-apart": {
            "affinity": {
                "podAntiAffinity": {
                    soft: [
                        {
                            "weight": 100,
                            "podAffinityTerm": {"labelSelector": own, "topologyKey": HOST},
                        }
                    ]
                }
            }
        },
        "ssd": {"affinity": {"nodeAffinity": {hard: {"nodeSelectorTerms": [ssd]}}}},
        "spot": {"affinity": {"nodeAffinity": {soft: [{"weight": 100, "preference": spot}]}}},
    }
    name = rng.choices(list(rules), [50, 15, 10, 10, 10, 5])[0]
    return name, rules[name]


def make_spec(app, cpu_m, memory_mi, rule):
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    container = {
        "name": "app",
        "image": f"example.com/{app}:1.4.2",
        "args": ["--port=8080", "--log=json"],
        "env": [{"name": f"SETTING_{i}", "value": f"{app}-value-{i}"} for i in range(8)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {
            "requests": {"cpu": f"{cpu_m}m", "memory": f"{memory_mi}Mi"},
            "limits": {"memory": f"{memory_mi * 2}Mi"},
        },
        "livenessProbe": probe,
        "readinessProbe": probe,
    }
    tolerations = [
        {
            "key": f"node.kubernetes.io/{key}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 300,
        }
        for key in ("not-ready", "unreachable")
    ]
    return {
        "containers": [container],
        "tolerations": tolerations,
        "priority": 0,
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "serviceAccountName": "default",
        **rule,
    }


def field_set(value):
    """A managedFields entry of about the size that the API server records for `value`."""
    if isinstance(value, dict):
        return {f"f:{key}": field_set(item) for key, item in value.items()}
    if isinstance(value, list):
        return {
            f'k:{{"i":{i}}}': field_set(item)
            for i, item in enumerate(value)
            if isinstance(item, dict)
        }
    return {}


def make_pod(rng, owner, spec, managed, node_name):
    of = owner["metadata"]
    suffix = f"{rng.getrandbits(40):010x}"
    token = f"kube-api-access-{suffix[:5]}"
    mount = {
        "name": token,
        "readOnly": True,
        "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
    }
    container = {**spec["containers"][0], "volumeMounts": [mount]}
    reference = {
        "apiVersion": "apps/v1",
        "kind": owner["kind"],
        "name": of["name"],
        "uid": of["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": meta(
            rng,
            f"{of['name']}-{suffix}",
            of["namespace"],
            labels=of["labels"],
            ownerReferences=[reference],
            managedFields=managed,
        ),
        "spec": {
            **spec,
            "containers": [container],
            "nodeName": node_name,
            "volumes": [
                {
                    "name": token,
                    "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]},
                }
            ],
        },
        "status": {
            "phase": "Running",
            "qosClass": "Burstable",
            "startTime": BORN,
            "conditions": [
                {"type": kind, "status": "True", "lastTransitionTime": BORN}
                for kind in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
            ],
            "containerStatuses": [
                {
                    "name": "app",
                    "ready": True,
                    "started": True,
                    "restartCount": 150 if rng.random() < 0.001 else 0,
                    "image": container["image"],
                    "imageID": f"{container['image']}@sha256:{'0' * 64}",
                    "containerID": f"containerd://{rng.getrandbits(256):064x}",
                    "state": {"running": {"startedAt": BORN}},
                }
            ],
        },
    }


def make_owner(rng, app, namespace, labels, spec, replicas):
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": meta(rng, app, namespace, labels=labels),
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
        "status": {"replicas": replicas, "readyReplicas": replicas},
    }


def make_budget(rng, app, namespace, replicas):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": meta(rng, app, namespace),
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}},
        "status": {
            "disruptionsAllowed": 1,
            "currentHealthy": replicas,
            "desiredHealthy": replicas - 1,
            "expectedPods": replicas,
        },
    }


def managed_fields(spec):
    return [
        {
            "manager": "kube-controller-manager",
            "operation": "Update",
            "apiVersion": "v1",
            "time": BORN,
            "fieldsType": "FieldsV1",
            "fieldsV1": field_set({"spec": spec}),
        }
    ]


def fleet(node_count, seed=1):
    """Yield nodes, namespaces, then each ReplicaSet followed by its budget and its pods."""
    rng = random.Random(seed)
    nodes = [make_node(rng, i) for i in range(node_count)]
    old = nodes[: node_count * 9 // 10]
    for each in rng.sample(old, node_count // 100):
        each["spec"]["taints"] = [{"key": "retire", "value": "true", "effect": "NoSchedule"}]
    for each in rng.sample(old[1::2], node_count // 100):
        each["metadata"]["labels"]["disk"] = "hdd"
    yield from nodes
    namespaces = [f"team-{i:03}" for i in range(max(2, node_count // 25))]
    for name in namespaces:
        yield {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": meta(rng, name),
            "status": {"phase": "Active"},
        }
    yield from workloads(rng, old, namespaces, node_count * PODS_PER_NODE)


def workloads(rng, nodes, namespaces, remaining):
    free_m = {n["metadata"]["name"]: int(n["status"]["allocatable"]["cpu"]) * 900 for n in nodes}
    pools = {
        "any": list(free_m),
        "ssd": list(free_m)[1::2],
        "spot": list(free_m)[::4],
        **{zone: list(free_m)[zone::3] for zone in range(3)},
    }
    for index in itertools.count():
        if not remaining:
            return
        app, namespace = f"app-{index:05}", rng.choice(namespaces)
        wanted = rng.choices([1, 2, 3, 6, 12, 30, 150], [15, 20, 25, 18, 12, 8, 2])[0]
        replicas = min(remaining, len(nodes) // 4, wanted)
        remaining -= replicas
        cpu_m = rng.choice([50, 100, 250, 500, 500, 1000])
        labels = {"app": app, "pod-template-hash": f"{index:08x}"}
        kind, rule = placement_rule(rng, app)
        spec = make_spec(app, cpu_m, rng.choice([128, 256, 512, 1024, 2048]), rule)
        managed = managed_fields(spec)
        owner = make_owner(rng, app, namespace, labels, spec, replicas)
        yield owner
        if replicas > 1 and rng.random() < 0.2:
            yield make_budget(rng, app, namespace, replicas)
        taken = set()
        for replica in range(replicas):
            by_zone = kind == "zones" and index % 10
            name = rng.choice(pools[replica % 3] if by_zone else pools.get(kind, pools["any"]))
            while free_m[name] < cpu_m or (kind.endswith("apart") and name in taken):
                name = rng.choice(pools["any"])
            taken.add(name)
            free_m[name] -= cpu_m
            yield make_pod(rng, owner, spec, managed, name)
