"""The commands that report on a cluster as it is. Each imports what it needs when it runs."""

import sys
from pathlib import Path

import click

from restow._app import Sources
from restow._cli.dispatch import subcommand
from restow._cli.options import FAIL_ON_OPTION, fail_on, output_option, source_options
from restow._reports.progress import ON_STDERR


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
    from restow._app.conditions import failures
    from restow._app.inputs import load_inputs
    from restow._app.plan import plan
    from restow._reports.plan_report import print_plan

    inputs = load_inputs(sources, ON_STDERR)
    result = plan(inputs, ON_STDERR, consolidate=consolidate, settle="unsettled" in conditions)
    print_plan(result, output)
    fail_on(failures(result.breaches, conditions))


@subcommand(
    "restow demo",
    "restow demo consolidate",
    "restow demo make-room",
    "restow demo -o html > report.html",
    "restow demo --save demo",
)
@click.argument("scene", type=click.Choice(["drift", "consolidate", "make-room"]), default="drift")
@click.option(
    "--save",
    "directory",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Also write cluster.json and policy.yaml there, to try the other commands on.",
)
@output_option("table", "json", "html")
def demo(scene: str, directory: Path | None, output: str) -> None:
    """Plan for a small made-up cluster. It needs no cluster, no policy and no network.

    The cluster has drifted, unless you ask for one with nodes to spare, or with pods that wait.
    """
    from restow._app.demo import demo
    from restow._reports.plan_report import print_plan

    print_plan(demo(scene, directory, ON_STDERR), output)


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
