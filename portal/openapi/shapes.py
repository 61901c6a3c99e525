"""Describes the input that a spec accepts, as JSON Schema.

The schema has the usual spelling. Specs also accept field names and choices in any letter case, and strip text.
"""

import re
from typing import Any

from pydantic import PlainSerializer
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from turnwell.schema import JsonSchema, Spec

_NULL = {"type": "null"}


def schema_for_spec(spec_class: type[Spec], ref_prefix: str = "#/$defs/") -> JsonSchema:
    """The schemas of nested specs are under `$defs`."""
    return spec_class.model_json_schema(ref_template=ref_prefix + "{model}", schema_generator=_SpecSchemaGenerator)


def component_name(class_name: str) -> str:
    """Generated clients know `WorkloadSpec` as `WorkloadEntry`, so the published schemas keep that suffix."""
    return re.sub("Spec$", "Entry", class_name)


def types_of(schema: JsonSchema) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else types


def without_keys(schema: JsonSchema, *keys: str) -> JsonSchema:
    return {key: value for key, value in schema.items() if key not in keys}


def allow_null(schema: JsonSchema) -> JsonSchema:
    if "anyOf" in schema:
        options = [option for option in schema["anyOf"] if option != _NULL]
        return schema | {"anyOf": [*options, _NULL]}
    if "$ref" in schema:
        return without_keys(schema, "$ref") | {"anyOf": [{"$ref": schema["$ref"]}, _NULL]}
    nullable = without_keys(schema, "const")
    if "type" in schema:
        nullable["type"] = list(dict.fromkeys([*types_of(schema), "null"]))
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if choices:
        nullable["enum"] = list(dict.fromkeys([*choices, None]))
    return nullable


class _SpecSchemaGenerator(GenerateJsonSchema):
    """In these methods, the parameter `schema` is pydantic's core schema."""

    def normalize_name(self, name: str) -> str:
        return component_name(super().normalize_name(name))

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> JsonSchema:
        return allow_null(self.generate_inner(schema["schema"]))

    def default_schema(self, schema: Any) -> JsonSchema:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> JsonSchema:
        """pydantic's own version would allow keys that do not match the keys' pattern."""
        keys = self.generate_inner(schema["keys_schema"])
        values = self.generate_inner(schema["values_schema"])
        result = {"type": "object", "additionalProperties": values or True}
        if "pattern" in keys:
            result["propertyNames"] = {"pattern": keys["pattern"]}
        if "max_length" in schema:
            result["maxProperties"] = schema["max_length"]
        return result

    def model_schema(self, schema: Any) -> JsonSchema:
        result = super().model_schema(schema)
        result.pop("title", None)
        spec_class = schema["cls"]
        for name, field in spec_class.model_fields.items():
            described = _describe_field(result["properties"][name], field)
            is_nullable = spec_class.null_is_absent and not field.is_required()
            result["properties"][name] = allow_null(described) if is_nullable else described
        return result


def _describe_field(generated: JsonSchema, field: FieldInfo) -> JsonSchema:
    schema = dict(generated)
    if "string" not in types_of(schema) or "array" in types_of(schema):
        _rename_length_limits(schema)
    if field.description:
        schema["description"] = field.description
    if isinstance(field.default, str | int | float) and field.default != "":
        serialize: Any = next((item.func for item in field.metadata if isinstance(item, PlainSerializer)), None)
        schema["default"] = serialize(field.default) if serialize else field.default
    return schema


def _rename_length_limits(schema: JsonSchema) -> None:
    """Behind a validator, pydantic describes the length of a list or a mapping as if it were that of a string."""
    suffix = "Items" if "array" in types_of(schema) else "Properties"
    for bound in "min", "max":
        if f"{bound}Length" in schema:
            schema[f"{bound}{suffix}"] = schema.pop(f"{bound}Length")
