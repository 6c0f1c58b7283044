"""Small random clusters, each with a random policy. A seed always gives the same pair.

The seed picks a leading strategy in turn, and the cluster is shaped to give that one work. Every
other round of seeds mixes it with more strategies.
"""

import random
from collections import Counter

from restow._cluster.placement import HOSTNAME, ZONE
from restow._cluster.shape import DEFAULT_SCHEDULER
from restow._cluster.wire import PREFERRED, REQUIRED
from restow._planning.load_sources import load_sources
from restow._scheduler_model.profiles import Profile, Schedulers
from restow._usage.estimate import estimate
from restow._usage.fetch import fetch
from tests.rebalancer.controlled import ControlledCluster
from tests.support import builders as make
from tests.support.builders import DAY, NOW
from tests.support.plans import policy
from tests.support.workloads import deployment, job
from tests.support.zonal import zonal_stateful_set

BAND = {"thresholds": {"cpu": 35}, "targetThresholds": {"cpu": 60}}
ANTI_AFFINITY = "RemovePodsViolatingInterPodAntiAffinity"
NODE_AFFINITY = "RemovePodsViolatingNodeAffinity"
RESTARTS = "RemovePodsHavingTooManyRestarts"
SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
TAINTS = "RemovePodsViolatingNodeTaints"
ARGUMENTS = {
    "Consolidate": {"maxNodes": 2},
    "HighNodeUtilization": {"thresholds": {"cpu": 30}},
    "LoadAware": BAND | {"metrics": {"type": "prometheus_adaptor"}},
    "LowNodeUtilization": BAND,
    "MakeRoom": {},
    "PodLifeTime": {"maxPodLifeTimeSeconds": 2 * DAY},
    "RemoveDuplicates": {},
    "RemoveFailedPods": {},
    RESTARTS: {"podRestartThreshold": 5},
    ANTI_AFFINITY: {},
    NODE_AFFINITY: {"nodeAffinityType": [REQUIRED, PREFERRED]},
    TAINTS: {"includePreferNoSchedule": True},
    SPREAD: {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
}
PACKING = {"Consolidate", "HighNodeUtilization"}
RELIEVING = {"LoadAware", "LowNodeUtilization"}
FENCING = {*PACKING, *RELIEVING, "MakeRoom"}
MOST_PODS = 22


class RandomCluster:
    def __init__(self, seed):
        self.seed, self._rng = seed, random.Random(seed)
        rng = self._rng
        round_number, turn = divmod(seed, len(ARGUMENTS))
        self._leader = list(ARGUMENTS)[turn]
        self.strategies = self._choose_strategies(mixed=round_number % 2 == 1)
        self.options = self._choose_options()
        self.packs = bool(PACKING & set(self.strategies)) and not self.options["fence"]
        tight_chance = {"MakeRoom": 1} | dict.fromkeys(PACKING, 0.2)
        self.tight = rng.random() < tight_chance.get(self._leader, 0.6)
        self.objects, self.cpu_use_millis = [], {}
        self._room, self._zones, self._requested, self._pod_count = {}, {}, Counter(), 0
        self._add_nodes()
        self._add_workloads()
        if "MakeRoom" in self.strategies or rng.random() < (
            0.1 if self._leader in PACKING else 0.3
        ):
            self._add_pending_pods()

    def __str__(self):
        kind = f"{'tight' if self.tight else 'roomy'}{', packing scheduler' * self.packs}"
        return f"seed {self.seed} ({kind}): {', '.join(self.strategies)} with {self.options}"

    def policy(self):
        return policy(self.strategies, cycleTimeout="2h", **self.options)

    def schedulers(self):
        if self.packs:
            return Schedulers({DEFAULT_SCHEDULER: Profile.packing(DEFAULT_SCHEDULER)})
        return Schedulers.default()

    def live(self):
        return ControlledCluster(self.objects, self.schedulers(), self.cpu_use_millis)

    def state(self):
        """A fresh state, with the readings of real load that a run would begin with."""
        live, rules = self.live(), self.policy()
        state = live.state
        for source in load_sources(rules, live.schedulers):
            reading = fetch(live, source, rules).about(state.nodes)
            assert not reading.failure
            state.loads.attached[source] = estimate(state, reading, NOW)
        return state

    def _choose_strategies(self, mixed):
        rng, names = self._rng, [self._leader]
        for name in rng.sample(list(ARGUMENTS), rng.randint(2, 4)) if mixed else ():
            together = {*names, name}
            if name not in names and not (together & PACKING and together & RELIEVING):
                names.append(name)
        strategies = {name: ARGUMENTS[name] for name in names}
        if "LowNodeUtilization" in names and rng.random() < 0.5:
            measured = {"metricsUtilization": {"source": "KubernetesMetrics"}}
            strategies["LowNodeUtilization"] = BAND | measured
        return strategies

    def _choose_options(self):
        rng = self._rng
        top = {
            f"maxNoOfPodsToEvict{scope}": rng.randint(2, 6)
            for scope in ("Total", "PerNode", "PerNamespace")
            if rng.random() < 0.15
        }
        if "metricsUtilization" in self.strategies.get("LowNodeUtilization", ()):
            top["metricsProviders"] = [{"source": "KubernetesMetrics"}]
        options = {
            "fence": rng.random() < (0.8 if self._leader in FENCING else 0.5),
            "startFirst": rng.choice(["Never", "Never", "WhenNeeded", "Always"]),
            "maxUnavailable": rng.choice([1, 2, 5]),
            "balanceRunningJobs": rng.random() < 0.5,
            "top": top,
        }
        options["maxOutages"] = rng.choice([0, 1, 3, 3, 10, 10]) if rng.random() < 0.75 else None
        return options

    def _rate(self, strategy):
        """How often to build in the fault that this strategy looks for."""
        return 0.5 if strategy in self.strategies else 0.1

    def _add_nodes(self):
        rng = self._rng
        zones = rng.choice(["ab", "abc"])
        for number in range(rng.randint(3, 6)):
            name = f"n{number}"
            self._room[name] = rng.choice([2000, 2000, 3000, 4000])
            self._zones[name] = zones[number % len(zones)]
            tainted = rng.random() < self._rate(TAINTS) / 2 or (self._leader, number) == (TAINTS, 0)
            effect = rng.choice(["NoSchedule", "NoSchedule", "PreferNoSchedule"])
            self.objects.append(
                make.node(
                    name,
                    cpu=f"{self._room[name]}m",
                    memory="8Gi",
                    zone=self._zones[name],
                    labels={"disk": rng.choice(["ssd", "hdd"])},
                    taints=[f"old:{effect}"] * tainted,
                )
            )

    def _add_workloads(self):
        rng = self._rng
        # Nodes are filled unevenly, each up to its own share. The last has just joined.
        shares = [0.7, 0.85, 1, 1] if self.tight else [0.3, 0.5, 0.9]
        limits = {name: room * rng.choice(shares) for name, room in self._room.items()}
        first, *_, last = self._room
        if self._leader in PACKING and not self.tight:
            limits = {name: room * rng.choice([0.25, 0.5]) for name, room in self._room.items()}
            limits[first], limits[last] = self._room[first] * 0.6, self._room[last] * 0.25
        elif self._leader != "MakeRoom":
            limits[first] = self._room[first]
            limits[last] = self._room[last] * rng.choice([0.15, 0.3])
        for number in range(14):
            kind = rng.choices(["Deployment", "StatefulSet", "Job"], [6, 3, 1])[0]
            millis = rng.choice([300, 500, 700, 1000] if self.tight else [100, 250, 500])
            places = []
            for _ in range(1 if kind == "Job" else rng.choice([1, 1, 2, 3, 4, 5])):
                fitting = [it for it in limits if self._requested[it] + millis <= limits[it]]
                if fitting and self._pod_count < MOST_PODS:
                    crowds = places and places[-1] in fitting and rng.random() < 0.4
                    places.append(places[-1] if crowds else rng.choice(fitting))
                    self._requested[places[-1]] += millis
                    self._pod_count += 1
            if places:
                self._add_workload(kind, f"{kind[:3].lower()}{number}", places, millis)

    def _add_workload(self, kind, app, places, millis):
        rng = self._rng
        self.cpu_use_millis[app] = int(millis * rng.choice([0.5, 1, 1.5]))
        fields = {"cpu": f"{millis}m", "memory": rng.choice(["256Mi", "512Mi"])}
        fields |= self._placement_rules(app, places[0])
        each = {ordinal: self._history() for ordinal in range(len(places))}
        if kind == "Job":
            self.objects.append(job(app, places[0], each=each, **fields))
            return
        if kind == "Deployment":
            self.objects.append(deployment(app, places, each=each, **fields))
        else:
            zones = [self._zones[node] for node in places]
            self.objects.append(zonal_stateful_set(app, places, zones, **each[0], **fields))
        if kind == "Deployment" and rng.random() < self._rate("RemoveFailedPods"):
            failed = deployment(app, [places[0]], phase="Failed", **fields)[0]
            name = f"{app}-failed"
            failed["metadata"] |= {"name": name, "uid": make.uid("Pod", name)}
            self.objects.append(failed)
        if rng.random() < 0.3:
            self.objects.append(self._budget(app, len(places)))

    def _placement_rules(self, app, home):
        rng, rules, affinity = self._rng, {}, {}
        if rng.random() < self._rate(ANTI_AFFINITY):
            affinity |= make.apart_from(app, weight=rng.choice([None, None, None, 50]))
        if rng.random() < self._rate(NODE_AFFINITY):
            affinity |= rng.choice([make.requires_node, make.prefers_node])("disk", "ssd")
        elif rng.random() < 0.15:
            affinity |= make.prefers_node(HOSTNAME, home)  # only a fence keeps it from coming back
        if rng.random() < self._rate(SPREAD) + 0.1:
            constraint = make.spread(app, key=rng.choice([ZONE, HOSTNAME]), hard=rng.random() < 0.8)
            rules["topologySpreadConstraints"] = [constraint]
        if rng.random() < 0.1:
            rules["priority"] = 100
        return rules | ({"affinity": affinity} if affinity else {})

    def _history(self):
        """No age is near a threshold, so the minutes that a run takes change no complaint."""
        rng = self._rng
        return {
            "age": 3 * DAY if rng.random() < self._rate("PodLifeTime") else DAY,
            "restarts": 9 if rng.random() < self._rate(RESTARTS) else 0,
        }

    def _budget(self, app, replicas):
        allowed = min(replicas, self._rng.choice([0, 1, 1, 2]))
        budget = make.budget(app, allowed=allowed, healthy=replicas, desired=replicas - allowed)
        if self._rng.random() < 0.5:
            budget["spec"] = {"selector": make.selecting(app), "minAvailable": replicas - allowed}
        return budget

    def _add_pending_pods(self):
        """Most are a little too large for any node as it is. Some fit, and are yet to be placed."""
        rng = self._rng
        most_free = max(room - self._requested[name] for name, room in self._room.items())
        for number in range(rng.randint(1, 2)):
            app = f"waiting{number}"
            # A run would find a pod that fits already placed, and so would read another load.
            fits = rng.random() < 0.2 and not load_sources(self.policy(), self.schedulers())
            millis = 200 if fits else most_free + rng.choice([100, 300])
            self.cpu_use_millis[app] = millis
            unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            status = {"conditions": [unschedulable], "containerStatuses": [], "startTime": None}
            self.objects.append(deployment(app, [None], cpu=f"{millis}m", age=900, status=status))
