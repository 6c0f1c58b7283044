"""Print every command's flags and the signatures of `restow.plugins`, as JSON.

It imports nothing of the tests, so that a released Restow's Python can run it.
"""

import inspect
import json

import click

from restow import plugins
from restow._cli.dispatch import root

# What docs/reference/python.md lets a package call, and the parameters that it documents.
CONSTRUCTORS = {"Check": 3, "Complaint": 4, "Nomination": 2, "Problem": 2, "Wait": 2}
METHODS = {
    "Api": "bind request",
    "ClusterState": "pod pods pods_on",
    "Judgement": "reasons",
    "Plugin": "pre_enqueue queue_sort pre_filter filter post_filter pre_score score normalize"
    " reserve unreserve permit pre_bind bind post_bind problems",
    "Profile": "feasible",
    "Strategy": "complaints problems",
    "View": "in_order pods protected warn",
}


def describe_flag(parameter):
    info = parameter.to_info_dict()
    if getattr(parameter.callback, "__name__", "") == "_only_one":
        info["multiple"] = False  # It collects repeats only to refuse them.
    kind, default = info["type"], info["default"]
    parts = [kind["name"], *(word for word in ("is_flag", "multiple") if info.get(word))]
    if info["nargs"] != 1:
        parts.append(f"nargs={info['nargs']}")
    if default and isinstance(default, str | int | float):
        parts.append(f"default={default}")
    return [" ".join(parts), *kind.get("choices", ())]


def describe_command(command):
    options = [it for it in command.params if isinstance(it, click.Option)]
    arguments = [it for it in command.params if isinstance(it, click.Argument)]
    return {
        **{name: describe_flag(it) for it in options for name in it.opts + it.secondary_opts},
        **{f"argument {at}": describe_flag(it) for at, it in enumerate(arguments)},
        "required": sum(it.required for it in command.params),
    }


def describe_call(function, documented=None):
    parameters = [it for it in inspect.signature(function).parameters.values() if it.name != "self"]
    return {
        **{
            f"{at}": f"{it.replace(annotation=it.empty)} {it.kind.name}"
            for at, it in enumerate(parameters[:documented])
        },
        "required": sum(it.default is it.empty for it in parameters),
    }


def describe():
    context = click.Context(root)
    commands = {name: root.get_command(context, name) for name in root.list_commands(context)}
    calls = {name: describe_call(getattr(plugins, name), n) for name, n in CONSTRUCTORS.items()}
    for owner, methods in METHODS.items():
        for name in methods.split():
            calls[f"{owner}.{name}"] = describe_call(getattr(getattr(plugins, owner), name))
    return {
        "commands": {name: describe_command(command) for name, command in commands.items()},
        "names": [name for name in plugins.__all__ if hasattr(plugins, name)],
        "concerns": [concern.name for concern in plugins.Concern],
        "calls": calls,
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
