"""Describes one operation: what its view declares, and what the API's conventions add.

DRF imports this module while views are being defined, so it must import no view.
"""

from typing import Any

from drf_spectacular.contrib.pydantic import PydanticExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent, force_instance
from drf_spectacular.utils import Direction, OpenApiParameter

from portal.api import idempotency
from portal.openapi.contents import default_summary, tag_for
from portal.openapi.shapes import component_name, schema_for_spec, types_of, without_keys
from portal.preview.serializers import PreviewSerializer
from tenants.api import etags
from turnwell.previews import risk_of_api_call
from turnwell.schema import JsonSchema

SCHEMA_REF_PREFIX = "#/components/schemas/"
_API_PREFIX = "/api/v1/"
_PARAMETER_ORDER = "path", "query", "header"
# The descriptions of parameters that a view does not describe itself.
_PATH_DESCRIPTIONS = {
    "name": "The object's name, in any letter case.",
    "id": "The object's id.",
    "email": "The person's email address.",
    "version": "A number, an alias, or `latest`.",
    "alias": "The alias.",
    "number": "The trial's number, from 1.",
    "policy": "`network` or `pod-security`.",
}
_QUERY_DESCRIPTIONS = {
    "dry_run": "Report what would change, and change nothing.",
    "full": "Include the fields that have their default value.",
    "limit": "The number of results on one page.",
    "state": "List only objects in this state.",
    "unread": "List only what the caller has yet to read, or only the rest.",
}
_IDEMPOTENCY_KEY = {
    "name": idempotency.KEY_HEADER,
    "in": "header",
    "description": "For 7 days, repeating the request with this key changes nothing more. "
    "Using the key for a different request gives 409.",
    "schema": {"type": "string", "maxLength": idempotency.MAX_KEY_LENGTH},
}
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "The `ETag` that you read. If the object has changed since, nothing is done, and the status is 412.",
    "schema": {"type": "string"},
}
_ETAG = {
    "description": "The value for `If-Match`. It changes whenever an editable field does.",
    "required": True,
    "schema": {"type": "string"},
}
_REPLAYED = {
    "description": "`true` if this is the stored response to an earlier request.",
    "schema": {"type": "string"},
}


class SpecExtension(PydanticExtension):
    """Describes the input that a spec accepts. The stock extension would describe what it serialises to."""

    target_class = "turnwell.schema.Spec"
    priority = 1

    def get_name(self, auto_schema: AutoSchema, direction: Direction) -> str:
        return component_name(super().get_name(auto_schema, direction))

    def map_serializer(self, auto_schema: AutoSchema, direction: Direction) -> JsonSchema:
        schema = schema_for_spec(self.target, SCHEMA_REF_PREFIX)
        for name, nested in schema.pop("$defs", {}).items():
            _register_schema(auto_schema, name, nested)
        return schema


class OperationSchema(AutoSchema):
    view: Any

    @property
    def _resource(self) -> str:
        return self.path.removeprefix(_API_PREFIX).partition("/")[0]

    @property
    def _action(self) -> str:
        return getattr(self.view, "action", "")

    @property
    def _accepts_idempotency_key(self) -> bool:
        return self.method == "POST" and idempotency.accepts_key(self.view, self.path)

    def get_tags(self) -> list[str]:
        return [tag_for(self._resource)]

    def get_summary(self) -> str | None:
        return default_summary(self._resource, self._action)

    def get_operation(self, *args: Any, **kwargs: Any) -> JsonSchema | None:
        operation = super().get_operation(*args, **kwargs)
        if not operation:
            return None
        self._describe_parameters(operation)
        self._describe_body(operation)
        self._describe_responses(operation["responses"])
        self._describe_dry_run(operation)
        for status in self._error_statuses(operation):
            operation["responses"].setdefault(str(status), {"$ref": f"#/components/responses/{status}"})
        return operation

    def _describe_parameters(self, operation: JsonSchema) -> None:
        described_by_view = {
            parameter.name
            for parameter in self.get_override_parameters()
            if isinstance(parameter, OpenApiParameter) and parameter.location == "path" and parameter.description
        }
        parameters = []
        for parameter in operation.get("parameters", []):
            name = parameter["name"]
            if parameter["in"] == "query":
                parameter = _simplify_query_parameter(parameter)
            elif parameter["in"] == "path" and name not in described_by_view:
                parameter["description"] = _PATH_DESCRIPTIONS.get(name, _PATH_DESCRIPTIONS["id"])
            parameters.append(parameter)
        declared = {parameter["name"] for parameter in parameters}
        added = [*self._filter_parameters(), *self._header_parameters()]
        parameters += [parameter for parameter in added if parameter["name"] not in declared]
        operation["parameters"] = sorted(parameters, key=lambda parameter: _PARAMETER_ORDER.index(parameter["in"]))

    def _filter_parameters(self) -> list[JsonSchema]:
        filter_set = getattr(self.view, "filter_set", None)
        if not filter_set or self.method != "GET":
            return []
        parameters = []
        for name, schema in sorted(schema_for_spec(filter_set.query_spec)["properties"].items()):
            description = schema.pop("description", "")
            parameters.append({"name": name, "in": "query", "description": description, "schema": schema})
        return [_simplify_query_parameter(parameter) for parameter in parameters]

    def _header_parameters(self) -> list[JsonSchema]:
        if self._accepts_idempotency_key:
            return [_IDEMPOTENCY_KEY]
        if self.method in etags.CONDITIONAL_METHODS and etags.is_conditional(self.view):
            return [_IF_MATCH]
        return []

    def _describe_body(self, operation: JsonSchema) -> None:
        body = operation.get("requestBody", {})
        media = body.get("content", {}).get("application/json", {})
        component = media.get("schema", {}).get("$ref", "").removeprefix(SCHEMA_REF_PREFIX)
        if self.method == "PATCH" and component and hasattr(self.view, "spec_class"):
            # The path has the object's name, so the body need not.
            schema = self.registry[component, ResolvedComponent.SCHEMA].schema
            required = [field for field in schema.get("required", []) if field != "name"]
            patch_component = f"{component.removesuffix('Entry')}Patch"
            _register_schema(self, patch_component, schema | {"required": required})
            media["schema"] = {"$ref": SCHEMA_REF_PREFIX + patch_component}
            body["required"] = bool(required)
        if media.get("schema", {}).get("type") == "array" or "application/octet-stream" in body.get("content", {}):
            body["required"] = True

    def _describe_responses(self, responses: JsonSchema) -> None:
        serializers = self.get_response_serializers()
        handler = etags.handler_of(self.view, self.method.lower())
        for status, response in responses.items():
            if status >= "300":
                continue
            response["description"] = "The request is accepted, but not done yet." if status == "202" else "Success."
            serializer = serializers.get(int(status)) if isinstance(serializers, dict) else serializers
            shows_one_object = "content" in response and self._action != "list"
            if shows_one_object and etags.has_etag(self.view, force_instance(serializer)):
                response.setdefault("headers", {})["ETag"] = _ETAG
            if self._accepts_idempotency_key and not idempotency.is_submission(handler):
                response.setdefault("headers", {})[idempotency.REPLAYED_HEADER] = _REPLAYED

    def _describe_dry_run(self, operation: JsonSchema) -> None:
        if not risk_of_api_call(self.method, self.path.removeprefix(_API_PREFIX)):
            return
        dry_run = _simplify_query_parameter({"name": "dry_run", "in": "query", "schema": {"type": "boolean"}})
        path_parameter_count = sum(parameter["in"] == "path" for parameter in operation["parameters"])
        operation["parameters"].insert(path_parameter_count, dry_run)
        preview = self.resolve_serializer(PreviewSerializer(), "response").ref
        response = operation["responses"].setdefault("200", {"description": "The result of a dry run."})
        media = response.setdefault("content", {}).setdefault("application/json", {})
        media["schema"] = {"anyOf": [media["schema"], preview]} if media else preview
        if "ETag" in response.get("headers", {}):
            response["headers"]["ETag"] = _ETAG | {"required": False}

    def _error_statuses(self, operation: JsonSchema) -> list[int]:
        names = {parameter["name"] for parameter in operation["parameters"]}
        is_change = self.method != "GET"
        needs_token = bool(self.view.authentication_classes)
        has_path_parameter = "{" in self.path
        has_id_parameter = bool(names & {"workload", "workloads", "experiment"})
        names_an_object = has_path_parameter or "current" in self.path or has_id_parameter
        is_of_expiring_resource = self._resource in ("runs", "checkpoints", "models", "events")
        can_expire = is_of_expiring_resource or "/logs/" in self.path or self.path.endswith("/curve/")
        is_possible = {
            400: True,
            401: needs_token or is_change,
            403: True,  # any request can come from outside the allow-list
            404: names_an_object or is_change,
            409: has_path_parameter or is_change,
            410: can_expire and "ordering" not in names,
            412: self.method in etags.CONDITIONAL_METHODS,
            413: "requestBody" in operation,
            415: "application/json" in operation.get("requestBody", {}).get("content", {}),
            429: needs_token or is_change,
            503: True,
        }
        return [status for status in is_possible if is_possible[status]]


def _register_schema(auto_schema: AutoSchema, name: str, schema: JsonSchema) -> None:
    auto_schema.registry.register_on_missing(ResolvedComponent(name, ResolvedComponent.SCHEMA, schema, name))


def _simplify_query_parameter(parameter: JsonSchema) -> JsonSchema:
    """Gives the parameter a single type. A query string holds only text, and leaves a value out instead of null."""
    schema = dict(parameter["schema"])
    types = [name for name in types_of(schema) if name != "null"] or ["string"]
    schema["type"] = "string" if types[0] == "array" and "string" in types else types[0]
    if "enum" in schema:
        schema["enum"] = [choice for choice in schema["enum"] if choice is not None]
    inapplicable = ("items", "minItems", "maxItems", "format") if schema["type"] == "string" else ("pattern",)
    description = _QUERY_DESCRIPTIONS.get(parameter["name"], "")
    return {"description": description, **parameter, "schema": without_keys(schema, *inapplicable)}
