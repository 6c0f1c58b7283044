"""Resolve the nodes that a user names: one name, several names, or a label selector."""

import itertools
from collections.abc import Container, Iterable

from restow._base.errors import RestowError
from restow._base.phrases import closest, quoted
from restow._cluster.columns import NodeColumns
from restow._cluster.selectors import parse_selector


def all_named(nodes: NodeColumns, texts: Iterable[str], new: Container[str] = ()) -> list[str]:
    return sorted({name for text in texts for name in nodes_named(nodes, text, new)})


def nodes_named(nodes: NodeColumns, text: str, new: Container[str] = ()) -> list[str]:
    """Resolve names or a selector. A selector matches `new` nodes only if it matches no other."""
    if text in nodes.index:
        return [text]
    if not set(text) & set("=!()"):
        # `kubectl get nodes -o name` prints node/NAME, one to a line.
        names = [each.removeprefix("node/") for each in text.replace(",", " ").split()] or [text]
        for name in (name for name in names if name not in nodes.index):
            hint = f"; did you mean {match}?" if (match := closest(name, nodes.names)) else ""
            raise RestowError(f"the cluster has no node {quoted(name)}{hint}")
        return list(dict.fromkeys(names))
    names = nodes_selected(nodes, text)
    return [name for name in names if name not in new] or names


def nodes_selected(nodes: NodeColumns, text: str) -> list[str]:
    try:
        selected = nodes.selected(parse_selector(text))
    except ValueError as error:
        raise RestowError(str(error)) from None
    if not selected.any():
        raise RestowError(f"no node has the labels {quoted(text)}")
    return list(itertools.compress(nodes.names, selected))
