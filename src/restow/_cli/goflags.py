"""Flags as Go programs spell them: `-v=3`, `--dry-run=true`, `--dry_run`, `--interval 1h30m`."""

from collections.abc import Iterable
from typing import Any

import click

from restow._base.clock import parse_duration

_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "FALSE", "False"), False
)


class GoCommand(click.Command):
    """A command that rewrites Go's spellings into click's before it parses them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # completion sees half-written flags
            args = _rewrite(args, self.get_params(ctx), ctx)
        return super().parse_args(ctx, args)


class _Duration(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = parse_duration(value) if isinstance(value, str) else float(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if seconds < 0:
            self.fail(f'"{value}" is negative', param, ctx)
        return seconds


DURATION = _Duration()


def parse_boolean(text: str) -> bool:
    if text not in _BOOLEANS:
        raise ValueError(f'"{text}" is neither true nor false')
    return _BOOLEANS[text]


def comma_separated(values: Iterable[str]) -> list[str]:
    """The items of a list flag, which may be repeated and may hold commas."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _rewrite(args: list[str], params: list[click.Parameter], ctx: click.Context) -> list[str]:
    options = {
        spelling.lstrip("-"): (spelling, param.is_flag)
        for param in params
        if isinstance(param, click.Option)
        for spelling in sorted(param.opts, key=len)  # of -v and --v, the long one stays
    }
    rewritten: list[str] = []
    words = iter(args)
    for word in words:
        name, has_value, value = word.partition("=")
        known = options.get(name.lstrip("-").replace("_", "-")) if name.startswith("-") else None
        if word == "--":
            rewritten += [word, *words]
        elif known is None:
            rewritten.append(word)
        elif known[1]:
            # click has no `--flag=false`, so a false switch takes back any earlier true one.
            rewritten = [earlier for earlier in rewritten if earlier != known[0]]
            try:
                rewritten += [known[0]] if not has_value or parse_boolean(value) else []
            except ValueError as error:
                raise click.BadParameter(str(error), ctx, param_hint=known[0]) from None
        else:
            given = value if has_value else next(words, None)
            if given is None or not known[0].startswith("--"):  # click reads -o=json as "=json"
                rewritten += [known[0]] if given is None else [known[0], given]
            else:
                rewritten.append(f"{known[0]}={given}")
    return rewritten
