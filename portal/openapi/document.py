"""Builds the OpenAPI document. docs/openapi.json is a copy, which bin/openapi renews."""

import json
import threading
from functools import cache
from typing import Any

from django.urls import URLResolver
from drf_spectacular.generators import SchemaGenerator

from portal.openapi.contents import TAGS
from portal.openapi.files import require_project_or_template
from portal.openapi.operations import SCHEMA_REF_PREFIX
from portal.openapi.shapes import without_keys

_DESCRIPTION = (
    "The API does everything that the portal's pages do. Send `Authorization: Bearer TOKEN` with each request. "
    "The request schemas show the usual spelling, but field names, choices and names match in any letter case. "
    "The schemas do not include rules that involve several fields."
)
_ERROR_DESCRIPTIONS = {
    400: "The input is not valid. `errors` names the fields.",
    401: "The token is missing, wrong or expired.",
    403: "The caller's roles, or the caller's address, do not allow the request.",
    404: "The object does not exist, or the caller may not see it.",
    409: "The object's state does not allow the request, or the `Idempotency-Key` was used for another request.",
    410: "The requested data has been deleted.",
    412: "`If-Match` does not match the object's current `ETag`.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    429: "The caller has sent too many requests. Wait as long as `Retry-After` says.",
    503: "The database, a cluster or a store did not answer. Try again.",
}
_ERROR_HEADERS = {
    401: {"WWW-Authenticate": {"description": "Always `Bearer`.", "required": True, "schema": {"type": "string"}}},
    429: {"Retry-After": {"description": "Seconds to wait.", "required": True, "schema": {"type": "integer"}}},
    503: {
        "Retry-After": {"description": "Seconds to wait. Sent only if nothing was done.", "schema": {"type": "integer"}}
    },
}
_PROBLEM = {
    "type": "object",
    "description": "An error, in the format of RFC 9457.",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string", "description": "The name of the HTTP status."},
        "status": {"type": "integer"},
        "detail": {"type": "string", "description": "What went wrong, and what to do about it."},
        "errors": {
            "type": "object",
            "description": "For invalid input, each field's errors under its dotted path, such as `resources.gpus`.",
            "additionalProperties": {"type": "array", "items": {"type": "string"}},
        },
    },
}
# Generated clients send a schema's defaults. In these schemas that would override a template or an earlier workload.
_SCHEMAS_WITHOUT_DEFAULTS = "WorkloadEntry", "WorkloadChanges", "PartialWorkload", "ProgramEntry", "ResourcesEntry"
_generator_lock = threading.Lock()  # the generator keeps state on the views' classes


def document() -> dict[str, Any]:
    with _generator_lock:
        return _generate_document()


def document_for_routes(patterns: list[URLResolver]) -> dict[str, Any]:
    """A bare document of a few routes, which is much quicker to generate than the whole one."""
    with _generator_lock:
        return SchemaGenerator(patterns=patterns).get_schema(public=True)


def as_file() -> str:
    return json.dumps(document(), indent=1, ensure_ascii=False) + "\n"


@cache
def _generate_document() -> dict[str, Any]:
    result = SchemaGenerator().get_schema(public=True)
    result["info"]["description"] = _DESCRIPTION
    operations = [operation for methods in result["paths"].values() for operation in methods.values()]
    used_tags = {tag for operation in operations for tag in operation["tags"]}
    result["tags"] = [{"name": name, "description": TAGS[name].description} for name in TAGS if name in used_tags]
    components = result["components"]
    _adjust_workload_schemas(components["schemas"])
    components["schemas"]["Problem"] = _PROBLEM
    components["schemas"] = dict(sorted(components["schemas"].items()))
    components["responses"] = {str(status): _error_response(status) for status in _ERROR_DESCRIPTIONS}
    return result


def _adjust_workload_schemas(schemas: dict[str, Any]) -> None:
    schemas["WorkloadEntry"] = require_project_or_template(schemas["WorkloadEntry"])
    changeable_fields = without_keys(schemas["WorkloadEntry"]["properties"], "template")
    schemas["WorkloadChanges"] = {
        "type": "object",
        "description": "Fields of a workload file that override those of another workload. Null removes a field.",
        "properties": changeable_fields | schemas["RetryEntry"]["properties"],
        "additionalProperties": False,
    }
    for name in _SCHEMAS_WITHOUT_DEFAULTS:
        fields = schemas[name]["properties"]
        schemas[name] = schemas[name] | {"properties": {key: without_keys(fields[key], "default") for key in fields}}


def _error_response(status: int) -> dict[str, Any]:
    response: dict[str, Any] = {"description": _ERROR_DESCRIPTIONS[status]}
    if status in _ERROR_HEADERS:
        response["headers"] = _ERROR_HEADERS[status]
    response["content"] = {"application/problem+json": {"schema": {"$ref": f"{SCHEMA_REF_PREFIX}Problem"}}}
    return response
