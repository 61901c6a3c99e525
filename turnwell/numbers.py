"""Refuses a typed number whose one point or comma could mark thousands or decimals, such as 20.000."""

import math
import re

from turnwell.errors import quoted

_AMBIGUOUS = re.compile(r"([+-]?[1-9][0-9]{0,2})([.,])([0-9]{3})")


def is_ambiguous(text: str, most: float = math.inf) -> bool:
    """`most` is the largest value that the field takes. If the thousands would be more, they cannot be meant."""
    match = _AMBIGUOUS.fullmatch(text)
    return bool(match and abs(int(match[1] + match[3])) <= most)


def refuse_ambiguous(text: str, most: float = math.inf, *, unit: str = "", is_whole: bool = False) -> None:
    match = _AMBIGUOUS.fullmatch(text)
    if not match or not is_ambiguous(text, most):
        return
    before, _, after = match.groups()
    choices = [before + after]
    if after == "000":
        choices.append(before)
    elif not is_whole:
        choices.append(f"{before}.{after.rstrip('0')}" if after.endswith("0") else f"{before}.{after}0")
    advice = " or ".join(choice + unit for choice in choices)
    raise ValueError(f"{quoted(text + unit)} could be thousands or decimals, so it is ambiguous. Write {advice}.")


def refuse_ambiguous_decimal(value: object, most: float = math.inf) -> None:
    """For a field in which three decimals are usual, such as a price. A number that JSON has typed is never ambiguous.

    Programs, and the portal's own forms and files, write 3.673 but never 1.500. So only the second kind is refused.
    """
    if isinstance(value, str) and ("," in value or value.strip().endswith("0")):
        refuse_ambiguous(value.strip(), most)
