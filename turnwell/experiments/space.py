"""The hyperparameters of a search: their ranges, the grid over them, and random draws from them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random
from typing import Annotated, Any, Literal

from pydantic import Field

from turnwell.errors import FieldErrors, Invalid, quoted, suggest_names
from turnwell.schema import Spec, any_case, decimal_number, whole_number

ParameterPath = tuple[str, ...]  # The names of the groups that hold a hyperparameter, and then its own.
Values = dict[str, Any]  # One trial's hyperparameters, nested as in the file.

CONST = "const"
CATEGORICAL = "categorical"
INT = "int"
DOUBLE = "double"
LOG = "log"
FIELDS_BY_TYPE = {
    CONST: ("val",),
    CATEGORICAL: ("vals",),
    INT: ("minval", "maxval", "count"),
    DOUBLE: ("minval", "maxval", "count"),
    LOG: ("minval", "maxval", "base", "count"),
}


class _ParameterSpec(Spec):
    type: Annotated[Literal["const", "categorical", "int", "double", "log"], any_case]
    val: Any = None
    vals: Annotated[list[Any], Field(min_length=1)] | None = None
    minval: Annotated[float, decimal_number(-1e300, 1e300)] | None = None
    maxval: Annotated[float, decimal_number(-1e300, 1e300)] | None = None
    base: Annotated[float, decimal_number()] | None = None
    count: Annotated[int, whole_number(1, 10**18 - 1)] | None = None


@dataclass(frozen=True)
class Parameter:
    path: ParameterPath
    kind: str
    choices: tuple[Any, ...] = ()  # A constant has one choice, and a range has none.
    low: float = 0  # In a log range, `low` and `high` are exponents of `base`.
    high: float = 0
    base: float = 10
    count: int | None = None  # How many values a grid takes from a range.

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value of a range."""
        ends = self._value_at(self.low), self._value_at(self.high)
        return min(ends), max(ends)

    @property
    def grid_size(self) -> int:
        count = len(self.choices) or self.count or 0
        return min(count, int(self.high - self.low) + 1) if self.kind == INT else count

    def grid_value(self, index: int) -> Any:
        if self.choices:
            return self.choices[index]
        span = self.high - self.low
        offset = index * span / (self.grid_size - 1) if self.grid_size > 1 else span / 2
        position = self.low + offset
        if self.kind == INT:
            return int(math.copysign(math.floor(abs(position) + 0.5), position))  # Halves round away from zero.
        return float(f"{self._value_at(position):.15g}")  # This gives 0.3 in place of 0.30000000000000004.

    def draw(self, rng: Random) -> Any:
        if self.choices:
            return rng.choice(self.choices)
        if self.kind == INT:
            return rng.randint(int(self.low), int(self.high))
        return self._value_at(rng.uniform(self.low, self.high))

    def value_in(self, values: Values) -> Any:
        value: Any = values
        for name in self.path:
            value = value[name]
        return value

    def _value_at(self, position: float) -> float:
        return self.base**position if self.kind == LOG else position


@dataclass(frozen=True)
class SearchSpace:
    parameters: tuple[Parameter, ...]

    @classmethod
    def parse(cls, document: Mapping[str, Any], warnings: list[str]) -> "SearchSpace":
        """Appends to `warnings` what looks like a mistake but can be run."""
        errors = FieldErrors()
        parameters = tuple(_parse_group(document, (), errors, warnings))
        errors.raise_if_any()
        return cls(parameters)

    @property
    def searched(self) -> list[Parameter]:
        """The parameters that are not constants."""
        return [parameter for parameter in self.parameters if len(parameter.choices) != 1]

    def grid_size(self) -> int:
        errors = FieldErrors()
        for parameter in self.parameters:
            if not parameter.grid_size:
                errors.add(f"{parameter.name}.count", "A grid needs to know how many values to take from this range.")
        errors.raise_if_any()
        return math.prod(parameter.grid_size for parameter in self.parameters) if self.parameters else 0

    def grid_point(self, index: int) -> Values:
        """The last parameter varies fastest."""
        values = []
        for parameter in reversed(self.parameters):
            index, value_index = divmod(index, parameter.grid_size)
            values.append(parameter.grid_value(value_index))
        return self.nested(values[::-1])

    def draw(self, rng: Random) -> Values:
        return self.nested([parameter.draw(rng) for parameter in self.parameters])

    def nested(self, values: list[Any]) -> Values:
        """Arranges one value for each parameter in the file's groups."""
        root: Values = {}
        for parameter, value in zip(self.parameters, values, strict=True):
            group = root
            for name in parameter.path[:-1]:
                group = group.setdefault(name, {})
            group[parameter.path[-1]] = value
        return root


def flatten_values(values: Mapping[str, Any], prefix: str = "") -> Values:
    """Replaces groups with dotted names, such as `optimizer.rate`."""
    flat: Values = {}
    for name, value in values.items():
        if value and isinstance(value, dict):
            flat |= flatten_values(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def plain_list_warnings(group: Mapping[str, Any], parent: str = "hyperparameters") -> Iterator[str]:
    """Other tools search over a plain list. In this format it is one constant, which every trial gets whole."""
    for name, value in group.items():
        if isinstance(value, list) and len(value) > 1:
            yield (
                f"{parent}.{name} is a list, so it is a constant: every trial gets the whole list. To try each value, "
                "write {type: categorical, vals: [...]}. To keep it as it is, write {type: const, val: [...]}."
            )
        elif isinstance(value, dict) and "type" not in {key.strip().lower() for key in value}:
            # `vals` without a type gets its own warning from `_parse_group`.
            members = {key: member for key, member in value.items() if key.strip().lower() != "vals"}
            yield from plain_list_warnings(members, f"{parent}.{name}")


def _parse_group(
    group: Mapping[str, Any], parent: ParameterPath, errors: FieldErrors, warnings: list[str]
) -> Iterator[Parameter]:
    for name, value in group.items():
        path = (*parent, name)
        if not value or not isinstance(value, dict):
            yield Parameter(path, CONST, choices=(value,))
            continue
        keys = {key.strip().lower() for key in value}
        if "type" in keys:
            with errors.under(".".join(path)):
                yield _parse_parameter(path, value, warnings)
            continue
        if keys >= {"minval", "maxval"} or "vals" in keys:
            warnings.append(f"hyperparameters.{'.'.join(path)} has no type, so it is a group of constants.")
        yield from _parse_group(value, path, errors, warnings)


def _parse_parameter(path: ParameterPath, document: dict[str, Any], warnings: list[str]) -> Parameter:
    kind = next(str(value).strip().lower() for key, value in document.items() if key.strip().lower() == "type")
    if kind not in FIELDS_BY_TYPE:
        raise Invalid.at("type", f"{quoted(kind)} is not a type. Choose from: {', '.join(FIELDS_BY_TYPE)}.")
    known = ("type", *FIELDS_BY_TYPE[kind])
    spec = _ParameterSpec.parse({key: value for key, value in document.items() if key.strip().lower() in known})
    for key in document:
        if key.strip().lower() not in known:
            warnings.append(f"hyperparameters.{'.'.join(path)}.{key} is ignored. {suggest_names(key, known)}")
    if kind == CONST and "val" in spec.model_fields_set:
        return Parameter(path, kind, choices=(spec.val,))
    missing = [field for field in FIELDS_BY_TYPE[kind] if field != "count" and getattr(spec, field) is None]
    if missing:
        raise Invalid({field: [f"A {kind} hyperparameter needs this."] for field in missing})
    if spec.vals:
        return Parameter(path, kind, choices=tuple(spec.vals))
    return _parse_range(path, spec, warnings)


def _parse_range(path: ParameterPath, spec: _ParameterSpec, warnings: list[str]) -> Parameter:
    low = spec.minval
    high = spec.maxval
    base = spec.base
    assert low is not None
    assert high is not None
    if low >= high:
        raise Invalid.at("minval", f"{low:g} is not below maxval, {high:g}. For one value, write the value alone.")
    if spec.type == INT and not all(end.is_integer() and abs(end) <= 2**53 for end in (low, high)):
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
    return Parameter(path, spec.type, low=low, high=high, base=base or 10, count=spec.count)
