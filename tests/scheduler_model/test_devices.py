"""The DynamicResources plugin, by worked examples. tests/live compares it with the real one."""

import sys

import pytest

from restow._cluster.state import Unread
from restow._scheduler_model.devices import inventory, selectors
from restow._scheduler_model.placing import Placer
from restow._scheduler_model.profiles import Schedulers
from restow._scheduler_model.unknowns import why_unknown
from tests.scheduler_model.asking import fits, refusals, scores
from tests.support import devices as d
from tests.support.builders import NAMESPACE, cluster, manifest, node, pod, record

PLACER = Placer(Schedulers.default())
OWN, NUMA = f'device.attributes["{d.DRIVER}"]', f"{d.DRIVER}/numa"
WANTS = pod("p", **d.named("c"))


def state_of(*objects, version=(1, 34)):
    state = cluster(node("n1"), node("n2"), d.device_class(), objects)
    state.version = version
    return state


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f'{OWN}.firmware.isGreaterThan(semver("1.10.0-rc.2"))', True),
        (f'{OWN}.firmware.isLessThan(semver("1.10.0"))', True),
        (f'device.capacity["{d.DRIVER}"].memory == quantity("40960Mi")', True),
        (f"{OWN}.fast == 1", False),
        ('has(device.attributes["other.example.com"].model)', False),
        ('"other.example.com" in device.attributes', False),
        (f"{OWN}.size() == 2", True),
        (f"{OWN}.model == 1", 'Key not found in map : "model"'),
        (f"{OWN}.firmware", "its result is not a boolean"),
        ("isURL(device.driver)", "undeclared reference to 'isURL' (in container '')"),
    ],
)
def test_a_selector_matches_or_says_why_it_cannot(expression, expected):
    written = d.device("a", "40Gi", fast=True, firmware={"version": "1.10.0-rc.10+b1"})
    (device,) = record(d.offer("n1", [written])).devices
    assert selectors.DeviceSelector(expression)(d.DRIVER, device) == expected


@pytest.mark.parametrize(
    "expression",
    [
        f'device.capacity["{d.DRIVER}"].memory >= quantity("8Gi")',
        f"{OWN}.new > {OWN}.old",
        f'string({OWN}.new).startsWith("1")',
    ],
)
def test_a_quantity_or_a_version_is_not_compared_as_text(expression):
    written = d.device("a", "40Gi", new={"version": "1.10.0"}, old={"version": "1.9.0"})
    (device,) = record(d.offer("n1", [written])).devices
    assert "overload" in selectors.DeviceSelector(expression)(d.DRIVER, device)


def test_without_the_library_the_doubt_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    monkeypatch.setattr(selectors, "_environment", selectors._environment.__wrapped__)
    monkeypatch.setattr(inventory, "selector_for", selectors.DeviceSelector)
    state = state_of(d.offer("n1", 1), d.claim("c", 1))
    assert "restow[devices]" in why_unknown(record(WANTS), state)


TAINTED = d.device("a", spec={"taints": [{"key": "worn", "effect": "NoSchedule"}]})
RULE = {"deviceSelector": {"pool": "n1"}, "taint": {"key": "worn", "effect": "NoExecute"}}
BY_VERSION = {
    "a taint counts from 1.36": ([d.offer("n1", [TAINTED])], (1, 36), "n1", ""),
    "a taint rule counts from 1.37": (
        [d.offer("n1", 1), manifest("DeviceTaintRule", "worn", spec=RULE)],
        *((1, 37), "n1", ""),
    ),
    "an incomplete pool is skipped from 1.35": ([d.offer("n1", 1, slices=2)], (1, 35), "n1", ""),
}


@pytest.mark.parametrize(
    ("objects", "since", "before", "after"), BY_VERSION.values(), ids=list(BY_VERSION)
)
def test_each_version_has_its_gates(objects, since, before, after):
    for version, expected in (((1, since[1] - 1), before), (since, after)):
        assert fits(state_of(objects, d.claim("c", 1), version=version), WANTS) == expected


def test_from_1_35_an_earlier_option_scores_higher_and_the_plan_does_not_rely_on_it():
    objects = d.offer("n1", 1), d.offer("n2", 2), d.claim("c", [d.option(2), d.option(1)])
    assert scores("DynamicResources", state_of(objects), WANTS) is None
    later = state_of(objects, version=(1, 35))
    assert scores("DynamicResources", later, WANTS) == [87, 100]
    assert "score for firstAvailable" in why_unknown(record(WANTS), later)


def one_device(**spec):
    return d.offer("n1", [d.device("a", spec=spec)]), d.claim("c", 1)


DOUBTS = {
    "steps": (d.offer("n1", 24), d.claim("c", 12, [d.option(13), d.option(14)])),
    "has taints": (d.offer("n1", [TAINTED]), d.claim("c", 1)),
    "is partitionable": one_device(consumesCounters=[{"counterSet": "a", "counters": {"b": {}}}]),
    "multiple allocations": one_device(allowMultipleAllocations=True),
    "binding conditions": one_device(bindingConditions=["Attached"]),
    "Key not found": (d.offer("n1", 1), d.claim("c", d.option(1, f"{OWN}.numa == 0"))),
    "being updated": (d.offer("n1", 1, slices=2), d.claim("c", d.option("All"))),
    "lists a device twice": (d.offer("n1", [d.device("a")] * 2), d.claim("c", 1)),
    "only the constraint": (
        d.offer("n1", 1),
        d.claim("c", 1, constraints=[{"distinctAttribute": NUMA}]),
    ),
    "can't be understood": (d.claim("c", 1), d.offer("n1", [d.device("a", "much")])),
}


@pytest.mark.parametrize(("words", "objects"), DOUBTS.items(), ids=list(DOUBTS))
def test_what_cannot_be_told_is_a_doubt_and_refuses_no_node(words, objects):
    state = state_of(objects)
    assert words in why_unknown(record(WANTS), state)
    assert "n1" in fits(state, WANTS)


@pytest.mark.parametrize("kind", ["DeviceClass", "ResourceSlice", "ResourceClaim"])
def test_a_kind_that_was_not_read_is_not_taken_for_empty(kind):
    state = state_of(d.claim("c", 1))
    state.unread[kind] = Unread.FORBIDDEN
    assert why_unknown(record(WANTS), state) == f"it claims a device, and no {kind} was read"
    assert fits(state, WANTS) == "n1 n2"


def test_a_pod_keeps_its_device_until_it_has_gone_or_finished():
    holder = pod("old", "n1", **d.from_template("t"))
    objects = d.with_claims(d.offer("n1", 1), d.template("t", 1), holder)
    state = state_of(objects, d.claim("c", 1))
    old = state.pod(NAMESPACE, "old")
    state.set_terminating(old)
    assert refusals(state, WANTS) == dict.fromkeys(("n1", "n2"), "cannot allocate all claims")
    with state.trial():
        state.delete("Pod", NAMESPACE, "old")
        assert fits(state, WANTS) == "n1"
        PLACER.bind(record(pod("new", **d.from_template("t"))), "n1", state)
        assert fits(state, WANTS) == ""
    assert fits(state, WANTS) == ""
    state.put("Pod", record(holder | {"status": {"phase": "Succeeded"}}))
    assert fits(state, WANTS) == "n1"


def test_a_pod_whose_own_claim_is_not_seen_yet_is_judged_by_its_template():
    waiting = pod("p", **d.from_template("t"))
    *objects, _claim = d.with_claims(d.offer("n1", 1), d.template("t", 1), waiting)
    assert fits(state_of(objects), waiting) == "n1"


def test_a_claim_holds_its_device_even_if_its_pod_was_never_seen():
    held = d.allocated(d.claim("other", 1), "n1", ["gpu-0"], pod("elsewhere"))
    assert fits(state_of(d.offer("n1", 1), held, d.claim("c", 1)), WANTS) == ""


def test_the_first_user_of_a_named_claim_decides_where_the_next_one_goes():
    state = state_of(d.offer("n1", 1), d.offer("n2", 1), d.claim("c", 1))
    with state.trial():
        PLACER.bind(record(pod("first", **d.named("c"))), "n2", state)
        assert refusals(state, WANTS) == {"n1": "resourceclaim not available on the node"}
    assert fits(state, WANTS) == "n1 n2"


def test_a_device_stays_taken_for_a_sharer_whose_reservation_is_not_written_yet():
    first, slow = pod("first", "n1", **d.named("shared")), pod("slow", **d.named("shared"))
    shared = d.claim("shared", 1)
    state = state_of(d.offer("n1", 1), shared, d.claim("c", 1))
    state.devices.allocating = True
    PLACER.bind(record(slow), "n1", state)
    for seen in (d.allocated(shared, "n1", ["gpu-0"], first), shared):
        state.put("ResourceClaim", record(seen))
        assert fits(state, WANTS) == ""
    for seen in (d.allocated(shared, "n1", ["gpu-0"], slow), shared):
        state.put("ResourceClaim", record(seen))
    assert fits(state, WANTS) == "n1"


def test_preemption_frees_cpu_but_no_device():
    low = pod("low", "n1", cpu="4", priority=0, **d.from_template("t"))
    urgent = record(pod("p", cpu="1", priority=9, **d.named("c")))
    for devices, preempts in ((1, False), (2, True)):
        objects = d.with_claims(d.offer("n1", devices), d.template("t", 1), low)
        assert PLACER.try_place(urgent, state_of(objects, d.claim("c", 1))).preempts() is preempts
