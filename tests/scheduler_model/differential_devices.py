"""Give pods with device claims to a real kube-scheduler and to the model, and compare.

The model follows the real allocation of each pod, since before 1.36 the scheduler tries pools in a
random order. Where a node has one slice of each driver, the two must choose the same devices too.
"""

from collections import Counter
from contextlib import ExitStack
from unittest import mock

from restow._cluster.devices.claims import CLAIM
from restow._cluster.versions import Since
from restow._scheduler_model.devices.reservation import assume_devices
from restow._scheduler_model.profiles import Profile
from restow._scheduler_model.unknowns import why_unknown
from tests.scheduler_model import differential
from tests.scheduler_model.random_devices import FABRIC
from tests.support.builders import NAMESPACE, manifest, record

# Gates of 1.34 that 1.36 turns on, and what each then changes in the model.
DEVICE_GATES = {
    "DRAPartitionableDevices": "PARTITIONABLE_DEVICES",
    "DRADeviceTaints": "DEVICE_TAINTS",
    "DRAConsumableCapacity": "CONSUMABLE_CAPACITY",
    "DRAExtendedResource": "DEVICES_BACK_RESOURCES",
    "DRADeviceBindingConditions": "DEVICE_BINDING",
}
GATE_FLAG = "--feature-gates=" + ",".join(f"{gate}=true" for gate in DEVICE_GATES)
# With device taints on, the scheduler of 1.34 waits until it can list their rules.
SERVER_FLAGS = [GATE_FLAG, "--runtime-config=resource.k8s.io/v1alpha3=true"]
_ADMINS = {"labels": {"resource.kubernetes.io/admin-access": "true"}}


def compare(cluster, scenario, tally, *, later=False):
    """`cluster` must be empty, with its kubelet paused. For `later` it needs `SERVER_FLAGS`."""
    cluster.controllers.stop()
    cluster.stage(manifest("Namespace", NAMESPACE, meta=_ADMINS))
    differential.stage(cluster, scenario)
    log_path = cluster.directory / "verdicts.log"
    log_path.write_text("")
    flags = [*differential.FLAGS, *[GATE_FLAG] * later]
    cluster.scheduler.start(scenario.config, flags=flags, log=log_path)
    state, profile, api = differential.read_state(cluster.api), Profile.default(), cluster.api
    with ExitStack() as stack, log_path.open() as log:
        for behaviour in DEVICE_GATES.values() if later else ():
            stack.enter_context(mock.patch.object(Since, behaviour, (1, 0)))
        for written in scenario.incoming:
            pod = differential.release(api, written)
            verdict = differential.read_verdict(log, pod.key)
            if doubt := why_unknown(pod, state):
                tally.pods += 1
                tally.unpredictable[_is_error(verdict)] += 1
                foreseen = "a selector fails" in doubt or "counters" in doubt
                faults = [] if foreseen else [f"the model says that {doubt}"]
            else:
                faults = list(differential.disagreements(profile, pod, state, verdict, tally))
            if verdict.node and not faults:
                faults += _follow_claims(api, pod, verdict.node, state, tally, judged=not doubt)
            tally.disagreements += (f"{pod.key}: {fault}" for fault in faults)
            if faults:
                return  # the two may no longer see the same cluster
            differential.settle(api, state, pod, verdict)


def _is_error(verdict):
    return "CEL runtime error" in (verdict.failure or "")


def _follow_claims(api, pod, node, state, tally, *, judged):
    with state.trial():
        chosen = assume_devices(pod, node, state)
    if judged and chosen is None:
        yield f"the model can't reserve its devices on {node}"
        return
    names = [each.claim for each in pod.shape.device_claims]
    status = api.get("Pod", pod.name, NAMESPACE)["status"]
    if extended := status.get("extendedResourceClaimStatus"):
        names.append(extended["resourceClaimName"])
    real = {name: record(api.get(CLAIM, name, NAMESPACE)) for name in names}
    for claim in real.values():
        state.put(CLAIM, claim)
    if judged and _has_one_order(state, node, real.values()):
        for ours in (each for each in chosen if each.name in real):
            tally.device_choices += 1
            if ours.allocation != (theirs := real[ours.name].allocation):
                yield f"{ours.name} got {theirs}, not {ours.allocation}"


def _has_one_order(state, node, claims):
    options = [each for claim in claims for options in claim.spec.requests for each in options]
    slices = Counter(it.driver for it in state.all("ResourceSlice", object) if it.pool == node)
    fabric = any(each.kind.device_class == FABRIC for each in options)
    return not fabric and max(slices.values(), default=1) == 1
