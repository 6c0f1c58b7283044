"""Every `kept` reason is true: lift what it names, and that obstacle goes, until the node does."""

import random
from dataclasses import dataclass, field

from tests.support.builders import apart_from, budget, node, pod, workload
from tests.support.plans import plan

SEEDS = 30
OTHERS = ("n1", "n2", "n3")
KEEPS_NODE = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


@dataclass
class App:
    on: str
    millicores: int
    rule: str


@dataclass
class Scene:
    """The node `it` may be emptied. Each field is something that may stand in the way."""

    apps: dict
    node_rules: set
    windows: set
    args: dict
    settings: dict = field(default_factory=dict)

    def objects(self):
        made = [node("it", zone="a", cordoned="Cordoned" in self.node_rules)]
        if "Annotated" in self.node_rules:
            made[0]["metadata"]["annotations"] = {KEEPS_NODE: "true"}
        made += [node(name, zone=zone) for name, zone in zip(OTHERS, "abb", strict=True)]
        for each in made:
            system = "windows" if each["metadata"]["name"] in self.windows else "linux"
            each["metadata"]["labels"]["kubernetes.io/os"] = system
        for name, app in self.apps.items():
            spec = {"cpu": f"{app.millicores}m"} | {
                "apart": {"affinity": apart_from(name)},
                "rather apart": {"affinity": apart_from(name, weight=10)},
                "pinned": {"nodeSelector": {"kubernetes.io/hostname": "it"}},
            }.get(app.rule, {})
            if app.rule == "bare":
                made.append(pod(f"{name}-0", "it", **spec))
            else:
                made += workload(name, app.on, **spec)
            made += [budget(name, allowed=0)] * (app.rule == "budget")
        return made

    def kept(self):
        args = {"nodeSelector": "kubernetes.io/hostname=it", **self.args}
        settings = {"fence": True, "startFirst": "Never", "maxOutages": 9, **self.settings}
        return next(iter(plan(self.objects(), {"Consolidate": args}, **settings).kept), None)

    def lift(self, kept):
        """Take away what the reason names, and check that there was such a thing."""
        name = kept.pod.removeprefix("shop/").removesuffix("-0")
        app = self.apps[name] if kept.pod else None
        assert not app or app.on.split()[0] == "it"
        if kept.cause in ("Cordoned", "Annotated"):
            self.node_rules.remove(kept.cause)
        elif kept.cause == "MinNodes":
            assert kept.detail == f"minNodes is {self.args['minNodes']}"
            self.args["minNodes"] = 0
        elif kept.cause == "KeepApart":
            assert len(app.on.split()) > 1
            self.settings["keepApart"] = False
        elif kept.cause == "Platform":
            assert self.windows
            self.windows = set()
        elif kept.cause == "Target" and (target := self.args["targetThresholds"])["cpu"] < 100:
            assert f"{target['cpu']}% of its cpu requested" in kept.detail
            target["cpu"] = 100
        elif kept.cause == "Target" or (kept.cause == "NoNode" and "Insufficient" in kept.detail):
            assert app.millicores
            app.millicores = 0
        else:
            rules = {"Protected": "bare", "DisruptionBudget": "budget", "NoNode": "apart pinned"}
            assert app.rule in rules[kept.cause].split()
            app.rule = ""


def scene(rng):
    apps = {}
    for name in "abc":
        on = " ".join(["it", *rng.sample(OTHERS, rng.choice([0, 1, 1, 3]))])
        rule = rng.choice(["", "", "", "apart", "rather apart", "pinned", "bare", "budget"])
        apps[name] = App(on, rng.choice([300, 800, 1300]), rule)
    apps["load"] = App("n1 n2 n3", rng.choice([0, 100]), "")
    return Scene(
        apps,
        {rule for rule in ("Cordoned", "Annotated") if rng.random() < 0.15},
        set(rng.sample(OTHERS, rng.choice([0, 0, 1, 3]))),
        {"minNodes": rng.choice([0, 0, 1]), "targetThresholds": {"cpu": rng.choice([40, 60, 85])}},
    )


def test_every_reason_names_a_real_obstacle():
    causes = set()
    for seed in range(SEEDS):
        made, seen = scene(random.Random(seed)), set()
        while kept := made.kept():
            assert kept not in seen, f"seed {seed}: it is given again after its cause was lifted"
            seen.add(kept)
            causes.add(kept.cause)
            made.lift(kept)
    assert causes == {
        *("Annotated", "Cordoned", "DisruptionBudget", "KeepApart", "MinNodes"),
        *("NoNode", "Platform", "Protected", "Target"),
    }


def test_min_nodes_is_named_while_other_nodes_still_wait_their_turn():
    objects = [[node(f"n{n}") for n in range(4)], workload("a", "n0 n1"), workload("b", "n2 n3")]
    kept = plan(objects, {"Consolidate": {"minNodes": 2}}, fence=True).kept
    assert sorted(each.cause for each in kept) == ["MaxNodes", "MinNodes", "MinNodes"]
