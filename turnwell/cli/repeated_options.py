"""Refuses what is given twice on a command line, where click would silently keep only the last value."""

from collections.abc import Iterable

import click


def refuse_repeated_options(command: click.Command) -> None:
    """Adds the check to a command of any class, since the portal defines commands of its own."""
    parse_args = command.parse_args

    def check_and_parse_args(ctx: click.Context, args: list[str]) -> list[str]:
        check_repeated_options(ctx, args)
        return parse_args(ctx, args)

    command.parse_args = check_and_parse_args  # type: ignore[method-assign]


def check_repeated_options(context: click.Context, args: list[str]) -> None:
    if context.resilient_parsing:  # A shell is asking for completions.
        return
    for option, times in _count_options(context, args).items():
        if times < 2 or option.multiple or option.count:
            continue
        if option.secondary_opts:
            raise click.UsageError(f"Give {option.opts[-1]} or {option.secondary_opts[-1]}, once.", context)
        if not option.is_flag:
            name = max(option.opts, key=len)
            message = f"{name} is given {times} times, and takes one value. Give it once, or run the command for each."
            raise click.UsageError(message, context)


def _count_options(context: click.Context, args: list[str]) -> dict[click.Option, int]:
    """Parses the arguments with a copy of the command in which every option collects all its uses.

    Errors are ignored here, since the real command's parser reports them afterwards.
    """
    options = [param for param in context.command.get_params(context) if isinstance(param, click.Option)]
    copies: list[click.Parameter] = []
    for index, option in enumerate(options):
        names = [f"option_{index}", *option.opts, *option.secondary_opts]
        if option.is_flag or option.count:
            copies.append(click.Option(names, count=True))
        else:
            copies.append(click.Option(names, multiple=True, nargs=option.nargs, type=click.UNPROCESSED))
    parsed = click.Command(None, params=copies, add_help_option=False).make_context(
        None, list(args), resilient_parsing=True, allow_interspersed_args=context.allow_interspersed_args
    )
    counts = {}
    for index, option in enumerate(options):
        uses = parsed.params[f"option_{index}"] or 0
        counts[option] = uses if isinstance(uses, int) else len(uses)
    return counts


def unique_pairs(pairs: Iterable[tuple[str, str]], hint: str) -> dict[str, str]:
    """The pairs as a mapping. `hint` names the option in the error for a name that has two values."""
    mapping: dict[str, str] = {}
    for name, value in pairs:
        if mapping.setdefault(name, value) != value:
            raise click.BadParameter(f"{name} is given twice, with different values. Give it once.", param_hint=hint)
    return mapping


def split_pairs(assignments: Iterable[str]) -> list[tuple[str, str]]:
    """Splits arguments of the form NAME=VALUE."""
    parts = (assignment.partition("=") for assignment in assignments)
    return [(name, value) for name, _, value in parts]
