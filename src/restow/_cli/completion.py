"""`restow completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from restow._cli.dispatch import COMPLETION_VARIABLE, examples, root

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command(
    "completion",
    epilog=examples(
        'eval "$(restow completion bash)"    # in ~/.bashrc',
        'eval "$(restow completion zsh)"     # in ~/.zshrc, after compinit',
        "restow completion fish > ~/.config/fish/completions/restow.fish",
    ),
)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def command(shell: str) -> None:
    """Print the script that completes Restow's commands and options in a shell."""
    click.echo(_SHELLS[shell](root, {}, "restow", COMPLETION_VARIABLE).source())
