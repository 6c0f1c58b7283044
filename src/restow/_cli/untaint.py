"""`restow untaint`."""

import click

from restow._cli.dispatch import examples
from restow._cli.options import FILE


@click.command("untaint", epilog=examples("restow untaint --context prod"))
@click.option(
    "--kubeconfig", type=FILE, metavar="FILE", help="Default: the in-cluster credentials."
)
@click.option("--context", metavar="NAME", help="The kubeconfig's context to use.")
def command(kubeconfig: str | None, context: str | None) -> None:
    """Remove the taint that steerByTaint puts on hot nodes from every node. Others stay."""
    from restow._base.errors import RestowError
    from restow._cluster.placement import STEERING_TAINT
    from restow._kube.client import connect
    from restow._kube.errors import ApiError
    from restow._kube.steering import list_steered, set_steered

    refusals = []
    with connect(kubeconfig, context, writing=True) as client:
        names = sorted(set(list_steered(client)))
        for name in names:
            try:
                if set_steered(client, name, steered=False):
                    click.echo(f"Removed {STEERING_TAINT} from {name}")
            except ApiError as error:
                refusals.append(str(error))
    if refusals:
        raise RestowError("\n".join(refusals))
    if not names:
        click.echo(f"No node has {STEERING_TAINT}")
