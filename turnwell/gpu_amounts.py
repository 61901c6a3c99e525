"""An amount of GPUs as people type it: a whole number, or a part of one GPU in hundredths."""

import math
import re
from fractions import Fraction

from turnwell.ambiguous_numbers import refuse_ambiguous
from turnwell.errors import quoted
from turnwell.quantities import WHOLE_GPU, as_gpus

MAX_GPUS = 100_000

_DECIMAL = r"(?:[0-9]{1,18}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
GPUS_PATTERN = rf"\+?(?:{_DECIMAL}(?: ?%)?|[0-9]{{1,6}} ?/ ?[1-9][0-9]{{0,5}})"
_DECIMAL_COMMA = re.compile(r"0?,([0-9]{1,2})")


def parse_gpus(value: object) -> int | float:
    """Reads 2, 0.25, .25, 1/4 or 25%. A whole number is returned as an integer."""
    text = " ".join(str(value).split())
    if isinstance(value, str):
        refuse_ambiguous(text, MAX_GPUS, is_whole=True)
    with_comma = _DECIMAL_COMMA.fullmatch(text)
    if with_comma:
        raise ValueError(f"{quoted(value)} could be a decimal or a list, so it is ambiguous. Write 0.{with_comma[1]}.")
    amount = None
    if re.fullmatch(GPUS_PATTERN, text):
        amount = Fraction(text.replace(" ", "").removesuffix("%")) / (100 if text.endswith("%") else 1)
    if amount is None or amount > MAX_GPUS:
        raise ValueError(
            f"{quoted(value)} is not a whole number from 0 to {MAX_GPUS:,}, or a part of one GPU such as 0.25."
        )
    if amount > 1 and amount.denominator > 1:
        raise ValueError(
            f"{quoted(value)} is more than one GPU, and only one can be split. Ask for {math.floor(amount)} or "
            f"{math.ceil(amount)}, or for a part of one such as 0.5."
        )
    hundredths = amount * WHOLE_GPU
    if hundredths.denominator > 1:
        nearest = [str(as_gpus(near)) for near in (math.floor(hundredths), math.ceil(hundredths)) if near]
        raise ValueError(f"{quoted(value)} is finer than hundredths of a GPU. Ask for {' or '.join(nearest)}.")
    return as_gpus(int(hundredths))


def split_gpus(amount: float) -> tuple[int, int]:
    """The GPUs that a worker sees, and the hundredths that it gets of each. So 0.25 is 1 and 25."""
    return (1, round(amount * WHOLE_GPU)) if 0 < amount < 1 else (int(amount), WHOLE_GPU)
