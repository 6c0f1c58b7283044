"""Give the same pods, one at a time, to a real kube-scheduler and to the model, and compare.

The scheduler's verdict is read from its log. Pods are staged behind a scheduling gate, so that
their claims can name them, and each is released once the one before it has been decided.
"""

import copy
import json
import re
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest import mock

from msgspec.structs import replace

from restow._cluster.kinds import KINDS
from restow._cluster.state import ClusterState
from restow._cluster.versions import Since
from restow._scheduler_model.config import parse_schedulers
from restow._scheduler_model.volumes.matching import choices
from tests.scheduler_model.storage_builders import SELECTED_NODE
from tests.support.builders import record
from tests.support.waiting import eventually

# Gates of 1.34 that a later version turns on, and what each then changes in the model.
LATER_GATES = {
    "StorageCapacityScoring": ["STORAGE_SCORED"],
    "NominatedNodeNameForExpectation": [],
}
FLAGS = ["-v=2", "--vmodule=schedule_one=10,binder=4"]
_LINE = re.compile(r'\] "([^"]+)"(.*)')
_FIELD = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)')
_NOT_HELPFUL = re.compile(r"preemption: .*?(\d+) Preemption is not helpful")
_RUNTIME_CLASS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "heavy"},
    "handler": "heavy",
    "overhead": {"podFixed": {"cpu": "150m", "memory": "100Mi"}},
}


@dataclass
class Verdict:
    """What the real scheduler said of one pod."""

    scores: dict = field(default_factory=lambda: defaultdict(dict))  # by node and plugin
    node: str | None = None
    failure: str | None = None


@dataclass
class Tally:
    pods: int = 0
    placed: int = 0
    scores: int = 0
    volume_choices: int = 0
    device_choices: int = 0
    unpredictable: Counter = field(default_factory=Counter)  # by whether the scheduler failed
    refusing: Counter = field(default_factory=Counter)  # plugins that refused a node
    deciding: Counter = field(default_factory=Counter)  # plugins that told nodes apart
    disagreements: list = field(default_factory=list)


def compare(cluster, scenario, tally, *, gates=(), tamper=lambda config: config):
    """`cluster` must be empty, with its kubelet paused. `tamper` changes the model's profiles."""
    with ExitStack() as stack:
        for behaviour in (each for gate in gates for each in LATER_GATES[gate]):
            stack.enter_context(mock.patch.object(Since, behaviour, (1, 0)))
        flags = [*FLAGS, *(f"--feature-gates={gate}=true" for gate in gates)]
        _compare(cluster, scenario, tally, flags, tamper)


def _compare(cluster, scenario, tally, flags, tamper):
    cluster.controllers.stop()
    stage(cluster, scenario)
    log_path = cluster.directory / "verdicts.log"
    log_path.write_text("")
    cluster.scheduler.start(scenario.config, flags=flags, log=log_path)
    for nominee in scenario.nominated:
        _nominate(cluster.api, nominee)
    state = read_state(cluster.api)
    schedulers = parse_schedulers(json.dumps(tamper(copy.deepcopy(scenario.config))), "config")
    assert not schedulers.warnings, schedulers.warnings
    with log_path.open() as log:
        for written in scenario.incoming:
            _nominate(cluster.api, written)
            pod = release(cluster.api, written)
            verdict = read_verdict(log, pod.key)
            profile = schedulers.profile(pod.shape.scheduler_name)
            faults = list(disagreements(profile, pod, state, verdict, tally))
            if verdict.node and not faults:
                faults += _follow_volumes(cluster.api, profile.attempt(pod, state), verdict, tally)
            tally.disagreements += (f"{pod.key}: {fault}" for fault in faults)
            if faults:
                return  # the two may no longer see the same cluster
            settle(cluster.api, state, pod, verdict)


def stage(cluster, scenario):
    waiting = copy.deepcopy([*scenario.nominated, *scenario.incoming])
    for pod in waiting:
        pod["spec"]["schedulingGates"] = [{"name": "example.com/turn"}]
        del pod["status"]
    cluster.api.create(_RUNTIME_CLASS)
    cluster.stage(scenario.objects, waiting)
    for each in scenario.objects:
        meta = each["metadata"]
        if each["kind"] == "PersistentVolumeClaim" and "deletionTimestamp" in meta:
            cluster.api.delete(each["kind"], meta["name"], meta["namespace"])


def release(api, pod):
    meta, change = pod["metadata"], {"spec": {"schedulingGates": None}}
    return record(api.patch("Pod", meta["name"], change, meta["namespace"]))


def _nominate(api, pod):
    if name := pod["status"].get("nominatedNodeName"):
        meta = pod["metadata"]
        api.patch_status("Pod", meta["name"], {"nominatedNodeName": name}, meta["namespace"])


def read_state(api):
    state = ClusterState()
    version = api.request("GET", "/version")
    state.version = int(version["major"]), int(version["minor"])
    for kind in (it for it in KINDS.values() if not it.custom and it.since <= state.version):
        for item in api.request("GET", kind.path)["items"]:
            state.put(kind.name, record({**item, "kind": kind.name}))
    return state


def read_verdict(log, key):
    verdict = Verdict()

    def decided():
        start = log.tell()
        while (line := log.readline()).endswith("\n"):
            start = log.tell()
            if f'pod="{key}"' in line and (match := _LINE.search(line)):
                fields = dict(_FIELD.findall(match[2]))
                if _note(verdict, match[1], fields):
                    return True
        log.seek(start)
        return False

    eventually(decided, f"a verdict on {key}", interval=0.005)
    return verdict


def _note(verdict, message, fields):
    """True at the last line of a verdict."""

    def value(name):
        return json.loads(fields[name])

    if message == "Plugin scored node for pod":
        verdict.scores[value("node")][value("plugin")] = value("score")
    elif message in ("Successfully bound pod to node", "AssumePodVolumes"):
        verdict.node = value("node")
    elif message.startswith(("Unable to schedule pod", "Error scheduling pod")):
        verdict.failure = value("err")
    return bool(verdict.node or verdict.failure)


def disagreements(profile, pod, state, verdict, tally):
    tally.pods += 1
    names, fast = state.nodes.names, profile.feasible(pod, state)
    best = [names[at] for at in profile.chances(pod, state, fast)[0]]
    judgement = profile.judge(pod, state)
    feasible = {names[at]: at for at in judgement.feasible.nonzero()[0]}
    tally.refusing.update({refusal.plugin for refusal in judgement.refusals})
    if (fast != judgement.feasible).any():
        yield "the filters differ with and without reasons"
    if verdict.failure:
        yield from _failure_disagreements(judgement, verdict.failure)
        return
    tally.placed += 1
    if verdict.node not in best:
        yield f"it went to {verdict.node}, not to one of {best}"
    if verdict.node == pod.status.nominated_node:
        return
    if set(verdict.scores or [verdict.node]) != set(feasible):
        yield f"it fits {sorted(verdict.scores or [verdict.node])}, not {sorted(feasible)}"
        return
    for name, real in verdict.scores.items():
        ours = {plugin: int(each[feasible[name]]) for plugin, each in judgement.scores.items()}
        tally.scores += len(real)
        if ours != real:
            yield f"the scores on {name} are {real}, not {ours}"
    varied = (plugin for plugin, each in judgement.scores.items() if len(set(each[fast])) > 1)
    tally.deciding.update(varied)


def _failure_disagreements(judgement, failure):
    if not judgement.failure_message or not failure.startswith(judgement.failure_message):
        yield f"it failed with {failure!r}, not {judgement.failure_message!r}"
    elif "preemption: 0/" in failure:
        # This count gives away how many nodes failed beyond the help of preemption.
        counted = _NOT_HELPFUL.search(failure)
        if (hopeless := int((~judgement.resolvable).sum())) != int(counted[1] if counted else 0):
            yield f"{hopeless} nodes were thought unresolvable, but: {failure}"


def _follow_volumes(api, attempt, verdict, tally):
    """Check that the scheduler writes the bindings that the model chose, and take them over."""
    for claim, volume in choices(attempt, attempt.nodes.index[verdict.node]):

        def written(claim=claim, volume=volume):
            if volume:
                found = api.get("PersistentVolume", volume.name)
                return found["spec"].get("claimRef", {}).get("name") == claim.name and found
            found = api.get("PersistentVolumeClaim", claim.name, claim.namespace)
            selected = found["metadata"].get("annotations", {}).get(SELECTED_NODE)
            return selected == verdict.node and found

        tally.volume_choices += 1
        try:
            found = eventually(written, f"the binding of {claim.name}")
        except TimeoutError:
            yield f"{claim.name} did not get {volume.name if volume else 'a new volume'}"
        else:
            attempt.state.put(found["kind"], record(found))


def settle(api, state, pod, verdict):
    if verdict.node:
        state.put("Pod", replace(pod, node=verdict.node))
    else:
        api.delete("Pod", pod.name, pod.namespace, gracePeriodSeconds=0)
        state.delete("Pod", pod.namespace, pod.name)
