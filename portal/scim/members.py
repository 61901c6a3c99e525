"""Applies a patch to a group's members as a set of ids, which stays quick in a group of thousands."""

import re
from typing import Any

from scim2_models import InvalidPathException, InvalidValueException, Path
from scim2_models.path import CompareOperator, Comparison, FilterNode, LogicalExpr, LogicalOperator

from portal.scim.payloads import Operation, get_attribute
from portal.scim.schemas import GroupResource

_MEMBERS_PATH = re.compile(rf"({re.escape(str(GroupResource.__schema__))}:)?members\b", re.IGNORECASE)
_PATH_ADVICE = 'Use the path `members`, or remove with `members[value eq "ID"]`.'


def is_on_members(operation: Operation) -> bool:
    return bool(_MEMBERS_PATH.match(operation.path or ""))


def member_keys(value: Any) -> set[str]:
    members = [] if value is None else value if isinstance(value, list) else [value]
    keys = [get_attribute(member, "value") if isinstance(member, dict) else None for member in members]
    if not all(isinstance(key, str) for key in keys):
        raise InvalidValueException(detail="Each of `members` must be an object with a user's id as its `value`.")
    return {str(key) for key in keys}


def patch_members(keys: set[str], operations: list[Operation]) -> set[str]:
    keys = set(keys)
    for op, text, value in operations:
        path: Path[Any] = Path(text or "")
        if len(path.parts) > 1 or (path.value_filter and op != "remove"):
            raise InvalidPathException(detail=_PATH_ADVICE)
        if path.value_filter:
            keys -= _selected_keys(path.value_filter)
        elif op == "add":
            keys |= member_keys(value)
        elif op == "replace":
            keys = member_keys(value)
        elif value is None:
            keys.clear()
        else:
            keys -= member_keys(value)
    return keys


def _selected_keys(node: FilterNode) -> set[str]:
    if isinstance(node, LogicalExpr) and node.op is LogicalOperator.or_:
        return set().union(*map(_selected_keys, node.terms))
    if isinstance(node, Comparison) and node.op is CompareOperator.eq and str(node.attr_path).lower() == "value":
        return {str(node.value)}
    raise InvalidPathException(detail=_PATH_ADVICE)
