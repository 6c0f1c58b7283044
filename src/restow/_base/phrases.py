"""Parts of messages: numbers, lists, other people's text, and the likely fix for a wrong word."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_LONGEST_QUOTE = 60


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in `1 pod` or `1,200 pods`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def series(names: Sequence[str], *, most: int = 3) -> str:
    """Join names as in `a, b and c`, or `a, b and 7 more`."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def printable(text: str) -> str:
    """Escape control and text-direction characters, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def closest(word: str, choices: Iterable[str], likeness: float = 0.7) -> str | None:
    """The choice most like the word, whatever the case and the separators."""
    by_spelling = {_spelling(choice): choice for choice in choices}
    matches = get_close_matches(_spelling(word[:200]), by_spelling, n=1, cutoff=likeness)
    return by_spelling[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Advise on a wrong word: `did you mean X?` if a choice is close, or else list them all."""
    choices = list(choices)
    if match := closest(word, choices):
        return f"did you mean {match}?"
    return f"use {either(choices)}" if choices else "remove it"


def either(words: Iterable[str]) -> str:
    """Join words as in `a, b or c`."""
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def quoted(text: str) -> str:
    """Put a user's text in quotes, and cut it short enough for a message."""
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:_LONGEST_QUOTE]}..."'


def _spelling(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")
