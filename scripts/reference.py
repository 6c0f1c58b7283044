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
from restow._scheduler_model import registry
from restow._scheduler_model.config import legacy
from restow._strategies import STRATEGIES

DOCS = Path(__file__).parents[1] / "docs"
SCHEMA = policy_schema(STRATEGIES)

_PART = re.compile(r"(<!-- made: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_SHARED_FLAGS = (
    "--snapshot",
    "--now",
    "--kubeconfig",
    "--context",
    "--policy-config-file",
    "--scheduler-config",
    "--apply",
)
# A flag is of the first topic that has the start of its name.
_TOPICS = {
    "Connection": ("--kubeconfig", "--client-connection"),
    "Leader election": ("--leader-elect",),
    "Logging": ("--v", "--log"),
    "Serving": ("--",),
}
_IGNORED = "Accepted, with no effect"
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


def has_default(option: click.Option) -> bool:
    return isinstance(option.default, str | int | float) and option.default not in ("", "0", 0)


def flag_row(option: click.Option) -> tuple[str, str]:
    value = option.metavar or ""
    if isinstance(option.type, click.Choice) and not value:
        value = "|".join(option.type.choices)
    *aliases, last = sorted(option.opts, key=len)
    flags = [*aliases, f"{last} {value}".strip()]
    meaning = re.sub(r"(?<![\w-])--[a-z][a-z-]*", r"`\g<0>`", option.help or "")
    if has_default(option) and "Default" not in meaning:
        meaning += f" Default: `{option.default}`."
    return ", ".join(f"`{flag}`" for flag in flags), meaning


def commands() -> str:
    rows = []
    for name, (_, summary) in COMMANDS.items():
        context = click.Context(command(name))
        usage = " ".join([name, *context.command.collect_usage_pieces(context)[1:]])
        output = options(name).get("--output")
        rows.append((f"`{usage}`", summary, ", ".join(output.type.choices) if output else ""))
    return table(("Command", "What it does", "`-o`, `--output`"), rows)


def shared_flags() -> str:
    return table(("Flag", "Meaning"), (flag_row(options("simulate")[it]) for it in _SHARED_FLAGS))


def own_options(name: str) -> list[click.Option]:
    """A command's options, but for those that another table of the page has."""
    elsewhere = {*_SHARED_FLAGS, "--output", *(process_options() if name == "run" else ())}
    return [it for flag, it in options(name).items() if flag not in elsewhere]


def flags(*names: str) -> str:
    if len(names) == 1:
        return table(("Flag", "Meaning"), map(flag_row, own_options(names[0])))
    rows = ((f"`{name}`", *flag_row(it)) for name in names for it in own_options(name))
    return table(("Command", "Flag", "Meaning"), rows)


def process_options() -> dict[str, click.Option]:
    """The options of `run` that any Kubernetes component has, and those that it only accepts."""
    common = options("schedule").keys() - {"--context", "--scheduler-config"}
    return {flag: it for flag, it in options("run").items() if flag in common or it.hidden}


def process_flags() -> str:
    """Name those options by topic, with their defaults. `restow run --help` explains them."""
    topics: dict[str, list[str]] = {topic: [] for topic in (*_TOPICS, _IGNORED)}
    for flag, option in process_options().items():
        topic = next(name for name, starts in _TOPICS.items() if flag.startswith(starts))
        default = f"={option.default}" if has_default(option) else ""
        *aliases, last = sorted(option.opts, key=len)
        spellings = (f"`{it}`" for it in (*aliases, last + default))
        topics[topic if option.expose_value else _IGNORED] += spellings
    return table(("Topic", "Flags"), ((name, ", ".join(it)) for name, it in topics.items()))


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
    """A default as a policy would spell it, or nothing if it is false, 0 or empty."""
    if value is True:
        return "true"
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]" if value else ""
    if isinstance(value, dict):
        pairs = ", ".join(f"{key}: {amount:g}" for key, amount in value.items())
        return f"{{{pairs}}}" if value else ""
    if isinstance(value, msgspec.Struct) or not value:
        return ""
    return str(value)


def keys(name: str) -> str:
    """The keys of a part of a policy. Those that narrow a strategy are in `strategies`."""
    section = _SECTIONS[name]
    properties = SCHEMA["definitions"].get(name, SCHEMA)["properties"]
    left_out = ("apiVersion", "kind", *(_SCOPE_KEYS if name in STRATEGIES else ()))
    rows = []
    for field in msgspec.structs.fields(section):
        if (key := field.encode_name) not in left_out:
            assert "description" in properties[key], f"describe {name}.{field.name} in the code"
            meaning = properties[key]["description"]
            if default := shown(getattr(section(), field.name)):
                meaning += f" Default: `{default}`."
            rows.append((f"`{key}`", meaning))
    return table(("Key", "Meaning"), rows)


def strategies() -> str:
    rows = []
    for name, strategy in STRATEGIES.items():
        taken = {field.encode_name for field in msgspec.structs.fields(strategy)}
        scope = ", ".join(f"`{key}`" for key in _SCOPE_KEYS if key in taken)
        rows.append((name, f"`{strategy.extension_point}`", scope))
    return table(("Strategy", "Goes under", "Is narrowed by"), sorted(rows, key=lambda it: it[1:]))


def scheduler_plugins() -> str:
    def with_arguments(plugin: type) -> str:
        taken = ", ".join(f"`{it.encode_name}`" for it in msgspec.structs.fields(plugin))
        return plugin.__name__ + (taken and f" ({taken})")

    priorities = (*legacy.RESOURCE_PRIORITIES, *legacy.PRIORITIES, legacy.CONSTANT_PRIORITY)
    rows = (
        ("Default plugins", ", ".join(map(with_arguments, registry.DEFAULTS))),
        ("Plugins that a profile may enable", ", ".join(it.__name__ for it in registry.OPTIONAL)),
        ("Predicates of a legacy `Policy`", ", ".join(legacy.PREDICATES)),
        ("Its priorities", ", ".join(priorities)),
    )
    return table(("Kind", "Names"), rows)


PARTS: dict[str, Callable[..., str]] = {
    each.__name__: each
    for each in (
        commands,
        shared_flags,
        flags,
        process_flags,
        schedule_flags,
        keys,
        strategies,
        scheduler_plugins,
    )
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
