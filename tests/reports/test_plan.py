"""The plan as JSON and as a table, and the demo that shows both."""

import contextlib
import json
import math
import os
import pty
import re
import subprocess
from dataclasses import replace

import msgspec
import pytest

from restow._app.conditions import plan_breaches
from restow._app.plan import PlanResult
from restow._planning.plan import Place
from restow._reports.plan_report import print_plan
from tests.reports.clusters import HOSTILE, LEVELLING, consolidating_plan, stretched_plan
from tests.support.builders import budget, node, pod, uid, workload
from tests.support.commands import run_restow, script
from tests.support.plans import policy_document
from tests.support.processes import clean_environment
from tests.support.workloads import deployment

TAINTS = policy_document({"RemovePodsViolatingNodeTaints": {}})


def show(plan, output):
    print_plan(PlanResult(plan, plan_breaches(plan)), output)


def test_the_json_has_exactly_the_promised_fields(cli):
    nodes = [node("n1", taints=["repair:NoSchedule"]), node("n2"), node("n3")]
    pods = [workload("web", "n1"), workload("db", "n1"), budget("db", allowed=0)]
    plan = cli.json("plan", [nodes, pods], TAINTS)
    [eviction], [held] = plan.pop("evictions"), plan.pop("held")
    assert "repair" in eviction.pop("reason")
    assert "repair" in held.pop("reason")
    assert all(list(each) == ["code", "message"] for each in plan.pop("warnings"))
    assert plan == {
        "apiVersion": "restow/v1",
        "kind": "Plan",
        "asOf": "2026-12-01T12:00:00Z",
        "assumptions": ["default-scheduler runs the default profile of Kubernetes 1.34"],
        "summary": {"moves": 1, "held": 1, "pending": 0, "blocked": 1, "outage": 1},
        **{name: [] for name in ("emptied", "kept", "placed", "fenced", "pending")},
        "saving": None,
        "zoneLoss": None,
    }
    common = {"node": "n1", "profile": "default", "strategy": "RemovePodsViolatingNodeTaints"}
    assert eviction == {
        **common,
        "pod": "shop/web-0",
        "uid": uid("Pod", "web-0"),
        "workload": "shop/ReplicaSet/web",
        "wave": 1,
        "how": "Evict",
        "startFirstDeclined": "it can't start first: "
        "it doesn't belong to a Deployment or an Argo Rollout",
        "outage": True,
        "onlyReplica": True,
        "bookedOn": "n2",
        "landing": [{"node": "n2", "chance": 0.5}, {"node": "n3", "chance": 0.5}],
    }
    assert held == {
        **common,
        "pod": "shop/db-0",
        "uid": uid("Pod", "db-0"),
        "workload": "shop/ReplicaSet/db",
        "cause": "DisruptionBudget",
        "detail": "the budget db allows no disruption; "
        "it can't start first: it doesn't belong to a Deployment or an Argo Rollout",
        "standing": True,
    }


@pytest.mark.parametrize("output", ["json", "html"])
def test_every_process_prints_the_same_bytes(output):
    printed = [run_restow("demo", "-o", output, env={"PYTHONHASHSEED": s}).stdout for s in "12"]
    assert printed[0] == printed[1]


def test_the_demo_tells_its_story(cli):
    plan, table = cli.json("demo"), cli.run("demo")
    assert len({each["strategy"] for each in plan["evictions"]}) == 4
    assert {each["wave"] for each in plan["evictions"]} == {1, 2}
    assert {each["cause"] for each in plan["held"]} >= {"NoRoom", "WouldReturn"}
    assert {each["how"] for each in plan["evictions"]} == {"Evict", "StartFirst"}
    assert not plan["warnings"]
    assert table.startswith(f"Restow would evict {len(plan['evictions'])} pods in 2 waves")
    assert len(table.splitlines()) <= 42
    for each in plan["evictions"]:
        cells = (f"wave {each['wave']}", each["pod"], each["node"], each["bookedOn"])
        assert re.search(".*".join(map(re.escape, (*cells, each["reason"]))), table)


def test_the_saved_demo_gives_the_same_plan(cli, tmp_path):
    saved = tmp_path / "new" / "demo"
    demo = cli.json(f"demo --save {saved}")
    inputs = f"--snapshot {saved}/cluster.json --policy-config-file {saved}/policy.yaml"
    assert cli.json(f"plan {inputs}") == demo == cli.json(f"demo --save {saved}")


def test_saving_the_demo_overwrites_nothing(cli, tmp_path):
    (tmp_path / "policy.yaml").write_text("mine")
    assert "policy.yaml exists already" in cli.run(f"demo --save {tmp_path}", status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert "can't write" in cli.run(f"demo --save {tmp_path}/policy.yaml", status=1)


@pytest.mark.parametrize("columns", [30, 60, 80, 120, 160])
def test_the_table_fits(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    table = cli.run("demo")
    assert max(map(len, table.splitlines())) <= columns
    if columns >= 60:
        assert all(each["pod"] in table for each in cli.json("demo")["evictions"])


def test_utilization_is_shown_before_and_after(cli):
    table = cli.run(
        "plan", [node("n1"), node("n2"), workload("web", "n1 n1 n1", cpu="1")], LEVELLING
    )
    assert re.search(r"n1 +■{10}-{5}·{5}  75 →  50% .* 3 → 2\n", table)
    assert re.search(r"n2 +\+{5}·{15}   0 →  25% .* 0 → 1\n", table)
    assert "LowNodeUtilization (cpu 20-50%): over 1 → 0, under 1 → 0" in table


def test_the_table_leads_with_the_nodes_freed_and_marks_the_moves(cli, capsys):
    show(consolidating_plan(), "table")
    table = capsys.readouterr().out
    lines = [" ".join(line.split()) for line in table.splitlines()]
    assert lines[0] == (
        "Restow would free 3 nodes, saving at least 280.32 a month, and make room for 1 Pending "
        "pod. It would evict 3 pods in 3 waves. 1 move is an outage, and 1 starts first."
    )
    assert lines[3:9] == [
        "Freed 3 of 5 nodes",
        "2 nodes m6i.xlarge 280.32 a month n0 and n1",
        "1 node 4 cpu, 16Gi n2",
        "",
        "Kept 1 node, each with what keeps it from being emptied",
        "n3 shop/db-0 its volume is local",
    ]
    marks = re.findall(r"wave \d .* → \S+ +(outage|starts first|on request)", table)
    assert marks == ["outage", "starts first", "on request"]


def test_the_json_has_the_nodes_freed_and_the_pods_placed(cli, capsys):
    show(consolidating_plan(), "json")
    plan = json.loads(capsys.readouterr().out)
    assert plan["emptied"][1:] == [{"node": "n1", "price": 0.192}, {"node": "n2", "price": None}]
    assert plan["kept"] == [
        {"node": "n3", "pod": "shop/db-0", "cause": "NoNode", "detail": "its volume is local"}
    ]
    assert plan["placed"] == [{"pod": "ml/train-0", "node": "n4"}]
    assert [each["how"] for each in plan["evictions"]] == ["Evict", "StartFirst", "Request"]


def test_plan_and_nodes_mention_pending_pods(cli):
    nodes = [node("n1", taints=["repair:NoSchedule"]), node("n2", cpu="1")]
    objects = [nodes, workload("web", "n1", cpu="2"), pod("big", cpu="9"), pod("small")]
    rules = TAINTS | {"restow": {"allowPending": True}}
    pending = cli.json("plan", objects, rules)["pending"]
    assert [(p["pod"], p["already"]) for p in pending] == [
        ("shop/big", True),
        ("shop/web-0", False),
    ]
    table = cli.run("plan", objects, rules)
    assert "2 pods would be Pending afterwards." in table
    assert re.search(r"Left Pending .*\n +shop/web-0 +n1 .*Insufficient cpu", table)
    assert re.search(r"Was already Pending .*\n +shop/big .*Insufficient cpu", table)
    assert "2 pods Pending: shop/big and shop/small." in cli.run("nodes", objects)
    assert cli.json("nodes", objects)["pending"] == [{"pod": "shop/big"}, {"pod": "shop/small"}]


TIE = (Place("a", 0.6), Place("b", 0.4))
BOOKINGS = {
    "the likeliest node": (TIE, "a", [["a", "60%"], ["b", "40%"]]),
    "a less likely node": (TIE, "b", [["b", "40%"], ["a", "60%"]]),
    "a node beyond those listed": (TIE, "c", [["c", "perhaps"], ["a", "60%"], ["b", "40%"]]),
    "no node": (TIE, None, [["a", "60%"], ["b", "40%"]]),
    "a move that needs no landing": ((), "b", [["b", "or anywhere"]]),
}


@pytest.mark.parametrize(("landing", "booked", "shown"), BOOKINGS.values(), ids=list(BOOKINGS))
def test_the_booked_node_is_shown_first(cli, capsys, landing, booked, shown):
    plan = stretched_plan(3, 1, 0)
    plan = replace(
        plan, moves=(msgspec.structs.replace(plan.moves[0], landing=landing, booked_on=booked),)
    )
    show(plan, "json")
    assert json.loads(capsys.readouterr().out)["evictions"][0]["bookedOn"] == booked
    show(plan, "table")
    assert f"→ {' '.join(shown[0])}  " in capsys.readouterr().out
    show(plan, "html")
    assert json.dumps(shown, separators=(",", ":")) in capsys.readouterr().out


def test_no_chance_is_printed_for_a_landing_that_has_none(cli, capsys):
    plan = stretched_plan(3, 1, 0)
    unsure = msgspec.structs.replace(
        plan.moves[0], landing=(Place("node-0002", math.nan),), booked_on="node-0002"
    )
    show(replace(plan, moves=(unsure,)), "table")
    assert "→ node-0002 perhaps  " in capsys.readouterr().out
    show(replace(plan, moves=(unsure,)), "json")
    [eviction] = json.loads(capsys.readouterr().out)["evictions"]
    assert eviction["landing"] == [{"node": "node-0002", "chance": None}]


def test_an_outage_says_what_would_avoid_it(cli):
    objects = [node("n1", taints=["repair:NoSchedule"]), node("n2"), deployment("web", "n1")]
    table = cli.run("plan", objects, TAINTS | {"restow": {"startFirst": "Never"}})
    assert "1 move is an outage." in table.splitlines()[0]
    assert re.search(r"→ n2 +outage +it doesn't.*startFirst: WhenNeeded would start", table)
    table = cli.run("plan", objects, TAINTS)
    assert "No move is an outage, and 1 starts first." in table.splitlines()[0]
    assert re.search(r"→ n2 +starts first", table)


def test_a_settled_cluster_says_so(cli):
    table = cli.run("plan", [node("n1"), node("n2"), workload("web", "n1 n2")], TAINTS)
    assert table.startswith("Restow would evict nothing: no strategy has a complaint.")
    assert "Moves" not in table


def test_a_large_plan_is_summed_up_in_the_table_and_whole_in_json(cli, capsys):
    plan = stretched_plan(5000, 10_000, 3000)
    show(plan, "table")
    table = capsys.readouterr().out
    assert len(table.splitlines()) < 60
    assert "and 9,995 more" in table
    buckets = re.findall(r"\d+-\d+%  \S+ +(?:([\d,]+) → +)?([\d,]+)", table)
    assert sum(int(after.replace(",", "")) for _, after in buckets) == 5000
    assert sum(int((before or after).replace(",", "")) for before, after in buckets) == 5000
    show(plan, "json")
    whole = json.loads(capsys.readouterr().out)
    assert (len(whole["evictions"]), len(whole["held"])) == (10_000, 3000)


@pytest.mark.parametrize("output", ["table", "json"])
def test_a_clusters_text_stays_text(cli, capsys, output):
    show(stretched_plan(3, 2, 2, text=HOSTILE), output)
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable()
    assert "[bold red]" in printed
    if output == "json":
        assert json.loads(printed)["held"][0]["detail"] == f"full{HOSTILE}"


def on_a_terminal(**environment):
    ours, theirs = pty.openpty()
    kept = {k: v for k, v in clean_environment().items() if k not in ("NO_COLOR", "COLUMNS")}
    env = {**kept, "TERM": "xterm", **environment}
    printed = b""
    with subprocess.Popen([script(), "demo"], stdout=theirs, env=env):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux reports the end
            while chunk := os.read(ours, 1 << 16):
                printed += chunk
    os.close(ours)
    return printed.decode()


def test_a_terminal_gets_colour_unless_it_is_declined():
    assert "\x1b[1mRestow would evict" in on_a_terminal()
    plain = on_a_terminal(NO_COLOR="1", PYTHONIOENCODING="ascii")
    assert plain.startswith("Restow would evict")
    assert "\x1b" not in plain
    assert "?" not in plain
    assert max(map(len, plain.splitlines())) <= 80
