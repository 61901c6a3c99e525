"""Refuses a typed number whose only point or comma could mark either thousands or decimals, such as 20.000."""

import math
import re

from turnwell.errors import quoted

_AMBIGUOUS = re.compile(r"([+-]?[1-9][0-9]{0,2})([.,])([0-9]{3})")


def is_ambiguous(text: str, maximum: float = math.inf) -> bool:
    """`maximum` is the largest value that the field takes. A reading as thousands that exceeds it cannot be meant."""
    match = _AMBIGUOUS.fullmatch(text)
    return bool(match and abs(int(match[1] + match[3])) <= maximum)


def refuse_ambiguous(text: str, maximum: float = math.inf, *, unit: str = "", is_whole: bool = False) -> None:
    """Raises a `ValueError` that offers an unambiguous spelling of each possible reading."""
    if not is_ambiguous(text, maximum):
        return
    before, after = re.split("[.,]", text)
    spellings = [before + after]
    if after == "000":
        spellings.append(before)
    elif not is_whole:
        decimals = after.rstrip("0") if after.endswith("0") else f"{after}0"
        spellings.append(f"{before}.{decimals}")
    advice = " or ".join(spelling + unit for spelling in spellings)
    raise ValueError(f"{quoted(text + unit)} could be thousands or decimals, so it is ambiguous. Write {advice}.")


def refuse_ambiguous_decimal(value: object, maximum: float = math.inf) -> None:
    """Checks a field in which three decimals are usual, such as a price. A JSON number is never ambiguous.

    Programs, and the portal's own forms and files, write 3.673 but never 1.500. So only the second kind is refused.
    """
    if isinstance(value, str) and ("," in value or value.strip().endswith("0")):
        refuse_ambiguous(value.strip(), maximum)
