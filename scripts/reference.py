"""Renew the parts of the manual that are made from the code: `python -m scripts.reference`.

A page marks such a part with `<!-- made: WHAT NAMES -->` and `<!-- end -->`, where WHAT is a
function in `PARTS`. The JSON Schema of a policy is renewed too.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from restow._base.phrases import series
from restow._cli import COMMANDS
from restow._cli.dispatch import root
from restow._policy.evictor import with_filters
from restow._policy.schema import policy_schema
from restow._policy.settings import Settings
from restow._policy.v1alpha2 import PolicyFile
from restow._strategies import STRATEGIES

DOCS = Path(__file__).parents[1] / "docs"
SCHEMA = policy_schema(STRATEGIES)

_PART = re.compile(r"(<!-- made: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_SOURCE_FLAGS = (
    "--snapshot",
    "--now",
    "--kubeconfig",
    "--context",
    "--policy-config-file",
    "--scheduler-config",
)
_SCOPE_KEYS = ("namespaces", "evictableNamespaces", "labelSelector")
_SECTIONS = {"PolicyFile": PolicyFile, "Settings": Settings, **with_filters(STRATEGIES)}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, in which rows that differ only in their first cell are joined."""
    names = defaultdict(list)
    for name, *rest in rows:
        names[tuple(rest)].append(name)
    lines = [header, *((", ".join(first), *rest) for rest, first in names.items())]
    text = ["| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines]
    return "\n".join([text[0], "|---" * len(header) + "|", *text[1:]])


def command(name: str) -> click.Command:
    found = root.get_command(click.Context(root), name)
    assert found, name
    return found


def options(name: str) -> dict[str, click.Option]:
    """A command's options, by their long names. One with no help exists only to be refused."""
    found = (it for it in command(name).params if isinstance(it, click.Option) and it.help)
    return {next(flag for flag in it.opts if flag.startswith("--")): it for it in found}


def flag_row(option: click.Option) -> tuple[str, str]:
    value = option.metavar or ""
    if isinstance(option.type, click.Choice) and not value:
        value = "|".join(option.type.choices)
    *aliases, last = sorted(option.opts, key=len)
    flags = [*aliases, f"{last} {value}".strip()]
    meaning = re.sub(r"(?<![\w-])--[a-z][a-z-]*", r"`\g<0>`", option.help or "")
    default = option.default
    if isinstance(default, str | int | float) and default not in ("", "0", 0):
        meaning += "" if "Default" in meaning else f" Default: `{default}`."
    return ", ".join(f"`{flag}`" for flag in flags), meaning


def commands() -> str:
    rows = []
    for name, (_, summary) in COMMANDS.items():
        context = click.Context(command(name))
        usage = " ".join([name, *context.command.collect_usage_pieces(context)[1:]])
        output = options(name).get("--output")
        rows.append((f"`{usage}`", summary, ", ".join(output.type.choices) if output else ""))
    return table(("Command", "What it does", "`-o`, `--output`"), rows)


def source_flags() -> str:
    rows = []
    for flag in _SOURCE_FLAGS:
        takers = [name for name in COMMANDS if flag in options(name)]
        rows.append((*flag_row(options("plan")[flag]), ", ".join(takers)))
    return table(("Flag", "Meaning", "Taken by"), rows)


def own_options(name: str) -> list[click.Option]:
    shared = (*_SOURCE_FLAGS, "--output")
    return [it for flag, it in options(name).items() if name == "run" or flag not in shared]


def flags(*names: str) -> str:
    """The flags of these commands, but for those in the tables of commands and of sources."""
    if len(names) == 1:
        return table(("Flag", "Meaning"), map(flag_row, own_options(names[0])))
    rows = ((f"`{name}`", *flag_row(it)) for name in names for it in own_options(name))
    return table(("Command", "Flag", "Meaning"), rows)


def schedule_flags() -> str:
    """The defaults in which `schedule` differs from `run`."""
    usual = options("run")
    differing = (
        f"`{flag}={it.default}`"
        for flag, it in options("schedule").items()
        if it.default != usual[flag].default
    )
    return f"Its own defaults are {series(list(differing), most=len(usual))}."


def shown(value: Any) -> str:
    """A default as a policy would spell it, or nothing if it is 0 or empty."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]" if value else ""
    if isinstance(value, dict):
        pairs = ", ".join(f"{key}: {amount:g}" for key, amount in value.items())
        return f"{{{pairs}}}" if value else ""
    if isinstance(value, msgspec.Struct) or not value:
        return ""
    return str(value)


def keys(name: str) -> str:
    """The keys of a part of a policy. A strategy's scope is described once, for all of them."""
    section, strategy = _SECTIONS[name], STRATEGIES.get(name)
    properties = SCHEMA["definitions"].get(name, SCHEMA)["properties"]
    rows, scope = [], []
    for field in msgspec.structs.fields(section):
        key = field.encode_name
        if strategy and key in _SCOPE_KEYS:
            scope.append(f"`{key}`")
        elif key not in ("apiVersion", "kind"):
            assert "description" in properties[key], f"describe {name}.{field.name} in the code"
            default = shown(getattr(section(), field.name))
            rows.append((f"`{key}`", default and f"`{default}`", properties[key]["description"]))
    parts = [table(("Key", "Default", "Meaning"), rows)] if rows else []
    if strategy:
        taken = f", and takes {series(scope)}" if scope else ""
        parts.insert(0, f"It goes under `{strategy.extension_point}`{taken}.")
    return "\n\n".join(parts)


PARTS: dict[str, Callable[..., str]] = {
    each.__name__: each for each in (commands, source_flags, flags, schedule_flags, keys)
}


def renewed(page: str) -> str:
    def made(match: re.Match[str]) -> str:
        what, *names = match[2].split()
        return f"{match[1]}{PARTS[what](*names)}\n{match[3]}"

    return _PART.sub(made, page)


def main() -> None:
    (DOCS / "policy.schema.json").write_text(json.dumps(SCHEMA, indent=2) + "\n")
    for path in DOCS.rglob("*.md"):
        path.write_text(renewed(path.read_text()))


if __name__ == "__main__":
    main()
