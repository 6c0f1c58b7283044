"""The JSON Schema of a v1alpha2 policy, from the types that the checker reads.

msgspec's own generator can't say that a null means the default, or that `name` selects `args`.
"""

import ast
from collections.abc import Mapping
from inspect import cleandoc, getsource
from itertools import pairwise
from textwrap import dedent
from typing import Any

from msgspec import NODEFAULT, inspect

from restow._config.checker import type_info
from restow._config.located import Located
from restow._policy.args import StrategyArgs
from restow._policy.evictor import with_filters
from restow._policy.profiles import FILTERS
from restow._policy.settings import Settings
from restow._policy.v1alpha2 import API_VERSION, KIND, PolicyFile

Schema = dict[str, Any]

_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_SIMPLE: dict[type, str] = {
    inspect.BoolType: "boolean",
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
}


def policy_schema(strategies: Mapping[str, type[StrategyArgs]]) -> Schema:
    builder = _Builder()
    builder.schema(type_info(PolicyFile))
    root = builder.definitions.pop(PolicyFile.__name__)
    root["properties"].update(apiVersion={"const": API_VERSION}, kind={"const": KIND})
    root["properties"]["restow"] |= builder.schema(type_info(Settings))
    plugins = with_filters(strategies)
    config = builder.definitions["PluginConfig"]
    config["properties"]["name"] = {"enum": list(plugins)}
    config["required"] = ["name"]
    config["allOf"] = []
    for name, plugin in plugins.items():
        named = {"properties": {"name": {"const": name}}}
        args = {"properties": {"args": builder.schema(type_info(plugin))}}
        config["allOf"].append({"if": named, "then": args})
        builder.definitions[plugin.__name__]["properties"].update(apiVersion={}, kind={})
    allowed = {point: list(names) for point, names in FILTERS.items()}
    for name, strategy in strategies.items():
        allowed.setdefault(strategy.extension_point, []).append(name)
    points = builder.definitions["Plugins"]["properties"]
    for point, names in allowed.items():
        only = {"properties": {"enabled": {"items": {"enum": names}}}}
        points[point] = {"allOf": [points[point], only]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": KIND,
        **root,
        "type": "object",
        "required": ["apiVersion"],
        "definitions": dict(sorted(builder.definitions.items())),
    }


def _descriptions(section: type) -> dict[str, str]:
    """The string after each field of one of Restow's classes, by the field's name."""
    found = {}
    for each in reversed(section.__mro__):
        if each.__module__.startswith("restow."):
            body = ast.parse(dedent(getsource(each))).body[0]
            for pair in pairwise(ast.iter_child_nodes(body)):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


class _Builder:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def schema(self, kind: inspect.Type) -> Schema:
        if isinstance(kind, inspect.Metadata):
            return self.schema(kind.type) | (kind.extra_json_schema or {})
        if isinstance(kind, inspect.UnionType):
            members = [self.schema(each) for each in kind.types if each != inspect.NoneType()]
            return members[0] if len(members) == 1 else {"anyOf": members}
        if isinstance(kind, inspect.StructType):
            return self._reference(kind)
        if isinstance(kind, inspect.LiteralType):
            return {"enum": list(kind.values)}
        if isinstance(kind, inspect.DictType):
            return {"type": "object", "additionalProperties": self.schema(kind.value_type)}
        if isinstance(kind, inspect.CollectionType):
            return {"type": "array", "items": self.schema(kind.item_type)}
        if type(kind) in _SIMPLE:
            bounds = {word: getattr(kind, name, None) for name, word in _BOUNDS.items()}
            # A 64-bit bound is past what JSON tools keep exactly, and tells an author nothing.
            useful = {word: at for word, at in bounds.items() if at is not None and abs(at) < 2**53}
            return {"type": _SIMPLE[type(kind)], **useful}
        return dict(getattr(getattr(kind, "cls", Located), "json_schema", {}))

    def _reference(self, kind: inspect.StructType) -> Schema:
        name = kind.cls.__name__
        if name not in self.definitions:
            definition = self.definitions[name] = {}
            if description := kind.cls.__dict__.get("__doc__"):
                definition["description"] = cleandoc(description)
            definition["type"] = ["object", "null"]
            definition["properties"] = {each.encode_name: self._field(each) for each in kind.fields}
            descriptions = _descriptions(kind.cls)
            for each in kind.fields:
                if text := descriptions.get(each.name):
                    definition["properties"][each.encode_name]["description"] = text
            definition["additionalProperties"] = False
            if required := [each.encode_name for each in kind.fields if each.required]:
                definition["required"] = required
        return {"$ref": f"#/definitions/{name}"}

    def _field(self, field: inspect.Field) -> Schema:
        schema = self.schema(field.type)
        if field.required or "$ref" in schema:
            return schema
        if "type" in schema:
            schema["type"] = [schema["type"], "null"]
        if "enum" in schema:
            schema["enum"] = [*schema["enum"], None]
        if "anyOf" in schema:
            schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
        default = field.default
        if hasattr(default, "json_schema"):
            schema["default"] = str(default)
        elif default is not NODEFAULT and default not in (None, "", ()):
            schema["default"] = list(default) if isinstance(default, tuple) else default
        return schema
