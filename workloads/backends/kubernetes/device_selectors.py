"""Reads the CEL expressions by which a DeviceClass selects devices, as far as drivers' own classes and the usual
hand-written ones go: logic, comparisons, `in`, `has`, and the common methods of strings, quantities and versions.

That much of CEL is Python in all but three operators, so Python's parser reads it. Nothing is passed to `eval`.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from turnwell.quantities import parse_quantity

Device = Mapping[str, Any]  # CEL's `device`, with `driver`, and `attributes` and `capacity` by domain
_Expression = Callable[[Device], Any]

_TOKEN = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|//[^\n]*|&&|\|\||!(?!=)""")
_AS_PYTHON = {"&&": " and ", "||": " or ", "!": "~"}  # `~` binds as tightly as CEL's `!`, and `not` does not
_EVALUATION_ERRORS = LookupError, TypeError, ValueError, AttributeError, re.error


def parse_version(text: str) -> tuple[int, ...]:
    """A pre-release counts as its release."""
    return tuple(map(int, re.split("[-+]", text)[0].split(".")))


_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, container: item in container,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"quantity": parse_quantity, "semver": parse_version}
_METHODS: dict[str, Callable[..., Any]] = {
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": operator.contains,
    "matches": lambda text, pattern: bool(re.search(pattern, text)),
    "lowerAscii": str.lower,
    "upperAscii": str.upper,
    "compareTo": lambda left, right: (left > right) - (left < right),
    "isGreaterThan": operator.gt,
    "isLessThan": operator.lt,
    "major": operator.itemgetter(0),
    "minor": operator.itemgetter(1),
}


class _Unsupported(Exception):
    """The expression uses a part of CEL that is not read here."""


@lru_cache(maxsize=256)
def compile_selector(expression: str) -> Callable[[Device], bool] | None:
    """None if the expression cannot be read. A device for which it fails, as by lacking an attribute, is left out."""
    source = _TOKEN.sub(
        lambda token: "" if token[0].startswith("//") else _AS_PYTHON.get(token[0], token[0]), expression
    )
    try:
        evaluate = _compile(ast.parse(f"({source})", mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, _Unsupported):
        return None

    def selects(device: Device) -> bool:
        try:
            return evaluate(device) is True
        except _EVALUATION_ERRORS:
            return False

    return selects


def _compile(node: ast.expr) -> _Expression:
    match node:
        case ast.Name("device"):
            return lambda device: device
        case ast.Name("true" | "false" as word):
            return lambda _: word == "true"
        case ast.Constant(value):
            return lambda _: value
        case ast.List(items):
            return _applying(lambda *values: values, *items)
        case ast.Attribute(subject, name):
            return _applying(operator.itemgetter(name), subject)
        case ast.Subscript(subject, key):
            return _applying(operator.getitem, subject, key)
        case ast.UnaryOp(ast.Invert(), operand):
            return _applying(operator.not_, operand)
        case ast.UnaryOp(ast.USub(), operand):
            return _applying(operator.neg, operand)
        case ast.BoolOp(logic, operands):
            return _combining(list(map(_compile, operands)), decisive=isinstance(logic, ast.Or))
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
            return _applying(_COMPARISONS[type(comparison)], left, right)
        case ast.Call(ast.Name("has"), [ast.Attribute(subject, name)]):
            return _applying(lambda fields: name in fields, subject)
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return _applying(_FUNCTIONS[name], *arguments)
        case ast.Call(ast.Attribute(subject, name), arguments) if name in _METHODS:
            return _applying(_METHODS[name], subject, *arguments)
    raise _Unsupported


def _applying(function: Callable[..., Any], *nodes: ast.expr) -> _Expression:
    arguments = list(map(_compile, nodes))
    return lambda device: function(*(argument(device) for argument in arguments))


def _combining(operands: list[_Expression], *, decisive: bool) -> _Expression:
    """In CEL an operand that decides `&&` or `||` does so even if an earlier one has failed."""

    def evaluate(device: Device) -> bool:
        failure = None
        for operand in operands:
            try:
                if operand(device) is decisive:
                    return decisive
            except _EVALUATION_ERRORS as error:
                failure = error
        if failure:
            raise failure
        return not decisive

    return evaluate
