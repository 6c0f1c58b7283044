"""A value from a YAML or JSON file that remembers where and how it was written."""

import re
from dataclasses import dataclass, replace
from typing import Any

Scalar = None | bool | int | float | str

_PATH_STEP = re.compile(r"\[([0-9]+)\]\.?")


@dataclass(slots=True, eq=False)
class Located:
    value: "Scalar | list[Located] | dict[str, Located]"
    line: int = 0  # of its key, where it has one
    text: str = ""  # a scalar as it was spelt: `no`, `010`
    block_line: int = 0  # where a `|` string starts, whose lines are then the file's own
    shadowed_line: int = 0  # of an earlier entry with the same key, which this one replaced
    aliased: bool = False  # an alias elsewhere refers to it

    @property
    def entries(self) -> "dict[str, Located]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> "list[Located]":
        return self.value if isinstance(self.value, list) else []

    def get(self, *keys: str) -> "Located":
        """The value under nested keys, or a null on the line of the last key that exists."""
        node = self
        for key in keys:
            node = node.entries.get(key) or Located(None, node.line)
        return node

    def without(self, *keys: str) -> "Located":
        kept = {key: node for key, node in self.entries.items() if key not in keys}
        return replace(self, value=kept) if self.entries else self

    def find(self, path: str) -> "Located":
        """The value at a path such as `a.b[0]`, or the last one on the way that exists."""
        if step := _PATH_STEP.match(path):
            index = int(step[1])
            return self.items[index].find(path[step.end() :]) if index < len(self.items) else self
        # Keys may hold dots, as in nvidia.com/gpu, so the path can't simply be split.
        keys = [key for key in self.entries if f"{path}.".startswith((f"{key}.", f"{key}["))]
        if not keys:
            return self
        key = max(keys, key=len)
        return self.entries[key].find(path[len(key) :].removeprefix("."))

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def children(self) -> "list[Located]":
        return [*self.entries.values(), *self.items]


def join_path(path: str, step: str) -> str:
    """`a` and `b` give `a.b`; `a` and `[0]` give `a[0]`."""
    return f"{path}.{step}" if path and step and not step.startswith("[") else path + step
