"""Load the one command that was asked for, run it, and turn its end into an exit status."""

import difflib
import io
import os
import sys
from collections.abc import Callable
from importlib import import_module

import click

from restow import __version__
from restow._base.errors import RestowError
from restow._base.phrases import printable
from restow._cli import COMMANDS, overview

_COMPLETION_VARIABLE = "_RESTOW_COMPLETE"
_HELP = {"help_option_names": ["-h", "--help"]}
# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def subcommand(
    *examples: str, cls: type[click.Command] = click.Command
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a function a command whose help ends with these examples, which click won't wrap."""
    epilog = "\b\nExamples:\n" + "\n".join(f"  {line}" for line in examples)
    return click.command(cls=cls, epilog=epilog, context_settings=_HELP)


def _load(name: str) -> click.Command:
    command: click.Command = getattr(import_module(f"restow._cli.{COMMANDS[name][0]}"), name)
    return command


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return _load(cmd_name)
        if ctx.resilient_parsing:
            return None
        close = difflib.get_close_matches(cmd_name, COMMANDS, n=1)
        hint = f" Did you mean '{close[0]}'?" if close else ""
        raise click.UsageError(f"No such command {cmd_name!r}.{hint}", ctx)

    def get_help(self, ctx: click.Context) -> str:
        return overview()


@click.group("restow", cls=_LazyGroup, context_settings=_HELP)
@click.version_option(__version__, message="restow %(version)s")
def root() -> None:
    pass


def dispatch(name: str | None, arguments: list[str], program: str) -> int:
    """Run the command `name`, or the one that the arguments name."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        status = _invoke(_load(name) if name else root, arguments, program)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except RestowError as error:
        return _fail(str(error))
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except OSError as error:
        return output_failure(error)
    except Exception as error:
        from restow._base.entry_points import installed_plugins_fault

        if fault := installed_plugins_fault(error):
            return _fail(fault)
        raise
    return status


def output_failure(error: OSError) -> int:
    """Return the exit status for a failed write. A closed pipe is silent; a full disk is not."""
    try:
        sys.stdout.flush()
    except OSError:
        # Keep Python from failing a second time when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return _BROKEN_PIPE if isinstance(error, BrokenPipeError) else _fail(str(error))


def _invoke(command: click.Command, arguments: list[str], program: str) -> int:
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        from click.shell_completion import shell_complete

        return shell_complete(command, {}, program, _COMPLETION_VARIABLE, instruction)
    try:
        with command.make_context(program, list(arguments), max_content_width=100) as context:
            command.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    return 0


def _fail(message: str) -> int:
    # Messages quote files and servers, whose control characters must not reach a terminal.
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 1


@subcommand(
    'eval "$(restow completion bash)"    # in ~/.bashrc',
    'eval "$(restow completion zsh)"     # in ~/.zshrc, after compinit',
    "restow completion fish > ~/.config/fish/completions/restow.fish",
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes Restow's commands and options in a shell."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    script = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    click.echo(script(root, {}, "restow", _COMPLETION_VARIABLE).source())


@click.command("version")
@click.pass_context
def version(context: click.Context) -> None:
    """Print the version."""
    # Scripts written for kubernetes-sigs/descheduler look for its words.
    prefix = "Descheduler version " if context.command_path.startswith("descheduler") else ""
    click.echo(f"{prefix}restow {__version__}")
