"""Let one tool work on one drifted cluster for some cycles, and record what came of it."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from benchmarks.drift.faults import count_faults
from benchmarks.drift.movements import Movements
from benchmarks.drift.scenario import aged, wait_until_quiet
from tests.support.access import UPSTREAM_RULES
from tests.support.api import node_of
from tests.support.commands import script
from tests.support.processes import Child
from tests.support.runs import with_probation
from tests.support.waiting import eventually

POLICY = yaml.safe_load(Path(__file__).with_name("policy.yaml").read_text())
[TARGET_PERCENT] = [
    plugin["args"]["targetThresholds"]
    for plugin in POLICY["profiles"][0]["pluginConfig"]
    if plugin["name"] == "LowNodeUtilization"
]


@dataclass(frozen=True)
class Tool:
    name: str
    command: tuple
    settings: dict = field(default_factory=dict)  # the policy's `restow` key
    upstream_role: bool = False


@dataclass
class Outcome:
    before: Counter
    after: Counter = field(default_factory=Counter)
    evictions: Counter = field(default_factory=Counter)  # by cycle
    returns: list = field(default_factory=list)  # (cycle, workload, node)
    pending: int = 0  # the most that any cycle left
    seconds: float = 0.0

    def __add__(self, other):
        return Outcome(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})

    @property
    def cured(self):
        return self.before.total() - self.after.total()


def run_trial(cluster, manifests, tool, cycles, log_prefix):
    cluster.reset()
    cluster.stage(manifests)
    command = _command(cluster, tool)
    nodes = cluster.api.list("Node")
    pods = wait_until_quiet(cluster)
    if _placement(pods) != _placement(it for it in manifests if it["kind"] == "Pod"):
        raise RuntimeError("the staged cluster differs from the drifted one")
    _wait_for_workload_status(cluster)
    pending_at_start = _count_pending(pods)
    outcome = Outcome(before=count_faults(nodes, pods, TARGET_PERCENT))
    for cycle in range(1, cycles + 1):
        known = _placement(pods)
        with Movements(cluster.api) as movements:
            outcome.seconds += _run_cycle(command, Path(f"{log_prefix}-cycle-{cycle}.log"))
            pods = wait_until_quiet(cluster)
        outcome.evictions[cycle] = movements.left.total()
        outcome.returns += [(cycle, *place) for place in movements.returns().elements()]
        outcome.pending = max(outcome.pending, _count_pending(pods) - pending_at_start)
        # Otherwise a tool could seem to have settled only because it spares what it just moved.
        cluster.etcd.put(aged(pod) for pod in pods if pod["metadata"]["uid"] not in known)
        _wait_for_workload_status(cluster)
    outcome.after = count_faults(nodes, pods, TARGET_PERCENT)
    return outcome


def _command(cluster, tool):
    policy = cluster.directory / "drift-policy.json"
    document = POLICY | ({"restow": tool.settings} if tool.settings else {})
    is_ours = tool.command[0] == script()  # A baseline may not know the setting.
    policy.write_text(json.dumps(with_probation(document) if is_ours else document))
    limited = tool.upstream_role
    kubeconfig = cluster.kubeconfig_allowing(UPSTREAM_RULES) if limited else cluster.kubeconfig
    return [
        *tool.command,
        f"--kubeconfig={kubeconfig}",
        f"--policy-config-file={policy}",
        "--secure-port=0",
        "--v=3",
    ]


def _run_cycle(command, log):
    started = time.monotonic()
    with Child(command, log=log) as child:
        if child.wait(timeout=1800) != 0:
            raise RuntimeError(f"{child.name} failed:\n{child.output()[-4000:]}")
    return time.monotonic() - started


def _wait_for_workload_status(cluster):
    """Minutes pass between real cycles, so budgets are up to date when one starts."""
    cluster.controllers.catch_up()

    def budgets_are_current():
        ready = Counter(pod["metadata"]["labels"]["app"] for pod in cluster.pods() if node_of(pod))
        return all(
            each["status"]["currentHealthy"] == ready[each["metadata"]["name"]]
            for each in cluster.api.list("PodDisruptionBudget")
        )

    eventually(budgets_are_current, "budgets to be up to date", timeout=300, interval=1)


def _placement(pods):
    return {pod["metadata"]["uid"]: node_of(pod) for pod in pods}


def _count_pending(pods):
    return sum(not node_of(pod) for pod in pods)
