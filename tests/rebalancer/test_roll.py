"""A drain of many nodes: whose turn it is, where the pods go, and which nodes to add."""

import json
import shlex
from collections import Counter
from contextlib import closing

import pytest

from restow._drain.command import NodeCommand
from restow._drain.live import Drainer
from restow._drain.returning import NodeLiveness
from restow._kube.machine import Machine
from restow._stored.config_map import stored_of
from restow._stored.fence import Purpose
from restow._stored.roll import RolledNode
from tests.planning.test_fences import fenced
from tests.rebalancer.imagined import ImaginedCluster
from tests.rebalancer.test_drain import drain
from tests.support.builders import NOW, node, pod, workload
from tests.support.waiting import eventually
from tests.support.zonal import zonal_stateful_set

OLD = {"pool": "old"}


def pool(*names, pods=3):
    """Nodes of 4 cores, each in the zone of its first letter, with pods of one core."""
    return [
        [node(name, zone=name[0], labels=OLD), workload(f"on-{name}", [name] * pods, cpu="1")]
        for name in names
    ]


def dry_run(cli, words, objects, status=0):
    cli.run(f"drain {words} --dry-run -o json", objects, status=status)
    return json.loads(cli.printed.out)


def batches(shown):
    return [" ".join(batch["nodes"]) for batch in shown["batches"]]


def cordoned(world):
    return [it.name for it in world.state.nodes.records if it.unschedulable]


TIGHT = [pool("a1", "a2", "a3"), node("spare", zone="a")]


def test_a_node_is_begun_only_if_there_is_room_for_all_its_pods(cli):
    shown = dry_run(cli, "pool=old", TIGHT, status=3)
    assert (shown["emptied"], shown["needs"]) == (
        ["a1"],
        [{"like": "spare", "zone": "a", "count": 2}],
    )
    assert Counter(it["cause"] for it in shown["left"]) == {"NoRoom": 4, "NodeNotBegun": 2}
    assert dry_run(cli, "pool=old --add-nodes 2 --like spare", TIGHT)["left"] == []
    assert dry_run(cli, "pool=old --add-nodes 1 --like spare", TIGHT, status=3)["left"]

    world = ImaginedCluster(TIGHT)
    outcome = drain(world, "pool=old")
    assert (outcome.ended, cordoned(world), len(world.evicted)) == ("stuck", ["a1"], 3)
    assert [str(each) for each in outcome.needs] == ["2 nodes like spare in a"]


def test_a_second_run_goes_on_and_leaves_the_nodes_that_have_joined():
    world = ImaginedCluster(TIGHT)
    drain(world, "pool=old")
    world.put([node(name, labels=OLD) for name in ("new1", "new2")])
    assert (drain(world, "pool=old").ended, cordoned(world)) == ("emptied", ["a1", "a2", "a3"])
    assert not stored_of(world.state).rolls


def test_a_node_that_is_named_alone_is_begun_without_room(cli):
    shown = dry_run(cli, "a1", pool("a1", "a2"), status=3)
    assert (batches(shown), len(shown["evictions"])) == (["a1"], 1)


def test_pods_are_packed_where_the_scheduler_s_spreading_leaves_one_without_room():
    sizes = {"a": "3", "b": "3", "c": "2", "d": "2", "e": "2"}
    pods = [workload(app, "old", cpu=cpu) for app, cpu in sizes.items()]
    world = ImaginedCluster(node("old", cpu="12"), node("x", cpu="6"), node("y", cpu="6"), pods)
    assert (drain(world, "old").ended, len(world.evicted)) == ("emptied", 5)


def test_a_batch_keeps_to_one_zone_and_each_pod_moves_once(cli):
    objects = [pool("a1", "b1", "a2", "b2", "a3"), node("spare", cpu="6")]
    shown = dry_run(cli, "pool=old --batch 2 --then true", objects)
    assert batches(shown) == ["a1 a2", "a3", "b1 b2"]
    assert set(Counter(it["pod"] for it in shown["evictions"]).values()) == {1}


def test_with_no_spare_node_only_the_first_batch_moves_twice(cli):
    shown = dry_run(cli, "pool=old --then true", pool("a1", "a2", "a3", "a4", "a5"))
    twice = {
        pod for pod, times in Counter(it["pod"] for it in shown["evictions"]).items() if times > 1
    }
    assert twice == {"shop/on-a1-0", "shop/on-a1-1", "shop/on-a1-2"}


def test_pods_keep_off_a_later_node_that_the_scheduler_prefers():
    world = ImaginedCluster(
        pool("a1", pods=1),
        pool("a2", pods=2),
        node("spare", cpu="12"),
        pod("load", "spare", cpu="9"),
    )
    assert (drain(world, "pool=old", batch=1).ended, len(world.evicted)) == ("emptied", 3)


def test_allow_pending_lets_no_pod_wait_that_a_later_node_has_room_for(cli):
    objects = [
        pool("a1", "a2", "a3", pods=2),
        node("spare", cpu="2"),
        pod("load", "spare", cpu="1"),
    ]
    shown = dry_run(cli, "pool=old --allow-pending", objects, status=3)
    assert {it["node"] for it in shown["evictions"] if not it["bookedOn"]} == {shown["emptied"][-1]}


def test_a_node_that_cannot_be_emptied_goes_last(cli):
    objects = [pool("a1", pods=1), pool("a2"), pod("bare", "a1"), node("spare")]
    assert batches(dry_run(cli, "pool=old --then true", objects, status=3)) == ["a2", "a1"]


def test_a_roll_needs_a_node_in_the_zone_of_a_disk(cli):
    objects = [pool("a1", "b1", pods=0), zonal_stateful_set("db", "b1", "b", cpu="1")]
    shown = dry_run(cli, "pool=old --then true", objects, status=3)
    assert shown["needs"] == [{"like": "b1", "zone": "b", "count": 1}]
    cli.run("drain pool=old --dry-run", objects, status=3)
    assert "add 1 node like b1 in b" in cli.printed.out


def test_it_opens_as_many_of_consolidate_s_nodes_as_it_needs(capsys):
    empty = [fenced(f"empty{number}", Purpose.EMPTY, emptied=True) for number in range(4)]
    world = ImaginedCluster(pool("a1", "a2"), empty)
    assert drain(world, "pool=old").ended == "emptied"
    assert [it.name for it in world.state.nodes.records if it.fence_mark] == ["empty2", "empty3"]


def test_it_waits_for_room_that_is_fenced_for_the_moves_of_another_process():
    world = ImaginedCluster(
        pool("a1", "a2", pods=2), fenced("spare", Purpose.MOVE, 100, holder="run/other")
    )
    assert drain(world, "pool=old").ended == "emptied"
    assert world.evicted[0][0] >= NOW + 100


def test_no_node_is_begun_while_a_replacement_fails():
    world = ImaginedCluster(pool("a1", "a2", pods=1), node("spare"))
    world.starts = lambda app, node: [(2, "no-image")]
    assert (drain(world, "pool=old", batch=1).ended, cordoned(world)) == ("unavailable", ["a1"])


def test_it_fails_if_someone_opens_a_node_that_it_emptied_earlier():
    world = ImaginedCluster(pool("a1", "a2", pods=1), node("spare"))
    world.starts = lambda app, node: [(100, "ready")]
    world.later(150, world.put, node("a1", zone="a", labels=OLD))
    assert drain(world, "pool=old", batch=1, probation=0).ended == "uncordoned"


def test_a_roll_that_is_given_up_during_its_command_uncordons_no_node(monkeypatch):
    world = ImaginedCluster(pool("a1", pods=0), node("spare"))

    def given_up(_, nodes):
        del world.config_map["data"]["rolls.json"]
        world.nodes["a1"]["status"]["nodeInfo"] = {"bootID": "second"}
        return nodes

    world.nodes["a1"]["status"]["nodeInfo"] = {"bootID": "first"}
    monkeypatch.setattr(Drainer, "run_commands", given_up)
    assert (drain(world, "a1", then="true", uncordon=True).ended, cordoned(world)) == (
        "given up",
        ["a1"],
    )


def test_a_command_that_is_stopped_may_clean_up_after_its_shell_has_died(tmp_path):
    cleans = f"trap 'sleep 0.3; touch {tmp_path}/clean; exit' TERM"
    tool = f"{cleans}; echo began; while :; do sleep 0.1; done"
    command = NodeCommand(f"sh -c {shlex.quote(tool)}; true", RolledNode("a1", "uid"))
    with closing(command):
        eventually(command.new_lines)
    assert (tmp_path / "clean").exists()


def test_a_long_wait_is_mentioned_with_the_progress(capsys):
    world = ImaginedCluster(pool("a1", "a2", pods=1), node("spare"))
    world.starts = lambda app, node: [(100, "ready")]
    drain(world, "pool=old", batch=1, probation=0)
    line = "1 of 2 nodes done; about 2m left; now a2; waiting for the replacement of shop/on-a2-0"
    assert line in capsys.readouterr().out


READINGS = {
    "a new boot ID": ([(0, True, "new", None)], 0),
    "a new boot ID, but not Ready": ([(0, False, "new", None)], None),
    "Ready, with a Lease that stands still": ([(at, True, "old", 1) for at in range(60)], None),
    "a Lease that is renewed": ([(at, True, "old", at // 10) for at in range(60)], 40),
    "a Lease with a gap": (
        [(at, True, "old", 2 if 20 <= at < 50 else at // 10) for at in range(90)],
        80,
    ),
}


@pytest.mark.parametrize(("readings", "alive_at"), READINGS.values(), ids=list(READINGS))
def test_a_node_must_show_that_it_is_alive(readings, alive_at):
    signs = NodeLiveness("old")
    alive = (
        at
        for at, ready, boot_id, renewal in readings
        if signs.is_alive(Machine("uid", "", boot_id, ready), renewal, at)
    )
    assert next(alive, None) == alive_at


SCRIPTED = "--ignore-daemonsets=true --force=false --delete-emptydir-data=true --chunk-size=500"


def test_it_takes_kubectl_s_flags(cli):
    stopping = pod("stopping", "a1", terminating=True, labels={"app": "on-a1"})
    stopping["metadata"]["deletionTimestamp"] = stopping["metadata"]["creationTimestamp"]
    objects = [pool("a1", pods=1), pod("bare", "a1"), stopping, node("spare")]
    flags = f"-l pool {SCRIPTED} --grace-period -1 --pod-selector app=on-a1 --dry-run=server"
    shown = cli.json(f"drain {flags}", objects)
    assert (len(shown["evictions"]), len(shown["awaited"]), shown["left"]) == (1, 1, [])
    assert cli.json(f"drain {flags} --skip-wait-for-delete-timeout=60", objects)["awaited"] == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("a1 --disable-eviction", "gets round its disruption budget"),
        ("a1 --dry-run=none", "need --dry-run"),
        ("a1 -l pool=old --dry-run", "not both"),
        ("--selector= --dry-run", "must not be empty"),
        ("a1 --then= --dry-run", "must not be empty"),
        ("a1 --uncordon --dry-run", "needs --then"),
        ("a1 --add-nodes 1 --dry-run", "one --like"),
    ],
)
def test_a_wrong_use_is_named(cli, words, said):
    assert said in cli.run(f"drain {words}", pool("a1"), status=2)
