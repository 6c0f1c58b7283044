"""GPU clusters whose free GPUs are scattered, with large pods that wait."""

import random
from dataclasses import dataclass, field

from tests.support import builders as make
from tests.support import devices
from tests.support.workloads import deployment

GPU = "example.com/gpu"
CORES_A_GPU = 12


@dataclass
class App:
    name: str
    size: tuple  # GPUs and cores
    on: list = field(default_factory=list)  # None for a pod that waits
    apart: bool = False
    pinned: bool = False
    model: str = ""

    def manifests(self, claims):
        gpus, cores = self.size
        rules = {"affinity": make.apart_from(self.name)} if self.apart else {}
        rules |= {"nodeSelector": {"model": self.model}} if self.model else {}
        rules |= devices.from_template(f"gpus-{gpus}") if claims else {"requests": {GPU: str(gpus)}}
        made = deployment(self.name, self.on, cpu=str(cores), **rules)
        for each in () if claims else made:
            spec = each["spec"]["template"]["spec"] if "template" in each["spec"] else each["spec"]
            spec["containers"][0]["resources"]["limits"] = {GPU: str(gpus)}
        count = len(self.on)
        never = make.budget(self.name, allowed=0, healthy=count, desired=count)
        return [*made, *[never] * self.pinned]


@dataclass
class Scenario:
    nodes: dict  # by name, its GPUs and their model
    running: list = field(default_factory=list)
    waiting: list = field(default_factory=list)

    def capacity(self, name):
        gpus = self.nodes[name][0]
        return gpus, CORES_A_GPU * gpus

    def manifests(self, claims=False):
        """With `claims`, the GPUs are devices and not an extended resource."""
        nodes = (
            make.node(
                name,
                cpu=str(CORES_A_GPU * gpus),
                memory="512Gi",
                labels={"model": model},
                resources={} if claims else {GPU: str(gpus)},
            )
            for name, (gpus, model) in self.nodes.items()
        )
        apps = self.running + self.waiting
        made = [*nodes, *(each for app in apps for each in app.manifests(claims))]
        if not claims:
            return made
        made += (devices.template(f"gpus-{n}", n) for n in sorted({app.size[0] for app in apps}))
        made += (
            devices.offer(name, [_gpu(name, at, model) for at in range(gpus)])
            for name, (gpus, model) in self.nodes.items()
        )
        whole = f'device.attributes["{devices.DRIVER}"].type == "gpu"'
        kind = devices.device_class(devices.DRIVER, f'device.driver == "{devices.DRIVER}"', whole)
        return devices.with_claims(kind, made)


def _gpu(node, index, model):
    """A device with as many attributes as NVIDIA's driver gives one."""
    return devices.device(
        f"gpu-{index}",
        "80Gi",
        type="gpu",
        uuid=f"GPU-{make.uid('GPU', f'{node}/{index}')}",
        index=index,
        minor=index,
        productName=f"Model {model}",
        brand="Example",
        architecture="Ampere",
        pcieBusID=f"0000:{index:02}:00.0",
        driverVersion={"version": "570.86.15"},
        cudaDriverVersion={"version": "12.8.0"},
        cudaComputeCapability={"version": "8.0.0"},
    )


def scenario(seed, node_count=24):
    """Odd seeds are plain. Even ones have two kinds of node, rules, and pods that can't move."""
    rng, mixed = random.Random(seed), seed % 2 == 0
    kinds = [(8, "a"), (8, "a"), (4, "b")] if mixed else [(8, "a")]
    made = Scenario({f"gpu-{at:04}": kinds[at % len(kinds)] for at in range(node_count)})
    free = {name: list(made.capacity(name)) for name in made.nodes}
    # Each node is filled until fewer than four of its GPUs are free.
    spare = {name: rng.choice([0, 1, 1, 2, 2, 3]) for name in free}
    while open_nodes := [name for name, (gpus, _) in free.items() if gpus > spare[name]]:
        app = _app(rng, f"serve-{len(made.running):04}", mixed)
        for name in rng.sample(open_nodes, min(rng.choice([1, 1, 2, 3, 4]), len(open_nodes))):
            (gpus, cores), (_, model) = free[name], made.nodes[name]
            if app.size[0] <= gpus and app.size[1] <= cores and app.model in ("", model):
                free[name] = [gpus - app.size[0], cores - app.size[1]]
                app.on.append(name)
        made.running += [app] if app.on else []
    # From a half of what is free to a little more than all of it.
    wanted = rng.uniform(0.5, 1.05) * sum(gpus for gpus, _ in free.values())
    while (wanted := wanted - (gpus := rng.choice([4, 4, 6, 8] if mixed else [4, 4, 8]))) > -3:
        made.waiting.append(App(f"train-{len(made.waiting):04}", (gpus, 6 * gpus), [None]))
    return made


def _app(rng, name, mixed):
    gpus = rng.choices([1, 2, 3, 4], [45, 35, 5 * mixed, 15])[0]
    app = App(name, (gpus, gpus * rng.choice([2, 4, 8, 11])))
    if mixed:
        app.apart, app.pinned = rng.random() < 0.3, rng.random() < 0.1
        app.model = "a" if rng.random() < 0.15 else ""
    return app
