"""Seeded random clusters, scheduler profiles and pods to place, all valid for an API server."""

import random
from typing import NamedTuple

from restow._cluster.placement import REGION
from tests.scheduler_model import random_pods as words
from tests.scheduler_model.random_pods import PodMaker
from tests.scheduler_model.random_storage import BETA_ZONE, StorageMaker
from tests.support.builders import flatten, manifest, node, owner, pod, pod_spec

SCORERS = (
    *("TaintToleration", "NodeAffinity", "NodeResourcesFit", "PodTopologySpread"),
    *("InterPodAffinity", "NodeResourcesBalancedAllocation", "ImageLocality"),
)
_FILTERS = ("NodeUnschedulable", "TaintToleration", "NodePorts", "NodeResourcesFit", "VolumeZone")
_RESOURCES = ("cpu", "memory", "ephemeral-storage", words.GPU, words.HUGE_PAGES)
_PROFILES = ("default-scheduler", "second", "third", "fourth")
_CONTROLLERS = ("ReplicaSet", "StatefulSet", "ReplicationController")
_PRIORITIES = {"middle": 10, "high": 20}


class Scenario(NamedTuple):
    config: dict
    objects: list  # with the pods that are placed
    nominated: list  # unbound pods that wait for room on a node
    incoming: list


def scenario(seed, *, incoming, nodes=None, new_claims=False):
    """With `new_claims`, every incoming pod has claims that wait for their first consumer."""
    rng = random.Random(seed)
    names = [f"n{at}" for at in range(nodes or rng.choice([5, 12, 20, 20, 30, 45]))]
    maker = _Maker(rng, names)
    placed = [maker.placed(f"placed-{at}") for at in range(2 * len(names))]
    nominated = [maker.nominee(f"nominee-{at}") for at in range(2)]
    pods = [maker.incoming(f"incoming-{at}", new_claims) for at in range(incoming)]
    objects = [map(maker.node, names), maker.surroundings(), maker.storage.objects, placed]
    return Scenario(maker.config(), list(flatten(objects)), nominated, pods)


class _Maker(PodMaker):
    def __init__(self, rng, node_names):
        super().__init__(rng, node_names)
        self.storage = StorageMaker(rng, node_names)

    def node(self, name):
        def taint(key):
            return f"{key}={self.one('yes', 'no')}:{self.one(*words.EFFECTS, 'PreferNoSchedule')}"

        extras = {
            "ephemeral-storage": "20G",
            words.GPU: "4",
            words.DONGLE: "2",
            words.HUGE_PAGES: "1Gi",
        }
        labels = self.maybe(
            0.8,
            disk=lambda: self.one("ssd", "hdd"),
            rack=lambda: self.one(*words.RACKS, "top"),
        )
        labels |= self.maybe(0.2, **{REGION: lambda: "east", BETA_ZONE: lambda: "b"})
        made = node(
            name,
            cpu=self.one("4", "7900m", "16", "64"),
            memory=self.one("8Gi", "15500Mi", "64G"),
            pods=self.one("3", "110", "110", "110"),
            zone=self.one(*words.ZONES) if self.chance(0.9) else None,
            labels=labels,
            taints=[taint(key) for key in words.TAINT_KEYS if self.chance(0.15)],
            cordoned=self.chance(0.08),
            resources={name: room for name, room in extras.items() if self.chance(0.7)},
        )
        if made["spec"]["unschedulable"]:  # as the node controller does
            cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
            made["spec"]["taints"].append(cordon)
        held = (image for image in words.IMAGES.items() if self.chance(0.4))
        made["status"]["images"] = [{"names": [image], "sizeBytes": size} for image, size in held]
        return made

    def surroundings(self):
        for name, value in _PRIORITIES.items():
            yield manifest("PriorityClass", name, value=value, preemptionPolicy="Never")
        for namespace, team in words.NAMESPACES.items():
            yield manifest("Namespace", namespace, meta={"labels": {"team": team}})
            for at, selector in enumerate(self.several(self.labels, 0, 3)):
                spec = {"selector": selector, "clusterIP": "None"}
                yield manifest("Service", f"service-{at}", namespace, spec=spec)
            for app in words.APPS[:3]:
                yield self._controller(app, namespace)

    def _controller(self, app, namespace):
        kind, labels = _CONTROLLERS[words.APPS.index(app)], {"app": app}
        spec = {
            "replicas": 0,
            "selector": labels if kind == "ReplicationController" else {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod_spec()},
        }
        return manifest(kind, app, namespace, spec=spec)

    def _pod(self, name, on=None, *, namespace, **more):
        labels = self.labels()
        kind = (*_CONTROLLERS, "Job")[words.APPS.index(labels["app"])]
        owners = [owner(kind, labels["app"], namespace)] if self.chance(0.8) else None
        if self.chance(0.2):
            rank = self.one(*_PRIORITIES)
            more |= {"priorityClassName": rank, "priority": _PRIORITIES[rank]}
        spec = self.spec() | more
        return pod(name, on, namespace=namespace, labels=labels, owners=owners, **spec)

    def _namespace(self):
        return self.one("shop", "shop", *words.NAMESPACES)

    def placed(self, name):
        namespace = self._namespace()
        made = self._pod(
            name,
            self.one(*self.node_names),
            namespace=namespace,
            terminating=self.chance(0.12),
            phase=self.one(*["Running"] * 10, "Pending", "Succeeded", "Failed"),
            **self.maybe(0.35, volumes=lambda: self.storage.for_placed(namespace)),
        )
        if self.chance(0.15):
            self._resize(made["status"])
        return made

    def _resize(self, status):
        held, granted = ({"cpu": self.one("50m", "2")} for _ in range(2))
        container = {
            "name": "app-0",
            "resources": {"requests": held},
            "allocatedResources": granted,
        }
        status["containerStatuses"] = [container]
        status["initContainerStatuses"] = [container | {"name": "init-0"}]
        reason = self.one("Infeasible", "Deferred")
        status["conditions"].append(
            {"type": "PodResizePending", "status": "True", "reason": reason}
        )

    def nominee(self, name):
        status = {"nominatedNodeName": self.one(*self.node_names)}
        return self._pod(name, namespace=self._namespace(), status=status)

    def incoming(self, name, new_claims):
        namespace = self._namespace()
        if new_claims:
            volumes = self.storage.new_claims(namespace)
            return pod(
                name, namespace=namespace, schedulerName=self.one(*_PROFILES), volumes=volumes
            )
        return self._pod(
            name,
            namespace=namespace,
            schedulerName=self.one(*_PROFILES),
            status=self.maybe(0.03, nominatedNodeName=lambda: self.one(*self.node_names)),
            **self.maybe(0.3, volumes=lambda: self.storage.for_incoming(name, namespace)),
        )

    def config(self):
        profiles = [{"schedulerName": _PROFILES[0]}, *map(self._profile, _PROFILES[1:])]
        return {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "percentageOfNodesToScore": 100,
            "profiles": profiles,
        }

    def _profile(self, name):
        def weighted():
            chosen = self.some(SCORERS, 0, 3)
            return [{"name": each, "weight": self.one(0, 2, 7)} for each in chosen]

        def named(choices):
            return [{"name": each} for each in self.some(choices, 0, 1)]

        unscored = [{"name": "*"}] if self.chance(0.1) else named(SCORERS)
        plugins = {
            "multiPoint": {"enabled": weighted(), "disabled": named(_FILTERS)},
            "filter": {
                "enabled": named(("TaintToleration", "NodeAffinity")),
                "disabled": named(_FILTERS),
            },
            "score": {"enabled": [{"name": "ImageLocality"}], "disabled": unscored},
        }
        gone = {each["name"] for each in plugins["multiPoint"]["disabled"]} | {"ImageLocality"}
        plugins["score"]["enabled"] += [each for each in weighted() if each["name"] not in gone]
        args = self.maybe(
            0.6,
            NodeResourcesFit=self._fit_args,
            NodeResourcesBalancedAllocation=self._balance_args,
            PodTopologySpread=self._spread_args,
            InterPodAffinity=self._affinity_args,
        ) | self.maybe(0.25, NodeAffinity=lambda: {"addedAffinity": self.node_affinity()})
        configs = [{"name": plugin, "args": each} for plugin, each in args.items()]
        return {"schedulerName": name, "plugins": plugins, "pluginConfig": configs}

    def _fit_args(self):
        kind = self.one("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")
        chosen = self.some(_RESOURCES, 0, 4)
        resources = [{"name": each, "weight": self.one(0, 1, 3, 100)} for each in chosen]
        strategy = {"type": kind, "resources": resources}
        if kind == "RequestedToCapacityRatio":
            points = sorted(self.some((0, 15, 40, 77, 100), 1, 4))
            shape = [{"utilization": each, "score": self.rng.randint(0, 10)} for each in points]
            strategy["requestedToCapacityRatio"] = {"shape": shape}
        return {"scoringStrategy": strategy} | self.maybe(
            0.3, ignoredResources=lambda: [words.GPU], ignoredResourceGroups=lambda: ["vendor.test"]
        )

    def _balance_args(self):
        return {"resources": [{"name": each} for each in self.some(_RESOURCES, 1, 5)]}

    def _spread_args(self):
        kinds = self.constraint_kinds() if self.chance(0.8) else []
        constraints = [self.constraint(*kind) for kind in kinds]
        return {"defaultingType": "List", "defaultConstraints": constraints}

    def _affinity_args(self):
        return {
            "hardPodAffinityWeight": self.one(0, 1, 40),
            "ignorePreferredTermsOfExistingPods": self.chance(0.5),
        }
