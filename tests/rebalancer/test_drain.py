"""A drain, from its rehearsal to what it leaves."""

import dataclasses
import json

import pytest

from restow._app.trouble import failing_replacements
from restow._drain.live import Drainer
from restow._drain.rehearsal import rehearse
from restow._drain.strategy import DrainRequest
from restow._policy.settings import Settings
from restow._reports.drain_progress import DrainPrinter
from restow._scheduler_model.profiles import Schedulers
from restow._stored.config_map import journal_of, stored_of
from restow._stored.fence import Purpose
from restow._stored.release import released_pods
from tests.planning.scenes import load, nodes
from tests.planning.test_fences import agent, fenced
from tests.rebalancer.imagined import ImaginedCluster, KilledError
from tests.support.builders import NOW, budget, manifest, node, pod, workload
from tests.support.workloads import deployment

SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def job_pod(**more):
    return workload("job", "n1", kind="Workflow", restartPolicy="Never", **more)


def drain(world, *names, **asked):
    request = DrainRequest(nodes=names or ("n1",), **{"start_first": "Never", **asked})
    printer = DrainPrinter("table")
    outcome = Drainer(world.process(), request, Schedulers.default(), printer).drain()
    printer.ended(outcome)
    return outcome


def left(outcome):
    return {each.pod.partition("/")[2]: each.cause for each in outcome.left}


def test_it_cordons_all_first_and_moves_each_pod_once(capsys):
    critical = {"namespace": "kube-system", "priority": 2_000_000_000}
    host = [{"name": "logs", "hostPath": {"path": "/var/log"}}]
    shy = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    world = ImaginedCluster(
        nodes(3),
        workload("web", "n1 n1 n2 n3", volumes=host, annotations=shy),
        workload("dns", "n1 n3", **critical),
        agent("n1"),
        pod("done", "n1", phase="Succeeded"),
    )
    outcome = drain(world, "n1,n2")
    assert (outcome.ended, len(world.evicted), world.went_down) == ("emptied", 4, set())
    assert {it.name for it in world.state.pods() if it.node != "n3"} == {"agent-n1", "done"}
    assert [name for name, _ in world.patches] == ["n1", "n2"]
    shown = capsys.readouterr().out
    assert "2 of 2 nodes can be emptied, with 4 moves" in shown
    assert "kube-system/dns-0 is replaced on n3" in shown


UNDISTURBED = workload("p", "n1 n2", annotations={"karpenter.sh/do-not-disrupt": "true"})
PAUSED = manifest("Namespace", "till", meta={"annotations": {"restow/paused": "true"}})
STUCK = {
    "no owner": (pod("p-0", "n1"), "Protected", "--force", {"force": True}),
    "an owner that is no controller": (
        pod("p-0", "n1", owners=[{"apiVersion": "v1", "kind": "ConfigMap", "name": "notes"}]),
        "Protected",
        "--force",
        {"force": True},
    ),
    "do-not-disrupt": (UNDISTURBED, "Protected", "--disrupt", {"disrupt": True}),
    "a pause": (
        [PAUSED, workload("p", "n1 n2", namespace="till")],
        "Paused",
        "--disrupt",
        {"disrupt": True},
    ),
    "an emptyDir": (
        workload("p", "n1 n2", volumes=SCRATCH),
        "Protected",
        "--delete-emptydir-data",
        {"delete_emptydir_data": True},
    ),
    "no room": (
        [workload("p", "n1 n2", cpu="3")],
        "NoRoom",
        "--allow-pending",
        {"allow_pending": True},
    ),
    "a device claim": (
        workload("p", "n1 n2", resourceClaims=[{"name": "gpu"}]),
        "Unpredictable",
        "--force",
        {"force": True},
    ),
    "an outage": (workload("p", "n1"), "Outage", "--max-outages", {"max_outages": 1}),
}


@pytest.mark.parametrize(("objects", "cause", "flag", "asked"), STUCK.values(), ids=list(STUCK))
def test_a_pod_that_is_left_names_the_flag_that_moves_it(objects, cause, flag, asked):
    world = ImaginedCluster(nodes(2), objects, workload("web", "n1 n2"))
    outcome = drain(world, max_outages=0 if cause == "Outage" else None)
    assert (outcome.ended, left(outcome)) == ("stuck", {"p-0": cause})
    assert flag in outcome.left[0].detail
    assert outcome.seconds < 60
    assert drain(world, **asked).ended == "emptied"


def test_a_large_pod_goes_before_small_ones_take_its_gap():
    small, large = workload("a", "n1", cpu="1"), workload("z", "n1", cpu="3")
    world = ImaginedCluster(nodes(3), load("n2", "1"), load("n3", "3"), small, large)
    assert drain(world).ended == "emptied"


def test_a_pod_that_tolerates_the_cordon_is_not_evicted_to_come_back():
    loose = workload("p", "n1", tolerations=[{"operator": "Exists"}])
    (stays,) = drain(ImaginedCluster(nodes(2), load("n2", "3"), loose), force=True).left
    assert stays.cause == "WouldReturn"
    assert stays.detail.endswith("it tolerates a cordon")


def test_force_strands_no_pod_that_would_be_replaced():
    claims = [{"name": "gpu"}]
    large = workload("p", "n1", cpu="3", resourceClaims=claims)
    world = ImaginedCluster(nodes(2), load("n2", "3"), large)
    assert left(drain(world, force=True)) == {"p-0": "NoRoom"}


def test_force_gets_round_no_budget():
    world = ImaginedCluster(nodes(2), workload("p", "n1 n2"), budget("p", allowed=0, healthy=2))
    assert left(drain(world, force=True, timeout=60)) == {"p-0": "DisruptionBudget"}


def test_a_pod_that_runs_once_is_waited_for():
    world = ImaginedCluster(nodes(2), job_pod(volumes=SCRATCH))
    world.later(300, world.put, job_pod(phase="Succeeded"))
    outcome = drain(world)
    assert (outcome.ended, world.evicted) == ("emptied", [])
    assert 300 <= outcome.seconds < 305


def test_but_only_until_the_timeout_and_then_only_force_evicts_it():
    world = ImaginedCluster(nodes(2), job_pod())
    outcome = drain(world, timeout=120)
    assert (outcome.ended, left(outcome), world.evicted) == ("timed out", {"job-0": "Running"}, [])
    began = world.time
    assert drain(world, timeout=120, force=True).ended == "emptied"
    assert world.evicted[0][0] >= began + 120


def test_it_waits_for_a_sibling_to_recover():
    sibling = {1: {"ready": False}}
    world = ImaginedCluster(nodes(2), workload("web", "n1 n2", each=sibling))
    world.later(100, world.put, workload("web", "n1 n2"))
    assert drain(world).ended == "emptied"
    assert world.evicted[0][0] >= NOW + 100


def test_allow_pending_lets_no_workload_wait_with_its_only_pod():
    world = ImaginedCluster(nodes(2), load("n2", "4"), workload("only", "n1"))
    assert left(drain(world, allow_pending=True)) == {"only-0": "NoRoom"}


def test_allow_pending_lets_one_node_s_pods_wait_at_a_time():
    apps = [workload(f"on-{name}", [name, "n3"], cpu="2") for name in ("n1", "n2")]
    world = ImaginedCluster(
        nodes(3), apps, workload("more", "n1 n2", cpu="1500m", kind="DaemonSet")
    )
    world.later(300, world.put, node("n4"))
    assert drain(world, "n1,n2", allow_pending=True).ended == "emptied"
    assert [when >= NOW + 300 for when, _ in world.evicted] == [False, True]


def test_a_pod_that_may_wait_is_said_to_wait_for_a_node(capsys):
    world = ImaginedCluster(nodes(2), workload("web", "n1 n2", cpu="3"))
    assert drain(world, allow_pending=True).ended == "emptied"
    assert "web-0 has left n1, and its replacement waits for a new node" in capsys.readouterr().out
    [trouble] = failing_replacements(world.state, Settings(), NOW)
    assert trouble.endswith("add a node, or see why your autoscaler has not")


def test_one_that_was_taken_over_advises_nothing_that_would_stop_the_other(capsys):
    outcome = drain(ImaginedCluster(nodes(2), UNDISTURBED))
    assert "Run the drain again" in capsys.readouterr().out
    DrainPrinter("table").ended(dataclasses.replace(outcome, ended="taken over"))
    [said] = capsys.readouterr().out.strip().splitlines()
    assert said.startswith("Another run of this drain has taken over")


def test_it_goes_on_after_one_that_was_killed_just_before_an_eviction():
    def die(_):
        world.may_store = False  # A process that is killed tidies nothing up.
        raise KilledError

    world = ImaginedCluster(nodes(2), workload("web", "n1 n2"))
    world.refuses = die
    with pytest.raises(KilledError):
        drain(world)
    world.refuses, world.may_store = lambda name: None, True
    assert drain(world).ended == "emptied"


@pytest.mark.parametrize(
    ("kind", "old_pod_stops_in", "new_pod", "emptied"),
    [
        ("ReplicaSet", 1, (30, "ready"), 1),
        ("ReplicaSet", 100, (30, "ready"), 1),
        ("ReplicaSet", 100, (0, "no-image"), 0),
        ("StatefulSet", 100, (30, "ready"), 1),
        ("StatefulSet", 1, (0, "no-image"), 0),
    ],
)
def test_a_rehearsal_in_the_middle_of_an_earlier_move_says_how_the_drain_ends(
    kind, old_pod_stops_in, new_pod, emptied, capsys
):
    world = ImaginedCluster(nodes(2), workload("web", "n1 n1", kind=kind))
    world.starts, world.stop_seconds = lambda app, node: [new_pod], old_pod_stops_in

    def die_after_the_first_eviction():
        if world.evicted:
            world.may_store = False
            raise KilledError

    world.on_step = die_after_the_first_eviction
    with pytest.raises(KilledError):
        drain(world)
    world.on_step, world.may_store = lambda: None, True
    world.idle(5)
    capsys.readouterr()
    assert len(drain(world, timeout=3000).emptied) == emptied
    assert f"{emptied} of 1 node can be emptied" in capsys.readouterr().out


def test_it_does_not_wait_to_move_the_sibling_of_a_replacement_that_has_failed():
    world = ImaginedCluster(nodes(2), deployment("web", "n1 n1"))
    world.starts = lambda app, node: [(2, "no-image")]
    outcome = drain(world, timeout=3000)
    assert (outcome.ended, left(outcome), world.went_down) == ("stuck", {"web-1": "Pace"}, set())
    assert [it.pod for it in outcome.unavailable] == ["shop/web-0"]


def test_a_rehearsal_goes_on_after_the_replacement_of_a_released_pod():
    world = ImaginedCluster(nodes(2), deployment("web", "n1 n1"))

    def die_after_the_release():
        if released_pods(world.state):
            raise KilledError

    world.on_step = die_after_the_release
    with pytest.raises(KilledError):
        drain(world, start_first="Always")
    world.on_step = lambda: None
    state = world.process().opening_state()
    rehearsed = rehearse(DrainRequest(nodes=("n1",)), state, Schedulers.default(), world.time)
    assert ([it.pod.name for it in rehearsed.moves], rehearsed.stuck) == (["web-1"], ())
    assert [it.in_flight for it in journal_of(state).moves] == [True]


def test_force_lifts_neither_a_pause_nor_do_not_disrupt():
    world = ImaginedCluster(nodes(2), UNDISTURBED, PAUSED, workload("q", "n1 n2", namespace="till"))
    assert left(drain(world, force=True)) == {"p-0": "Protected", "q-0": "Paused"}


def test_it_fails_until_the_replacement_works_however_often_it_is_run(capsys):
    world = ImaginedCluster(nodes(2), workload("web", "n1"))
    world.starts = lambda app, node: [(2, "no-image"), (200, "ready")]
    for _ in range(2):
        outcome = drain(world)
        assert (outcome.ended, outcome.left) == ("unavailable", ())
        assert [(it.workload, it.down) for it in outcome.unavailable] == [
            ("shop/ReplicaSet/web", True)
        ]
    assert "its replacement can't pull its image" in capsys.readouterr().out
    world.idle(200)
    assert drain(world).ended == "emptied"
    assert not stored_of(world.state).rolls


def test_the_brake_stops_it():
    world = ImaginedCluster(nodes(2), [workload(f"app{n}", "n1 n2") for n in range(9)])
    world.starts = lambda app, node: [(2, "no-image")]
    outcome = drain(world)
    assert (outcome.ended, len(world.evicted)) == ("stuck", 2)
    assert set(left(outcome).values()) == {"Braked"}


def test_so_does_an_uncordon():
    world = ImaginedCluster(nodes(2), workload("web", "n1 n1 n1 n2"))
    world.starts = lambda app, node: [(30, "ready")]
    world.later(10, world.put, node("n1"))
    assert (drain(world).ended, len(world.evicted)) == ("uncordoned", 1)


def test_a_node_that_is_not_ready_is_cordoned_and_no_more():
    world = ImaginedCluster(nodes(2), node("n3", ready=False), workload("web", "n3 n2"))
    assert (left(drain(world, "n3")), world.evicted) == ({"web-0": "NodeNotReady"}, [])


def test_the_rebalancer_s_taints_and_record_are_left_alone():
    hot = node("n3", taints=["restow/hot:PreferNoSchedule"])
    world = ImaginedCluster(
        nodes(2), hot, fenced("n4", Purpose.MOVE, holder="run/other"), workload("web", "n1 n2")
    )
    assert drain(world).ended == "emptied"
    assert ([name for name, _ in world.patches], journal_of(world.state).last_cycle) == (
        ["n1"],
        None,
    )


POOL = [
    [node(f"old-{n}", labels={"pool": "old"}) for n in (1, 2)],
    node("new"),
    deployment("web", "old-1"),
    load("old-2", "1"),
]


def test_a_dry_run_shows_the_rehearsal(cli):
    cli.run("drain pool=old --dry-run -o json", POOL, status=3)
    shown = json.loads(cli.printed.out)
    assert (shown["nodes"], shown["emptied"]) == (["old-1", "old-2"], ["old-1"])
    (move,) = shown["evictions"]
    assert (move["how"], move["landing"][0]["node"]) == ("StartFirst", "new")
    assert [(it["pod"], it["cause"]) for it in shown["left"]] == [("shop/load-old-2", "Protected")]
    table = cli.run("drain node/old-1 --dry-run --start-first=never", POOL)
    assert "with 1 move, 0 of them starting first, and 1 outage" in table


def test_a_wrong_name_or_flag_is_named(cli):
    assert "did you mean new?" in cli.run("drain neww --dry-run", POOL, status=1)
    assert "need --dry-run" in cli.run("drain new", POOL, status=2)


def test_it_fails_if_the_pod_that_follows_a_deleted_replacement_does_not_work():
    world = ImaginedCluster(nodes(2), workload("a", "n1 n2"), workload("b", "n1 n2"))
    world.starts = lambda app, node: [(2 if app == "a" else 40, "ready")]

    def delete_replacement():
        world.starts = lambda app, node: [(2, "no-image")]
        [name] = [name for name in world.pods if name.startswith("a-new")]
        world.request("POST", "/eviction", body={"metadata": {"name": name}})

    world.later(20, delete_replacement)
    outcome = drain(world)
    assert (outcome.ended, [it.pod for it in outcome.unavailable]) == ("unavailable", ["shop/a-0"])
