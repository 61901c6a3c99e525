"""What an entry accepts, as JSON Schema.

It has the usual spelling. Entries also take field names and choices in any letter case, and text with spaces around it.
"""

import re
from typing import Any

from pydantic import PlainSerializer
from pydantic.json_schema import GenerateJsonSchema

from turnwell.schema import JsonSchema, Spec


def shape_of(entry: type[Spec], references: str = "#/$defs/") -> JsonSchema:
    """The entries inside it are under `$defs`."""
    return entry.model_json_schema(ref_template=references + "{model}", schema_generator=_Generator)


def component_name(class_name: str) -> str:
    """Generated clients know `WorkloadSpec` as `WorkloadEntry`, so the published schemas keep that suffix."""
    return re.sub("Spec$", "Entry", class_name)


def types_of(shape: JsonSchema) -> list[str]:
    kind = shape.get("type", [])
    return [kind] if isinstance(kind, str) else kind


def or_null(shape: JsonSchema) -> JsonSchema:
    if "anyOf" in shape:
        return shape | {"anyOf": [*(each for each in shape["anyOf"] if each != {"type": "null"}), {"type": "null"}]}
    if "$ref" in shape:
        rest = {keyword: value for keyword, value in shape.items() if keyword != "$ref"}
        return rest | {"anyOf": [{"$ref": shape["$ref"]}, {"type": "null"}]}
    widened: JsonSchema = {"type": list(dict.fromkeys([*types_of(shape), "null"]))} if "type" in shape else {}
    if choices := [shape["const"]] if "const" in shape else shape.get("enum"):
        widened["enum"] = list(dict.fromkeys([*choices, None]))
    return {keyword: value for keyword, value in shape.items() if keyword != "const"} | widened


class _Generator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return component_name(super().normalize_name(name))

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> JsonSchema:
        return or_null(self.generate_inner(schema["schema"]))

    def default_schema(self, schema: Any) -> JsonSchema:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> JsonSchema:
        """pydantic's own lets through any key that does not match."""
        keys, values = (self.generate_inner(schema[part]) for part in ("keys_schema", "values_schema"))
        shape = {"type": "object", "additionalProperties": values or True}
        shape |= {"propertyNames": {"pattern": keys["pattern"]}} if "pattern" in keys else {}
        return shape | ({"maxProperties": schema["max_length"]} if "max_length" in schema else {})

    def model_schema(self, schema: Any) -> JsonSchema:
        shape, entry = super().model_schema(schema), schema["cls"]
        shape.pop("title", None)
        for name, field in entry.model_fields.items():
            own = dict(shape["properties"][name])
            if "string" not in types_of(own) or "array" in types_of(own):
                _count_entries(own)
            if field.description:
                own["description"] = field.description
            if isinstance(default := field.default, str | int | float) and default != "":
                spell = next((each.func for each in field.metadata if isinstance(each, PlainSerializer)), None)
                own["default"] = spell(default) if spell else default  # type: ignore[call-arg]
            shape["properties"][name] = or_null(own) if entry.null_is_absent and not field.is_required() else own
        return shape


def _count_entries(shape: JsonSchema) -> None:
    """Behind a validator, pydantic takes any length for that of text."""
    noun = "Items" if "array" in types_of(shape) else "Properties"
    for end in "min", "max":
        if f"{end}Length" in shape:
            shape[f"{end}{noun}"] = shape.pop(f"{end}Length")
