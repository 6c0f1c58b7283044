"""Seeded random clusters with devices, and pods that claim them, all valid for an API server."""

import random

from restow._cluster.placement import ZONE
from tests.scheduler_model.random_clusters import Scenario
from tests.support import devices as make
from tests.support.builders import flatten, node, node_term, pod

GPU, NIC, FABRIC = make.DRIVER, "nic.example.com", "fabric.example.com"
EXTENDED = "example.com/accelerator"
_OWN = f'device.attributes["{GPU}"]'
_MEMORY = f'device.capacity["{GPU}"].memory'
_GPU_SELECTORS = (
    f'{_OWN}.model == "a100"',
    f'{_OWN}.model in ["t4", "h100"]',
    f'{_OWN}.model.upperAscii().matches("^[AH]1")',
    f'{_OWN}.model.startsWith("a") || {_OWN}.fast',
    f"{_OWN}.fast == 1 || !{_OWN}.fast",
    f"{_OWN}.index < 2",
    f"has({_OWN}.spare) && {_OWN}.spare",
    f"{_OWN}.?spare.orValue(true)",
    f"{_OWN}.spare || {_OWN}.index >= 0",
    f'{_OWN}.firmware.isGreaterThan(semver("1.10.0-rc.2"))',
    f'{_OWN}.firmware == semver("1.10.0") || {_OWN}.firmware.major() == 2',
    f'{_MEMORY}.compareTo(quantity("40960Mi")) >= 0',
    f'{_MEMORY}.isLessThan(quantity("40Gi"))',
    f'{_MEMORY} == quantity("40960Mi")',
    f'cel.bind(own, {_OWN}, own.index != 1 && own.model != "t4")',
    '!has(device.attributes["other.example.com"].model)',
    '"topology.example.com" in device.attributes',
    f'{_OWN}.exists(name, name == "spare")',
)
_ATTRIBUTES = ("topology.example.com/numa", f"{GPU}/model", f"{GPU}/firmware", f"{GPU}/spare")


def scenario(seed, *, incoming, later=False):
    """With `later`, it also uses what Kubernetes 1.36 turns on."""
    maker = _Maker(random.Random(seed), later)
    names = [f"n{at}" for at in range(maker.one(8, 14, 25))]
    objects = [map(maker.node, names), maker.fabric(names), maker.classes()]
    objects = list(flatten(objects))
    pods = [maker.pod(f"incoming-{at}") for at in range(incoming)]
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
    }
    return Scenario(config, [*objects, *maker.claims], [], pods)


class _Maker:
    def __init__(self, rng, later):
        self._rng, self._later, self.claims = rng, later, []

    def one(self, *choices):
        return self._rng.choice(choices)

    def chance(self, share):
        return self._rng.random() < share

    def lately(self, share):
        return self._later and self.chance(share)

    def classes(self):
        backs = {"extendedResourceName": EXTENDED} if self._later else {}
        yield make.device_class(GPU, **backs)
        yield from map(make.device_class, (NIC, FABRIC))
        yield make.device_class("fast", f'device.driver == "{GPU}"', f"{_OWN}.fast")

    def node(self, name):
        own = {EXTENDED: "2"} if self.lately(0.2) else {}
        taints = ["dedicated:NoSchedule"] * self.chance(0.1)
        cpu, zone = self.one("4", "16", "64"), self.one("a", "b", "c")
        yield node(name, cpu=cpu, zone=zone, taints=taints, resources=own)
        gpus, more = [self._gpu(at) for at in range(self.one(0, 2, 4, 6, 6))], {}
        if gpus and self.lately(0.3):
            more["sharedCounters"] = [{"name": "card", "counters": {"cores": {"value": "7"}}}]
            for each in gpus:
                cores = {"cores": {"value": self.one("1", "3", "4", "7")}}
                each["consumesCounters"] = [{"counterSet": "card", "counters": cores}]
        if gpus and not self._later and self.chance(0.2):
            yield make.offer(name, gpus[:1], name=f"{name}-first", slices=2, generation=2)
            yield make.offer(name, gpus[1:], name=f"{name}-rest", slices=2, generation=2)
            yield make.offer(name, [self._gpu(9)], name=f"{name}-outdated")
        elif gpus:
            yield make.offer(name, gpus, **more)
        if self.chance(0.6):
            yield make.offer(name, self._nics(), driver=NIC)

    def _gpu(self, index):
        attributes = {
            "model": self.one("a100", "h100", "t4"),
            "index": index,
            "fast": self.chance(0.6),
            "firmware": {"version": self.one("1.9.0", "1.10.0", "1.10.0-rc.10", "2.0.1+b7")},
        }
        attributes |= {"spare": self.chance(0.5)} if self.chance(0.5) else {}
        attributes |= self._numa()
        taint = {"key": "worn", "value": "yes", "effect": self.one("NoSchedule", "NoExecute")}
        spec = {"taints": [taint]} if self.lately(0.2) else {}
        memory = self.one("16Gi", "40G", "40Gi", "80Gi")
        return make.device(f"gpu-{index}", memory, spec, **attributes)

    def _numa(self):
        return {_ATTRIBUTES[0]: self.one(0, 0, 1, 1, "0")} if self.chance(0.9) else {}

    def _nics(self):
        if not self.lately(0.6):
            return [make.device(f"nic-{at}", **self._numa()) for at in range(self.one(1, 2, 3))]
        # 1.34 checks the capacity of the wrong device of a slice, so a shared one is on its own.
        steps = {"default": "2", "validRange": {"min": "2", "step": "2", "max": "6"}}
        policy = self.one(None, steps, {"default": "1", "validValues": ["1", "4"]})
        lanes = {"value": "10"} | ({"requestPolicy": policy} if policy else {})
        spec = {"allowMultipleAllocations": True, "capacity": {"lanes": lanes}}
        return [make.device("nic-0", spec=spec, **self._numa())]

    def fabric(self, names):
        def links(count):
            return [make.device(f"link-{at}", **self._numa()) for at in range(count)]

        def zone(name):
            return {"nodeSelector": {"nodeSelectorTerms": [node_term(ZONE, name)]}}

        for name in "ab":
            made = links(4)
            made[0] |= {"bindsToNode": True} if self._later else {}
            yield make.offer(None, made, driver=FABRIC, pool=f"zone-{name}", **zone(name))
        yield make.offer(None, links(2), driver=FABRIC, pool="everywhere", allNodes=True)
        if self._later:
            reaches = ({"nodeName": self.one(*names)}, zone("c"), {"allNodes": True})
            made = [each | reach for each, reach in zip(links(3), reaches, strict=True)]
            yield make.offer(None, made, driver=FABRIC, pool="own", perDeviceNodeSelection=True)

    def pod(self, name):
        spec = {"cpu": self.one("100m", "500m", "2")}
        spec |= {"nodeSelector": {ZONE: self.one("a", "b")}} if self.chance(0.2) else {}
        if self.lately(0.1):
            made = pod(name, **spec)
            made["spec"]["containers"][0]["resources"]["limits"] = {EXTENDED: self.one("1", "2")}
            return made
        names = [self._claim(f"{name}-{at}") for at in range(self.one(1, 1, 1, 2))]
        return pod(name, **spec, **make.named(*dict.fromkeys(names)))

    def _claim(self, name):
        if self.claims and self.chance(0.15):
            return self.one(*self.claims)["metadata"]["name"]
        requests = [self._request() for _ in range(self.one(1, 1, 1, 2))]
        more = {}
        # A request for all devices that breaks a constraint is an error.
        if self.chance(0.3) and "All" not in str(requests):
            covered = self.one([], ["r0"], ["r0/o0" if isinstance(requests[0], list) else "r0"])
            attribute = self.one(_ATTRIBUTES[0], *_ATTRIBUTES)
            more["constraints"] = [{"matchAttribute": attribute, "requests": covered}]
        self.claims.append(make.claim(name, *requests, **more))
        return name

    def _request(self):
        if self.chance(0.25):
            return [self._option(first=not at) for at in range(self.one(2, 3))]
        made = self._option(first=True)
        # On 1.34 such a request is wrongly charged to a device's counters and capacity.
        return made | ({"adminAccess": True} if self.chance(0.1) and not self._later else {})

    def _option(self, *, first):
        count = "All" if first and self.chance(0.08) else self.one(1, 1, 1, 2, 2, 3)
        of = self.one(GPU, GPU, GPU, "fast", NIC, FABRIC) if self.chance(0.98) else "missing"
        selectors = self._rng.sample(_GPU_SELECTORS, self.one(0, 1, 1, 2)) * (of in (GPU, "fast"))
        more = {}
        if of == FABRIC and self._later and count == 3:
            count = 2  # With these gates, 1.34 crashes on a count above the size of a slice.
        if of == NIC and self._later:
            asked = {"capacity": {"requests": {"lanes": self.one("1", "3", "7")}}}
            count, more = 1, self.one({}, asked, asked)
        if self.lately(0.3):
            effect = self.one({}, {"effect": "NoSchedule"})
            more["tolerations"] = [{"key": "worn", "operator": "Exists", **effect}]
        if of == GPU and self.chance(0.02):
            selectors.append(f"{_OWN}.spare")  # an error on a device that lacks it
        return make.option(count, *selectors, of=of, **more)
