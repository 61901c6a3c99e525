"""The hyperparameters of a search: their ranges, a grid over them, and draws from them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Annotated, Any, Literal

from pydantic import Field

from turnwell.errors import FieldErrors, Invalid, quoted, suggest_names
from turnwell.schema import Spec, any_case, decimal_number, whole_number

Path = tuple[str, ...]
Values = dict[str, Any]

CONST, CATEGORICAL, INT, DOUBLE, LOG = "const", "categorical", "int", "double", "log"
FIELDS = {
    CONST: ("val",),
    CATEGORICAL: ("vals",),
    INT: ("minval", "maxval", "count"),
    DOUBLE: ("minval", "maxval", "count"),
    LOG: ("minval", "maxval", "base", "count"),
}


class _Leaf(Spec):
    type: Annotated[Literal["const", "categorical", "int", "double", "log"], any_case]
    val: Any = None
    vals: Annotated[list[Any], Field(min_length=1)] | None = None
    minval: Annotated[float, decimal_number(-1e300, 1e300)] | None = None
    maxval: Annotated[float, decimal_number(-1e300, 1e300)] | None = None
    base: Annotated[float, decimal_number()] | None = None
    count: Annotated[int, whole_number(1, 10**18 - 1)] | None = None


@dataclass(frozen=True)
class Parameter:
    path: Path
    kind: str
    choices: tuple[Any, ...] = ()  # a constant has one
    low: float = 0  # of a log range, these two are exponents
    high: float = 0
    base: float = 10
    count: int | None = None

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value."""
        ends = (self.base**self.low, self.base**self.high) if self.kind == LOG else (self.low, self.high)
        return min(ends), max(ends)

    @property
    def grid_size(self) -> int:
        count = len(self.choices) or self.count or 0
        return min(count, int(self.high - self.low) + 1) if self.kind == INT else count

    def grid_value(self, index: int) -> Any:
        if self.choices:
            return self.choices[index]
        span, size = self.high - self.low, self.grid_size
        place = self.low + (index * span / (size - 1) if size > 1 else span / 2)
        if self.kind == INT:
            return int(math.copysign(math.floor(abs(place) + 0.5), place))  # halves go away from zero
        return float(f"{self.base**place if self.kind == LOG else place:.15g}")  # 0.3, not 0.30000000000000004

    def draw(self, dice: Random) -> Any:
        if self.choices:
            return dice.choice(self.choices)
        if self.kind == INT:
            return dice.randint(int(self.low), int(self.high))
        place = dice.uniform(self.low, self.high)
        return self.base**place if self.kind == LOG else place

    def value_in(self, values: Values) -> Any:
        found: Any = values
        for part in self.path:
            found = found[part]
        return found


@dataclass(frozen=True)
class Space:
    parameters: tuple[Parameter, ...]

    @classmethod
    def parse(cls, document: Mapping[str, Any], warnings: list[str]) -> "Space":
        problems = FieldErrors()
        parameters = tuple(_parameters(document, (), problems, warnings))
        problems.raise_if_any()
        return cls(parameters)

    @property
    def searched(self) -> list[Parameter]:
        return [each for each in self.parameters if len(each.choices) != 1]

    def grid_size(self) -> int:
        problems = FieldErrors()
        for each in self.parameters:
            if not each.grid_size:
                problems.add(f"{each.name}.count", "A grid needs to know how many values to take from this range.")
        problems.raise_if_any()
        return math.prod(each.grid_size for each in self.parameters) if self.parameters else 0

    def grid_point(self, index: int) -> Values:
        """The last parameter varies fastest."""
        values = []
        for each in reversed(self.parameters):
            index, own = divmod(index, each.grid_size)
            values.append(each.grid_value(own))
        return self.nested(values[::-1])

    def draw(self, dice: Random) -> Values:
        return self.nested([each.draw(dice) for each in self.parameters])

    def nested(self, values: list[Any]) -> Values:
        """From one value for each parameter."""
        top: Values = {}
        for each, value in zip(self.parameters, values, strict=True):
            group = top
            for part in each.path[:-1]:
                group = group.setdefault(part, {})
            group[each.path[-1]] = value
        return top


def flattened(values: Mapping[str, Any], prefix: str = "") -> Values:
    flat: Values = {}
    for name, value in values.items():
        flat |= flattened(value, f"{prefix}{name}.") if value and isinstance(value, dict) else {prefix + name: value}
    return flat


def warnings_of_lists(group: Mapping[str, Any], above: str = "hyperparameters") -> Iterator[str]:
    """Other tools search over a plain list. In this format it is one constant, which every trial gets whole."""
    for name, value in group.items():
        if isinstance(value, list) and len(value) > 1:
            yield (
                f"{above}.{name} is a list, so it is a constant: every trial gets the whole list. To try each value, "
                "write {type: categorical, vals: [...]}. To keep it as it is, write {type: const, val: [...]}."
            )
        elif isinstance(value, dict) and "type" not in {key.strip().lower() for key in value}:
            # `vals` without a type has a warning of its own.
            members = {key: inner for key, inner in value.items() if key.strip().lower() != "vals"}
            yield from warnings_of_lists(members, f"{above}.{name}")


def _parameters(
    group: Mapping[str, Any], above: Path, problems: FieldErrors, warnings: list[str]
) -> Iterator[Parameter]:
    for name, value in group.items():
        path = (*above, name)
        if not value or not isinstance(value, dict):
            yield Parameter(path, CONST, (value,))
            continue
        keys = {key.strip().lower() for key in value}
        if "type" in keys:
            with problems.under(".".join(path)):
                yield _parameter(path, value, warnings)
            continue
        if keys >= {"minval", "maxval"} or "vals" in keys:
            warnings.append(f"hyperparameters.{'.'.join(path)} has no type, so it is a group of constants.")
        yield from _parameters(value, path, problems, warnings)


def _parameter(path: Path, document: dict[str, Any], warnings: list[str]) -> Parameter:
    kind = next(str(value).strip().lower() for key, value in document.items() if key.strip().lower() == "type")
    if kind not in FIELDS:
        raise Invalid.at("type", f"{quoted(kind)} is not a type. Choose from: {', '.join(FIELDS)}.")
    known = ("type", *FIELDS[kind])
    leaf = _Leaf.parse({key: value for key, value in document.items() if key.strip().lower() in known})
    for key in (key for key in document if key.strip().lower() not in known):
        warnings.append(f"hyperparameters.{'.'.join(path)}.{key} is ignored. {suggest_names(key, known)}")
    if kind == CONST and "val" in leaf.model_fields_set:
        return Parameter(path, kind, (leaf.val,))
    if missing := [field for field in FIELDS[kind] if field != "count" and getattr(leaf, field) is None]:
        raise Invalid({field: [f"A {kind} hyperparameter needs this."] for field in missing})
    if leaf.vals:
        return Parameter(path, kind, tuple(leaf.vals))
    assert leaf.minval is not None
    assert leaf.maxval is not None
    low, high, base = leaf.minval, leaf.maxval, leaf.base
    if low >= high:
        raise Invalid.at("minval", f"{low:g} is not below maxval, {high:g}. For one value, write the value alone.")
    if kind == INT and not all(end.is_integer() and abs(end) <= 2**53 for end in (low, high)):
        raise Invalid.at("", "The ends of an int range are whole numbers, up to 2^53. For fractions, use type double.")
    if base is not None and (base <= 0 or base == 1):
        raise Invalid.at("base", "A base is above 0, and is not 1.")
    if base and max(-low, high) * abs(math.log10(base)) > 300:
        raise Invalid.at("", "The ends of a log range are exponents, and these give numbers too large or too small.")
    if base and 0 < low < 0.01 and high <= 1:
        warnings.append(
            f"hyperparameters.{'.'.join(path)} runs from {base**low:g} to {base**high:g}, since the ends of a log "
            f"range are exponents. For {low:g}, write minval: {math.log(low, base):.3g}."
        )
    return Parameter(path, kind, (), low, high, base or 10, leaf.count)
