"""Text for a comment on a pull request, in which names from a cluster never become markup."""

import re

from restow._base.phrases import printable

# No renderer makes a link, a mention, an emoji or markup of such a word.
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9,;%'=+()-]*|[0-9]+([./][0-9]+)*|")
_PARTS = re.compile(r"(\(?)(.*?)([.,:;)]*)")


def code(text: str) -> str:
    """Wrap text in a code span, inside which GitHub and GitLab interpret nothing."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text}{padding}{fence}"


def prose(text: str) -> str:
    """Put each unusual word in a code span, since a backslash does not stop a mention or a link."""
    return " ".join(map(_word, printable(text).split(" ")))


def _word(word: str) -> str:
    parts = _PARTS.fullmatch(word)
    assert parts
    before, middle, after = parts.groups()
    return word if _PLAIN.fullmatch(middle) else before + code(middle) + after
