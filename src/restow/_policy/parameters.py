"""Lay a release's parameters over its values, as `helm --set` does.

Argo CD lists them under `parameters`, and a k3s HelmChart maps them under `set`.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from restow._config.located import Located, Scalar

# The bounds are far above any policy's, and keep a hostile name from building a huge tree.
_KEY = r"(?:[^.\[\\]|\\.)+"
_INDEX = r"\[[0-9]{1,2}\]"
_NAME = re.compile(rf"{_KEY}(?:\.{_KEY}|{_INDEX}){{0,20}}")
_STEP = re.compile(rf"{_INDEX}|{_KEY}")
_WORDS: dict[str, Scalar] = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"0|[-+][0-9]{1,18}|[1-9][0-9]{0,17}")


class Parameter(NamedTuple):
    name: str
    value: Located
    is_text: bool = False

    @property
    def is_readable(self) -> bool:
        return bool(_NAME.fullmatch(self.name)) and not self.value.children()

    def applied_to(self, values: Located) -> Located:
        """Return a copy of the values with this parameter set, since aliases may share parts."""
        steps = [
            int(step[1:-1]) if step.startswith("[") else _unescaped(step)
            for step in _STEP.findall(self.name)
        ]
        text = self.value.text
        if text.startswith("{") and text.endswith("}"):
            items = [self._scalar(item) for item in re.split(r"(?<!\\),", text[1:-1])]
            return _set(values, steps, Located(items, self.value.line))
        return _set(values, steps, self._scalar(text))

    def _scalar(self, written: str) -> Located:
        text = _unescaped(written)
        value = int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text.lower(), text)
        return Located(text if self.is_text else value, self.value.line, text)


def parameters_of(release: Located) -> Iterator[Parameter]:
    for each in release.get("parameters").items:
        is_text = each.get("forceString").value is True
        yield Parameter(each.get("name").text, each.get("value"), is_text)
    for name, value in release.get("set").entries.items():
        yield Parameter(name, value)


def _set(node: Located, steps: list[str | int], value: Located) -> Located:
    if not steps:
        return value
    step, *rest = steps
    blank = Located(None, value.line)
    holder = node if node.children() else blank
    if isinstance(step, str):
        child = _set(holder.entries.get(step, blank), rest, value)
        return replace(holder, value=holder.entries | {step: child})
    items = holder.items + [blank] * (step + 1 - len(holder.items))
    items[step] = _set(items[step], rest, value)
    return replace(holder, value=items)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)
