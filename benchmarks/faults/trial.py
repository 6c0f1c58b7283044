"""One tool's runs on one broken cluster, and what came of them."""

import itertools
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.drift.trial import POLICY
from benchmarks.rivals import PEER_FLAGS
from tests.support.access import UPSTREAM_RULES, rule
from tests.support.availability import Availability
from tests.support.commands import run
from tests.support.processes import Child
from tests.support.programs import program
from tests.support.waiting import eventually

# The defaults of Restow and its chart; times are in seconds.
MAX_OUTAGES = 3
TIMEOUTS = {"settleTimeout": 60, "startTimeout": 600, "cycleTimeout": 600, "probation": 120}
SCHEDULE_SECONDS = 120
MAY_CORDON = rule("", "nodes", ["patch"])
START_SECONDS, STOP_SECONDS = 20, 10


@dataclass(frozen=True)
class Tool:
    name: str
    program: Path
    is_restow: bool = True
    upstream_role: bool = False


@dataclass
class Outcome:
    workloads: int
    stopped: list  # the workload of each serving pod that was told to end
    stopped_by_run: list
    most_down: int
    left_down: int
    most_allowed: int = MAX_OUTAGES
    all_held: bool = True
    notes: list = field(default_factory=list)

    @property
    def met(self):
        return self.all_held and self.most_down <= self.most_allowed

    def require(self, holds, note):
        """Add to the goal that every fault has: at most so many workloads down at once."""
        self.all_held &= holds
        self.notes.append(note)
        return self


class Trial:
    def __init__(self, cluster, tool, speed, runs, log_prefix):
        self.cluster, self.tool, self.runs = cluster, tool, runs
        self._speed, self._log_prefix = speed, log_prefix
        self._policy_file = cluster.directory / "faults-policy.json"
        limited = tool.upstream_role
        self.kubeconfig = (
            cluster.kubeconfig_allowing(UPSTREAM_RULES) if limited else cluster.kubeconfig
        )
        scaled = {name: f"{self.seconds(each):g}s" for name, each in TIMEOUTS.items()}
        self._settings = scaled if speed != 1 else {}
        self.write_policy(POLICY)
        if tool.is_restow:
            self._drop_unknown_settings()
        cluster.kubelet.behave(after=self.seconds(START_SECONDS))
        cluster.kubelet.termination_seconds = self.seconds(STOP_SECONDS)

    @property
    def token(self):
        return json.loads(self.kubeconfig.read_text())["users"][0]["user"]["token"]

    def seconds(self, at_full_length):
        return at_full_length / self._speed

    def write_policy(self, policy):
        """At once, as a kubelet updates a mounted ConfigMap."""
        draft = self._policy_file.with_suffix(".draft")
        draft.write_text(json.dumps(policy | {"restow": self._settings}))
        draft.replace(self._policy_file)

    def _drop_unknown_settings(self):
        """An earlier version refuses a timeout that it does not have."""
        for problem in self._ask("validate", self._policy_file)["problems"]:
            self._settings.pop(problem["key"].removeprefix("restow."), None)
        self.write_policy(POLICY)

    def stage(self, *manifests):
        """Returns once each controller's status is up to date, as on a cluster at rest."""
        self.cluster.stage(*manifests)

        def counted():
            owners = self.cluster.api.list("Deployment") + self.cluster.api.list("StatefulSet")
            return all(
                it["status"].get("availableReplicas") == it["spec"]["replicas"] for it in owners
            )

        eventually(counted, "the controllers to count their pods", timeout=300, interval=0.5)

    def planned_moves(self):
        return len(self._ask("plan", *self._flags())["evictions"])

    def _ask(self, command, *words):
        answer = run([self.tool.program, command, *words, "-ojson"])
        if not answer.stdout:
            raise RuntimeError(f"{command} failed:\n{answer.stderr}")
        return json.loads(answer.stdout)

    def play(self, *, linger=START_SECONDS, meanwhile=None, drain=()):
        """Make the runs, or as many drains of these nodes, and watch for `linger` seconds more.

        `meanwhile` is called during the first run, with its process and the Availability.
        """
        totals, statuses, due = [0], set(), 0
        words = ["run"] if self.tool.is_restow else PEER_FLAGS
        command = [self.tool.program, *words, *self._flags(), "--secure-port=0", "--v=3"]
        if drain:
            command = self._drain_command(drain)
        with Availability(self.cluster) as seen:
            for number in range(1, self.runs + 1):
                time.sleep(max(0, due - time.monotonic()))
                due = time.monotonic() + self.seconds(SCHEDULE_SECONDS)
                with Child(command, log=f"{self._log_prefix}-{number}.log") as child:
                    if meanwhile and number == 1:
                        meanwhile(child, seen)
                    statuses.add(child.wait(timeout=3600))
                seen.catch_up()
                totals.append(len(seen.stopped))
            time.sleep(self.seconds(linger))
        outcome = Outcome(
            workloads=len(seen.lowest),
            stopped=[pod["metadata"]["labels"]["app"] for pod in seen.stopped],
            stopped_by_run=[after - before for before, after in itertools.pairwise(totals)],
            most_down=seen.most_down,
            left_down=len(seen.down),
        )
        # A tool that can't run takes nothing down, and must not pass for that. Nor may a drain
        # call itself a success.
        for status in statuses - {3 if drain else 0}:
            outcome.require(False, f"exit {status}")
        return outcome

    def _drain_command(self, nodes):
        if not self.tool.is_restow:
            flags = [f"--kubeconfig={self.kubeconfig}", "--ignore-daemonsets"]
            return [program("kubectl"), "drain", *nodes, *flags]
        kubeconfig = self.kubeconfig
        if self.tool.upstream_role:
            kubeconfig = self.cluster.kubeconfig_allowing([*UPSTREAM_RULES, MAY_CORDON])
        probation = self._settings.get("probation")
        flags = [f"--probation={probation}"] if probation else []
        return [self.tool.program, "drain", *nodes, f"--kubeconfig={kubeconfig}", *flags]

    def _flags(self):
        return [f"--kubeconfig={self.kubeconfig}", f"--policy-config-file={self._policy_file}"]
