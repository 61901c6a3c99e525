"""The OpenAPI document. docs/openapi.json is a copy, which bin/openapi renews."""

import json
import threading
from functools import cache
from typing import Any

from drf_spectacular.generators import SchemaGenerator

from portal.openapi.contents import SUBJECTS
from portal.openapi.files import with_project_or_template
from portal.openapi.operations import SCHEMAS

_ABOUT = (
    "All that the portal's pages do. Send `Authorization: Bearer TOKEN`. The schemas of requests give the usual "
    "spelling: field names, choices and names also match in any letter case. Rules between fields are not in them."
)
REFUSALS = {
    400: "Bad input. `errors` says which fields.",
    401: "The token is missing, wrong or expired.",
    403: "The caller's roles, or their address, do not allow it.",
    404: "There is no such thing, or the caller may not see it.",
    409: "Its state does not allow it, or the `Idempotency-Key` was used for another request.",
    410: "What it asks for is gone.",
    412: "`If-Match` is not its present `ETag`.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    429: "Too many requests. Wait as long as `Retry-After` says.",
    503: "The database, a cluster or a store did not answer. Try again.",
}
_HEADERS = {
    401: {"WWW-Authenticate": {"description": "`Bearer`.", "required": True, "schema": {"type": "string"}}},
    429: {"Retry-After": {"description": "In seconds.", "required": True, "schema": {"type": "integer"}}},
    503: {"Retry-After": {"description": "In seconds. Only if nothing was done.", "schema": {"type": "integer"}}},
}
_PROBLEM = {
    "type": "object",
    "description": "An error, by RFC 9457.",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string", "description": "The status's name."},
        "status": {"type": "integer"},
        "detail": {"type": "string", "description": "The cause, and the way out."},
        "errors": {
            "type": "object",
            "description": "For bad input, by dotted path, such as `resources.gpus`.",
            "additionalProperties": {"type": "array", "items": {"type": "string"}},
        },
    },
}
# A generated client sends a schema's defaults. Here they would override a template or an earlier workload.
_LAID_OVER_OTHERS = "WorkloadEntry", "WorkloadChanges", "PartialWorkload", "ProgramEntry", "ResourcesEntry"
_generating = threading.Lock()  # the generator keeps state in the views' classes


def document() -> dict[str, Any]:
    with _generating:
        return _generated()


def document_of_routes(patterns: list[Any]) -> dict[str, Any]:
    """A bare document of some routes, which is much quicker to make than the whole one."""
    with _generating:
        return SchemaGenerator(patterns=patterns).get_schema(public=True)


def as_file() -> str:
    return json.dumps(document(), indent=1, ensure_ascii=False) + "\n"


def _without_defaults(schema: dict[str, Any]) -> dict[str, Any]:
    properties = {
        name: {keyword: value for keyword, value in field.items() if keyword != "default"}
        for name, field in schema["properties"].items()
    }
    return schema | {"properties": properties}


@cache
def _generated() -> dict[str, Any]:
    found = SchemaGenerator().get_schema(public=True)
    found["info"]["description"] = _ABOUT
    used = {tag for item in found["paths"].values() for operation in item.values() for tag in operation["tags"]}
    found["tags"] = [{"name": name, "description": each.about} for name, each in SUBJECTS.items() if name in used]
    schemas = found["components"]["schemas"]
    workload = schemas["WorkloadEntry"] = with_project_or_template(schemas["WorkloadEntry"])
    schemas["WorkloadChanges"] = {
        "type": "object",
        "description": "Fields of a workload file, to lay over another. Null takes one away.",
        "properties": {name: field for name, field in workload["properties"].items() if name != "template"}
        | schemas["RetryEntry"]["properties"],
        "additionalProperties": False,
    }
    for name in _LAID_OVER_OTHERS:
        schemas[name] = _without_defaults(schemas[name])
    found["components"]["schemas"] = dict(sorted((schemas | {"Problem": _PROBLEM}).items()))
    found["components"]["responses"] = {
        str(status): {
            "description": about,
            **({"headers": _HEADERS[status]} if status in _HEADERS else {}),
            "content": {"application/problem+json": {"schema": {"$ref": f"{SCHEMAS}Problem"}}},
        }
        for status, about in REFUSALS.items()
    }
    return found
