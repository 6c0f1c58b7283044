"""Immutable values that are cheap to hash, shared between records, and fit to key a cache."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar, TypeVarTuple, cast

import msgspec

_V = TypeVar("_V")
_Parts = TypeVarTuple("_Parts")
_H = TypeVar("_H", bound=Hashable)


class Value(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """An immutable record that is compared by content, so it can key a cache."""


class SlimValue(msgspec.Struct, frozen=True, gc=False):
    """A value of which there may be one for each pod. A cached hash would add some 50 bytes."""


class FrozenMap(dict[str, _V]):
    """A dict that nobody changes once it is built, so it can be hashed."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


Labels = FrozenMap[str]
Resources = FrozenMap[int]


def share(value: _H) -> _H:
    """Intern a value: return an equal one that other records already hold, if there is one."""
    return value


# Sharing only saves memory: nothing relies on identity. So the rarest values can be forgotten, and
# a long-running process stays flat. As a decorator, the cache would hide the function's types.
share = cast(Any, lru_cache(maxsize=8192)(share))

# The API server lists similar objects side by side, so a small cache spares nearly all the parsing.
_REMEMBERED = 512
_encode = msgspec.msgpack.Encoder().encode


def once_for_equal_input(read: Callable[[*_Parts], _V]) -> Callable[[*_Parts], _V]:
    """Cache a function whose arguments can't be hashed, by their MessagePack encoding."""
    answers: dict[bytes, _V] = {}

    def recall(*parts: *_Parts) -> _V:
        key = _encode(parts)
        answer = answers.get(key)
        if answer is None:
            if len(answers) > _REMEMBERED:
                answers.clear()
            answer = answers[key] = read(*parts)
        return answer

    return recall


class Recent(dict[Hashable, Any]):
    """A cache of limited size. When it is full, it drops the answer that was stored first."""

    __slots__ = ("_at_most", "_prepare")

    def __init__(self, at_most: int, prepare: Callable[[Any], Any] = lambda answer: answer) -> None:
        self._at_most, self._prepare = at_most, prepare  # each new answer goes through `prepare`

    def recall(self, key: Hashable, compute: Callable[[], _V]) -> _V:
        answer: _V = self.get(key, self)
        return self.keep(key, compute()) if answer is self else answer

    def keep(self, key: Hashable, answer: _V) -> _V:
        self[key] = answer = self._prepare(answer)
        if len(self) > self._at_most:
            del self[next(iter(self))]
        return answer
