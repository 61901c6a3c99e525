"""Describes one operation: what its view says of itself, and what the API's conventions add.

DRF imports this while views are being defined, so it imports none of them.
"""

from typing import Any

from drf_spectacular.contrib.pydantic import PydanticExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ResolvedComponent, force_instance
from drf_spectacular.utils import OpenApiParameter

from portal.api import idempotency
from portal.openapi.contents import subject_of, usual_summary
from portal.openapi.shapes import component_name, shape_of, types_of
from portal.preview.serializers import PreviewSerializer
from tenants.api import etags
from turnwell.previews import risk_of_api_call
from turnwell.schema import JsonSchema

SCHEMAS = "#/components/schemas/"
_IN_PATH = {
    "name": "Its name, in any letter case.",
    "id": "Its id.",
    "email": "The person's email address.",
    "version": "A number, an alias, or `latest`.",
    "alias": "The alias.",
    "number": "The trial's number, from 1.",
    "policy": "`network` or `pod-security`.",
}
_IN_QUERY = {  # where a view does not describe them
    "dry_run": "Says what would change, and changes nothing.",
    "full": "Adds the fields that are at their default.",
    "limit": "How many to a page.",
    "state": "Only those in this state.",
    "unread": "Whether the caller has yet to read it.",
}
_KEY = {
    "name": idempotency.HEADER,
    "in": "header",
    "description": "A repeat with the same key does nothing more, for 7 days. With another request, it is 409.",
    "schema": {"type": "string", "maxLength": idempotency.MAX_KEY},
}
_IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "The `ETag` that was read. If it has changed since, nothing is done, and the reply is 412.",
    "schema": {"type": "string"},
}
_ETAG = {
    "description": "For `If-Match`. It follows what can be edited.",
    "required": True,
    "schema": {"type": "string"},
}
_REPLAYED = {"description": "`true` where this is a reply that was kept.", "schema": {"type": "string"}}


class EntrySchema(PydanticExtension):
    """Describes what an entry accepts. The stock extension describes what it would give out."""

    target_class = "turnwell.schema.Spec"
    priority = 1

    def get_name(self, auto_schema: Any, direction: str) -> str:
        return component_name(super().get_name(auto_schema, direction))

    def map_serializer(self, auto_schema: Any, direction: str) -> JsonSchema:
        shape = shape_of(self.target, SCHEMAS)
        for name, part in shape.pop("$defs", {}).items():
            auto_schema.registry.register_on_missing(ResolvedComponent(name, ResolvedComponent.SCHEMA, part, name))
        return shape


class Operation(AutoSchema):
    view: Any

    def get_tags(self) -> list[str]:
        return [subject_of(route := self._tokenize_path()[0]) or route]

    def get_summary(self) -> str | None:
        return usual_summary(self._tokenize_path()[0], getattr(self.view, "action", ""))

    def get_operation(self, *arguments: Any, **named: Any) -> Any:
        if not (operation := super().get_operation(*arguments, **named)):
            return None
        own = [_plain(each) for each in operation.get("parameters", [])]
        taken = {each["name"] for each in own}
        parameters = own + [each for each in (*self._filters(), *self._headers()) if each["name"] not in taken]
        order = "path", "query", "header"
        operation["parameters"] = sorted(parameters, key=lambda each: order.index(each["in"]))
        self._describe_body(operation)
        self._describe_replies(operation["responses"])
        self._describe_dry_run(operation)
        for status in self._refusals(operation):
            operation["responses"].setdefault(str(status), {"$ref": f"#/components/responses/{status}"})
        return operation

    def _resolve_path_parameters(self, variables: Any) -> list[JsonSchema]:
        found = super()._resolve_path_parameters(variables)
        return [each | {"description": _IN_PATH.get(each["name"], "Its id.")} for each in found]

    def _process_override_parameters(self, direction: str = "request") -> Any:
        found = super()._process_override_parameters(direction)
        for (name, place), parameter in found.items():
            if parameter and place == OpenApiParameter.PATH:
                parameter.setdefault("description", _IN_PATH.get(name, "Its id."))
        return found

    def _filters(self) -> list[JsonSchema]:
        if not (selection := getattr(self.view, "selection", None)) or self.method != "GET":
            return []
        return [
            _plain({"name": name, "in": "query", "description": shape.pop("description", ""), "schema": shape})
            for name, shape in sorted(shape_of(selection.query)["properties"].items())
        ]

    def _headers(self) -> list[JsonSchema]:
        if self.method == "POST" and idempotency.takes_key(self.view, self.path):
            return [_KEY]
        return [_IF_MATCH] if self.method in etags.CONDITIONAL_METHODS and etags.is_conditional(self.view) else []

    def _describe_body(self, operation: JsonSchema) -> None:
        body = operation.get("requestBody", {})
        media = body.get("content", {}).get("application/json", {})
        name = media.get("schema", {}).get("$ref", "").removeprefix(SCHEMAS)
        if self.method == "PATCH" and name and hasattr(self.view, "entry"):  # the address has the name
            whole = self.registry[name, ResolvedComponent.SCHEMA].schema
            partial = whole | {"required": [each for each in whole.get("required", []) if each != "name"]}
            name = f"{name.removesuffix('Entry')}Patch"
            self.registry.register_on_missing(ResolvedComponent(name, ResolvedComponent.SCHEMA, partial, name))
            media["schema"], body["required"] = {"$ref": SCHEMAS + name}, bool(partial["required"])
        if media.get("schema", {}).get("type") == "array" or "application/octet-stream" in body.get("content", {}):
            body["required"] = True

    def _describe_replies(self, replies: JsonSchema) -> None:
        shown = self.get_response_serializers()
        for status, reply in replies.items():
            if status >= "300":
                continue
            reply["description"] = "Accepted, and not done yet." if status == "202" else "Done."
            serializer = shown.get(int(status)) if isinstance(shown, dict) else shown
            is_list = getattr(self.view, "action", "") == "list"
            if "content" in reply and not is_list and etags.has_etag(self.view, force_instance(serializer)):
                reply.setdefault("headers", {})["ETag"] = _ETAG
            handler = etags.handler_of(self.view, self.method.lower())
            if self._headers() == [_KEY] and not getattr(handler, "keeps_its_key", False):
                reply.setdefault("headers", {})[idempotency.REPLAYED] = _REPLAYED

    def _describe_dry_run(self, operation: JsonSchema) -> None:
        if not risk_of_api_call(self.method, self.path.removeprefix("/api/v1/")):
            return
        parameter = _plain({"name": "dry_run", "in": "query", "schema": {"type": "boolean"}})
        paths = sum(known["in"] == "path" for known in operation["parameters"])
        operation["parameters"].insert(paths, parameter)
        preview = self.resolve_serializer(PreviewSerializer(), "response").ref
        reply = operation["responses"].setdefault("200", {"description": "What a dry run has found."})
        media = reply.setdefault("content", {}).setdefault("application/json", {})
        media["schema"] = {"anyOf": [media["schema"], preview]} if media else preview
        if "ETag" in reply.get("headers", {}):
            reply["headers"]["ETag"] = _ETAG | {"required": False}

    def _refusals(self, operation: JsonSchema) -> list[int]:
        """Any request can be malformed, come from outside the allow-list, or find the database away."""
        names = {each["name"] for each in operation["parameters"]}
        is_change, has_token = self.method != "GET", bool(self.view.authentication_classes)
        names_something = "{" in self.path or "current" in self.path or bool(names & {"workload", "experiment"})
        can_go = self._tokenize_path()[0] in ("runs", "checkpoints", "models", "events")
        possible = {
            401: has_token or is_change,
            404: names_something or is_change,
            409: "{" in self.path or is_change,
            410: (can_go or self.path.endswith(("/logs/", "/curve/"))) and not names & {"ordering"},
            412: self.method in etags.CONDITIONAL_METHODS,
            413: "requestBody" in operation,
            415: "application/json" in operation.get("requestBody", {}).get("content", {}),
            429: has_token or is_change,
        }
        return sorted([400, 403, 503, *(status for status, can in possible.items() if can)])


def _plain(parameter: JsonSchema) -> JsonSchema:
    """In an address everything is text, and what is not given is left out."""
    shape = dict(parameter["schema"])
    if parameter["in"] != "query":
        return parameter
    kinds = [kind for kind in types_of(shape) if kind != "null"] or ["string"]
    shape["type"] = "string" if kinds[0] == "array" and "string" in kinds else kinds[0]
    unwanted = ("items", "minItems", "maxItems", "format") if shape["type"] == "string" else ("pattern",)
    parameter = {"description": _IN_QUERY.get(parameter["name"], "")} | parameter
    if "enum" in shape:
        shape["enum"] = [each for each in shape["enum"] if each is not None]
    return parameter | {"schema": {keyword: value for keyword, value in shape.items() if keyword not in unwanted}}
