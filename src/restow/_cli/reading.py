"""The commands that only read a cluster. Each imports what it needs when it runs."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from restow._app import MOST_CYCLES, Sources
from restow._cli.dispatch import subcommand
from restow._cli.options import (
    APPLY_OPTION,
    FAIL_ON_OPTION,
    fail_on,
    manifests_of,
    output_option,
    source_options,
)
from restow._reports.progress import ON_STDERR

_MOST_NEW_NODES = 10_000
_change = partial(click.option, metavar="NODES", multiple=True)


@subcommand(
    "restow plan --policy-config-file policy.yaml",
    "restow plan --policy-config-file values.yaml --context prod -o html > plan.html",
    "restow plan --policy-config-file policy.yaml --snapshot cluster.json -o json",
    "restow plan --policy-config-file policy.yaml --fail-on outage,unsettled",
    "restow plan --consolidate",
)
@source_options(policy=True, predicts=True)
@click.option(
    "--consolidate",
    is_flag=True,
    help="Show only which nodes could be freed, given fences and starting first. Needs no policy.",
)
@output_option("table", "json", "html")
@FAIL_ON_OPTION
def plan(sources: Sources, consolidate: bool, output: str, conditions: list[str]) -> None:
    """Show which pods one cycle would evict, where they would land, and why others stay.

    It changes nothing in the cluster.
    """
    if sources.policy_file is None and not consolidate:
        raise click.UsageError("Missing option '--policy-config-file', or --consolidate.")
    from restow._app.conditions import blind_spots, failures
    from restow._app.inputs import load_inputs
    from restow._app.plan import plan
    from restow._cluster.load.source import KUBERNETES
    from restow._reports.plan_report import print_plan

    inputs = load_inputs(sources, ON_STDERR, usual_load=[KUBERNETES] * consolidate)
    unseen = blind_spots(inputs.state) if conditions else []
    settle = "unsettled" in conditions
    result = plan(inputs, ON_STDERR, consolidate=consolidate, settle=settle, keep_state=False)
    print_plan(result, output)
    fail_on([*failures(result.breaches, conditions), *unseen])


@subcommand(
    "restow demo",
    "restow demo check",
    "restow demo consolidate",
    "restow demo make-room",
    "restow demo -o html > report.html",
    "restow demo --save demo",
)
@click.argument(
    "scene", type=click.Choice(["drift", "check", "consolidate", "make-room"]), default="drift"
)
@click.option(
    "--save",
    "directory",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Also write cluster.json and policy.yaml there, to try the other commands on.",
)
@output_option("table", "json", "html", "markdown")
def demo(scene: str, directory: Path | None, output: str) -> None:
    """Plan for a small made-up cluster. It needs no cluster, no policy and no network.

    The cluster has drifted, unless you ask for one with nodes to spare, or with pods that wait.
    With `check`, it is checked for faults instead.
    """
    from restow._app.demo import demo

    if output == "markdown" and scene != "check":
        raise click.UsageError("Only `restow demo check` prints Markdown.")
    if scene == "check":
        from restow._app.check import check
        from restow._reports.check_report import print_check

        print_check(check(demo(scene, directory), ON_STDERR), output)
    else:
        from restow._app.plan import plan
        from restow._reports.plan_report import print_plan

        print_plan(plan(demo(scene, directory), ON_STDERR), output)


@subcommand(
    "restow explain shop/web-5d8f-x2kqp",
    "restow explain db-0 -n shop --policy-config-file policy.yaml",
    "restow explain deploy/web -n shop",
    "restow explain shop/db-0 --snapshot cluster.json -o json",
)
@click.argument("key", metavar="[NAMESPACE/]POD|KIND/NAME")
@click.option(
    "-n", "--namespace", metavar="NAME", help="The namespace, for a pod named without it."
)
@source_options(policy=True, predicts=True)
@output_option("table", "json")
def explain(key: str, namespace: str | None, sources: Sources, output: str) -> None:
    """Show why each node takes or refuses a pod.

    A Pending pod is judged as it is, and a running pod as its replacement would be. With a policy,
    also show why the pod would move or stay. For a workload, or a pod that has gone, show its
    recent moves.
    """
    from restow._app.explain import explain
    from restow._app.inputs import load_inputs
    from restow._app.status import Subject
    from restow._reports.explanation_report import print_explanation

    subject = Subject(*_split(key, namespace))
    inputs = load_inputs(sources, ON_STDERR)
    if inputs.state.pod(subject.kind, subject.name):
        raise click.UsageError(f"The pod is named in {subject.kind!r}, but -n says {namespace!r}.")
    print_explanation(explain(inputs, subject, ON_STDERR), output)


def _split(key: str, namespace: str | None) -> tuple[str, str, str]:
    """Split what was typed into the namespace, the kind unless it is a pod, and the name."""
    prefix, slash, name = key.rpartition("/")
    if not name or "/" in prefix or (not prefix and (slash or not namespace)):
        raise click.UsageError(f"Name the pod as NAMESPACE/POD or with -n, not as {key!r}.")
    # `kubectl get -o name` prints pod/NAME.
    is_kind = namespace and prefix not in ("", namespace, "po", "pod", "pods")
    return namespace or prefix, prefix if is_kind else "", name


@subcommand(
    "restow nodes",
    "restow nodes --snapshot cluster.json --policy-config-file policy.yaml",
    "restow nodes -o json | jq '.nodes[] | select(.risks != []) | .node'",
)
@source_options(policy=True)
@output_option("table", "json")
def nodes(sources: Sources, output: str) -> None:
    """Show each node's capacity, requests, limits and real use, and what puts it at risk.

    With a policy, it also shows whether a node is under or over the thresholds.
    """
    from restow._app.inputs import load_inputs
    from restow._app.nodes import nodes
    from restow._cluster.load.source import KUBERNETES
    from restow._reports.node_report import print_nodes

    inputs = load_inputs(sources, ON_STDERR, usual_load=[KUBERNETES])
    print_nodes(nodes(inputs, ON_STDERR), output)


@subcommand(
    "restow snapshot > cluster.json",
    "restow snapshot --context prod | gzip > prod.json.gz",
    "restow snapshot --snapshot kubectl-dump.yaml -o yaml > cleaned.yaml",
)
@source_options(policy=True, predicts=True)
@output_option("json", "yaml")
def snapshot(sources: Sources, output: str) -> None:
    """Print what the planner needs as a v1 List, to plan from later or attach to a bug report.

    It has names, labels, images and node addresses. It has no Secrets, environment values,
    commands, or annotations that Restow doesn't read. It has real load from metrics.k8s.io, and
    from any other source that the policy or the scheduler's configuration names.
    """
    from restow._app.inputs import write_snapshot

    write_snapshot(sources, sys.stdout.buffer, ON_STDERR, yaml=output == "yaml")


@subcommand(
    "restow simulate --drain node-7",
    "restow simulate --add-nodes 3 --like node-1 --policy-config-file policy.yaml",
    "restow simulate --add-nodes 5 --like pool=new --drain pool=old",
    "restow simulate --lose-zone eu-west-1a -o html > outage.html",
    "restow simulate --lose-each zone --fail-on outage,pending",
    "restow simulate --taint node-2 gpu=true:NoSchedule --label node-2 disk-",
    "restow simulate --apply manifests/ --drain node-7",
)
@APPLY_OPTION
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    help="Put the manifests that name no namespace in this one.",
)
@_change(
    "--add-nodes",
    "numbers",
    type=click.IntRange(1, _MOST_NEW_NODES),
    metavar="N",
    help="Add N nodes, named new-1 and so on, like the nodes of the matching --like.",
)
@_change("--like", "models", help="The models for --add-nodes.")
@_change("--drain", help="Drain nodes as kubectl drain does.")
@_change("--cordon", help="Close nodes to new pods.")
@_change("--uncordon", help="Open cordoned nodes again.")
@_change("--remove", help="Delete nodes, with no drain.")
@_change("--lose-zone", metavar="ZONE", help="Make a zone's nodes unreachable.")
@_change("--lose-node", help="Make nodes unreachable.")
@click.option(
    "--lose-each",
    "unit",
    type=click.Choice(["zone", "node"]),
    help="Try the loss of each in turn, and report the worst.",
)
@_change("--taint", nargs=2, metavar="NODES TAINT", help="Set key=value:Effect, or remove key-.")
@_change("--label", nargs=2, metavar="NODES LABEL", help="Set key=value, or remove key-.")
@click.option(
    "--max-cycles",
    type=click.IntRange(min=1),
    metavar="N",
    default=MOST_CYCLES,
    show_default=True,
    help="Give up on a policy after this many cycles.",
)
@source_options(policy=True, predicts=True)
@output_option("table", "json", "html")
@FAIL_ON_OPTION
def simulate(
    sources: Sources,
    output: str,
    unit: str | None,
    conditions: list[str],
    max_cycles: int,
    **changes: Any,
) -> None:
    """Try a change on a model of the cluster. Nothing real is touched.

    The pods that it displaces are placed as the scheduler would place them. With a policy, cycles
    then run until nothing more moves. NODES is a name, names with commas between them, or a label
    selector such as pool=old. Every change may be given more than once.
    """
    from restow._app.conditions import blind_spots
    from restow._app.inputs import load_inputs
    from restow._app.simulate import simulate
    from restow._reports.simulation_report import print_simulation
    from restow._simulation.scenario import Addition, CordonEdit, LabelEdit, Scenario, TaintEdit

    if len(changes["numbers"]) != len(changes["models"]):
        raise click.UsageError("Give one --like NODE for each --add-nodes N.")
    edits: list[Any] = [CordonEdit(nodes, cordons=False) for nodes in changes["uncordon"]]
    edits += (CordonEdit(nodes, cordons=True) for nodes in changes["cordon"])
    for flag, parse in (("label", LabelEdit.parse), ("taint", TaintEdit.parse)):
        try:
            edits += (parse(*pair) for pair in changes[flag])
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint=f"--{flag}") from None
    additions = tuple(map(Addition, changes["numbers"], changes["models"]))
    drain, remove, zones, lost = (
        changes[flag] for flag in ("drain", "remove", "lose_zone", "lose_node")
    )
    if changes["namespace"] and not changes["paths"]:
        raise click.UsageError("-n only says where --apply puts manifests; give --apply too.")
    manifests = manifests_of(changes["paths"], changes["namespace"], sources)
    scenario = Scenario(additions, tuple(edits), drain, remove, zones, lost, manifests)
    if scenario == Scenario() and not unit and sources.policy_file is None:
        raise click.UsageError("Give a change to try, such as --drain NODE, or a policy to run.")
    inputs = load_inputs(sources._replace(digests=bool(manifests)), ON_STDERR)
    unseen = blind_spots(inputs.state) if conditions else []
    result = simulate(inputs, scenario, ON_STDERR, lose_each=unit, most_cycles=max_cycles)
    print_simulation(result, output)
    fail_on([*result.failures(conditions), *unseen])
