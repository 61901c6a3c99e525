"""Reads requests' bodies, and rewrites what Entra ID and Okta send into the forms that RFC 7644 describes."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from scim2_models import (
    Context,
    InvalidSyntaxException,
    InvalidValueException,
    PatchOp,
    PayloadTooLargeException,
)

from portal.scim.schemas import EnterpriseUser, Json
from turnwell.documents import read_json
from turnwell.errors import Invalid, quoted

MAX_ATTRIBUTE_OPERATIONS = 200  # in one patch. Those on a group's members do not count
MAX_ATTRIBUTE_VALUES = 2000  # in one request, apart from a group's members

_ENTERPRISE = str(EnterpriseUser.__schema__).lower()
# Clients echo these, and Okta puts `id` into a patch. A password is never stored.
_IGNORED = {"id", "meta", "schemas", "groups", "password"}


class Operation(NamedTuple):
    op: str  # in lower case
    path: str | None
    value: Any


def read_body(body: bytes) -> Json:
    try:
        document = read_json(body)
    except Invalid as error:
        raise InvalidSyntaxException(detail=error.detail) from None
    if not isinstance(document, dict):
        raise InvalidSyntaxException(detail="The body must be a JSON object.")
    return _cleaned(document)


def get_attribute(document: Json, name: str) -> Any:
    """SCIM's attribute names match in any letter case."""
    return next((value for key, value in document.items() if key.lower() == name.lower()), None)


def parse_resource(model: Any, document: Json) -> Json:
    """The attributes of a POST or PUT, as they are stored."""
    attributes = {key: _with_manager(key, value) for key, value in document.items() if key.lower() not in _IGNORED}
    _require_few_values(attributes)
    attributes["schemas"] = [str(model.__schema__), *model.get_extension_models()]
    return _stored_form(model.model_validate(attributes, scim_ctx=Context.RESOURCE_CREATION_REQUEST))


def parse_operations(document: Json) -> list[Operation]:
    """An operation without a path becomes one for each of its keys, which Entra ID writes as paths."""
    operations = get_attribute(document, "Operations")
    if not operations or not isinstance(operations, list) or not all(isinstance(item, dict) for item in operations):
        raise InvalidSyntaxException(detail="A patch needs `Operations`, a list of one or more objects.")
    return [part for operation in operations for part in _split(operation)]


def apply_operations(model: Any, stored: Json, operations: list[Operation]) -> Json:
    if not operations:
        return stored
    if len(operations) > MAX_ATTRIBUTE_OPERATIONS:
        raise PayloadTooLargeException(detail=f"A patch can change at most {MAX_ATTRIBUTE_OPERATIONS} attributes.")
    _require_few_values([stored, *(operation.value for operation in operations)])
    message = {"schemas": [str(PatchOp.__schema__)], "Operations": [_standard_form(item) for item in operations]}
    resource = model.model_validate(stored)
    PatchOp[model].model_validate(message, scim_ctx=Context.RESOURCE_PATCH_REQUEST).patch(resource)
    return _stored_form(resource)


def require_length(name: str, value: str, limit: int) -> None:
    if len(value) > limit:
        raise InvalidValueException(detail=f"`{name}` is longer than the limit of {limit} characters.")


def _split(operation: Json) -> Iterator[Operation]:
    op = str(get_attribute(operation, "op")).lower()
    path = get_attribute(operation, "path")
    value = get_attribute(operation, "value")
    if op not in ("add", "remove", "replace"):
        raise InvalidValueException(detail=f"{quoted(op)} is no operation. Use add, remove or replace.")
    if path is not None and not isinstance(path, str):
        raise InvalidSyntaxException(detail="An operation's `path` must be text.")
    if op != "remove" and "value" not in map(str.lower, operation):
        raise InvalidValueException(detail=f"The operation {op} needs a `value`.")
    if path or op == "remove":
        yield Operation(op, path, value)
    elif isinstance(value, dict):
        yield from (Operation(op, key, item) for key, item in value.items() if key.lower() not in _IGNORED)
    else:
        raise InvalidValueException(detail="An operation without a `path` needs an object as its `value`.")


def _standard_form(operation: Operation) -> Json:
    op, path, value = operation
    if path and path.lower() == "manager":
        path = f"{EnterpriseUser.__schema__}:manager"
    if op == "remove":
        # Only a list selects what to remove. A single value merely repeats what is there.
        selects = isinstance(value, list) and not str(path).lower().endswith("manager")
        return {"op": op, "path": path} | ({"value": value} if selects else {})
    return {"op": "replace" if value is None else op, "path": path, "value": _with_manager(path or "", value)}


def _with_manager(path: str, value: Any) -> Any:
    """Entra ID sends a manager as a bare id, or as a list of one."""
    if path.lower() == _ENTERPRISE and isinstance(value, dict):
        return {key: _with_manager(f"{path}:{key}", item) for key, item in value.items()}
    if path.lower() != f"{_ENTERPRISE}:manager":
        return value
    if isinstance(value, list) and len(value) == 1:
        return value[0]
    return {"value": value} if isinstance(value, str) else value


def _stored_form(resource: Any) -> Json:
    return {key: value for key, value in resource.model_dump().items() if key not in _IGNORED}


def _cleaned(value: Any) -> Any:
    """Empty text becomes null, which is how providers mean it."""
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    if isinstance(value, str) and re.search("[\x00\ud800-\udfff]", value):
        raise InvalidValueException(detail="Text cannot hold a NUL character or half of a surrogate pair.")
    return None if value == "" else value


def _require_few_values(value: Any) -> None:
    if _count_values(value) > MAX_ATTRIBUTE_VALUES:
        raise PayloadTooLargeException(detail=f"A resource's attributes can hold {MAX_ATTRIBUTE_VALUES:,} values.")


def _count_values(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + sum(map(_count_values, value)) if isinstance(value, list) else 1
