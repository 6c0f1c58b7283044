"""`restow version`."""

import click

from restow import __version__


@click.command("version")
def command() -> None:
    """Print the version."""
    click.echo(f"restow {__version__}")
