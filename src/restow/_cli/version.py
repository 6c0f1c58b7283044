"""`restow version`."""

import click

from restow import __version__


@click.command("version")
@click.pass_context
def command(context: click.Context) -> None:
    """Print the version."""
    # Scripts written for kubernetes-sigs/descheduler look for its words.
    prefix = "Descheduler version " if context.command_path.startswith("descheduler") else ""
    click.echo(f"{prefix}restow {__version__}")
