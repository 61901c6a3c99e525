"""The dimensions by which a report's rows are told apart, and the text that names them."""

from typing import Annotated

from pydantic import AfterValidator

from turnwell.errors import quoted
from turnwell.label_selectors import split_selectors
from turnwell.labels import normalize_key
from turnwell.schema import single_line

MAX_DIMENSIONS = 6
MAX_LABEL_FILTERS = 10
LABEL_PREFIX = "label:"
# The column of an attempt behind each dimension, apart from labels.
COLUMNS = {"department": "path", "project": "project", "person": "requester", "pool": "pool", "workload": "workload"}


def label_key_of(dimension: str) -> str:
    """Empty unless the dimension is a label."""
    return dimension.removeprefix(LABEL_PREFIX) if dimension.startswith(LABEL_PREFIX) else ""


def _parse_dimension(text: str) -> str:
    kind, colon, key = (part.strip() for part in text.partition(":"))
    if kind.lower() == "label" and key and "=" not in key:
        return LABEL_PREFIX + normalize_key(key)
    if kind.lower() in COLUMNS and not colon:
        return kind.lower()
    choices = ", ".join(map(quoted, COLUMNS))
    raise ValueError(f"{quoted(text)} is not allowed here. Choose {choices} or 'label:KEY', or several with commas.")


def _parse_dimensions(text: str) -> str:
    names = [part.strip() for part in text.split(",") if part.strip()] or [text]
    dimensions = dict.fromkeys(map(_parse_dimension, names))
    if len(dimensions) > MAX_DIMENSIONS:
        raise ValueError(f"A report has at most {MAX_DIMENSIONS} dimensions.")
    return ",".join(dimensions)


def _check_label_filter(text: str) -> str:
    selectors = split_selectors(text)
    if len(selectors) > MAX_LABEL_FILTERS:
        raise ValueError(f"At most {MAX_LABEL_FILTERS} labels can be given.")
    for selector in selectors:
        if selector.startswith("="):
            raise ValueError(f"{quoted(selector)} names no label. Write it like grant=A-17.")
    return text


Dimensions = Annotated[str, single_line(2000), AfterValidator(_parse_dimensions)]
LabelFilter = Annotated[str, single_line(4000), AfterValidator(_check_label_filter)]
