"""Numbers, lists and other people's text inside a sentence."""

from collections.abc import Sequence


def count(number: int, noun: str) -> str:
    """`1 pod`, `1,200 pods`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def series(names: Sequence[str], *, most: int = 3) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def printable(text: str) -> str:
    """With control and direction characters spelt out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
