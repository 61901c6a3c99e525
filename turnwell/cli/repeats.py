"""Refuses what is given twice on a command line, where otherwise only the last would count."""

from collections import Counter
from collections.abc import Iterable

import click


def refuse_repeated_options(command: click.Command) -> None:
    """For a command, and all commands below it."""
    parse_args = command.parse_args

    def parse_checked_args(ctx: click.Context, args: list[str]) -> list[str]:
        check_options(ctx, args)
        return parse_args(ctx, args)

    command.parse_args = parse_checked_args  # type: ignore[method-assign]
    for inner in getattr(command, "commands", {}).values():
        refuse_repeated_options(inner)


def check_options(ctx: click.Context, args: list[str]) -> None:
    if ctx.resilient_parsing:  # a shell is asking for completions
        return
    _, _, in_order = ctx.command.make_parser(ctx).parse_args(list(args))  # the parser uses its list up
    for option, times in Counter(in_order).items():
        if times == 1 or not isinstance(option, click.Option) or option.multiple or option.count:
            continue
        if option.secondary_opts:
            raise click.UsageError(f"Give {option.opts[-1]} or {option.secondary_opts[-1]}, once.", ctx)
        if not option.is_flag:
            name = max(option.opts, key=len)
            raise click.UsageError(
                f"{name} is given {times} times, and takes one value. Give it once, or run the command for each.", ctx
            )


def unique_pairs(pairs: Iterable[tuple[str, str]], hint: str) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for name, value in pairs:
        if mapping.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} is given twice, with different values. Give it once.", param_hint=hint)
    return mapping


def split_pairs(texts: Iterable[str]) -> list[tuple[str, str]]:
    """From NAME=VALUE."""
    return [(name, value) for name, _, value in (text.partition("=") for text in texts)]
