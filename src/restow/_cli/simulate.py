"""`restow simulate`: what would follow from a change to the nodes."""

from functools import partial
from typing import Any

import click

from restow._app import MOST_CYCLES, Sources
from restow._cli.dispatch import subcommand
from restow._cli.options import FAIL_ON_OPTION, fail_on, output_option, source_options
from restow._reports.progress import ON_STDERR

_MOST_NEW_NODES = 10_000
_change = partial(click.option, metavar="NODES", multiple=True)


@subcommand(
    "restow simulate --drain node-7",
    "restow simulate --add-nodes 3 --like node-1 --policy-config-file policy.yaml",
    "restow simulate --add-nodes 5 --like pool=new --drain pool=old",
    "restow simulate --lose-zone eu-west-1a -o html > outage.html",
    "restow simulate --lose-each zone --fail-on outage,pending",
    "restow simulate --taint node-2 gpu=true:NoSchedule --label node-2 disk-",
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
    removals = (changes[flag] for flag in ("drain", "remove", "lose_zone", "lose_node"))
    scenario = Scenario(additions, tuple(edits), *removals)
    if scenario == Scenario() and not unit and sources.policy_file is None:
        raise click.UsageError("Give a change to try, such as --drain NODE, or a policy to run.")
    inputs = load_inputs(sources, ON_STDERR)
    result = simulate(inputs, scenario, ON_STDERR, lose_each=unit, most_cycles=max_cycles)
    print_simulation(result, output)
    fail_on(result.failures(conditions))
