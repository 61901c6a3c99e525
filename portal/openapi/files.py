"""JSON Schemas of the site, workload and experiment files, for editors."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from experiments.services.templates import EXPERIMENT_FIELD_NAMES, NOT_FOR_TRIALS
from portal.openapi.shapes import allow_null, schema_for_spec, types_of, without_keys
from portal.sitefile.specs import SiteFile
from turnwell.experiments.methods import SEARCHER_ALIASES, SEARCHERS
from turnwell.experiments.sections import ExperimentFile
from turnwell.experiments.space import FIELDS_BY_TYPE
from turnwell.schema import JsonSchema
from workloads.specs.workloads import PartialWorkload, WorkloadSpec

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_NUMBER = {"type": ["number", "string"]}
_RANGE_FIELDS = {
    "type": {"enum": list(FIELDS_BY_TYPE), "description": "A mapping with a type is a range. One without is a group."},
    "val": {"description": "The value of a const."},
    "vals": {"type": "array", "minItems": 1, "description": "The values of a categorical."},
    "minval": _NUMBER | {"description": "The least value or, for a log range, its exponent."},
    "maxval": _NUMBER | {"description": "The greatest value or, for a log range, its exponent."},
    "base": _NUMBER | {"description": "The base of a log range."},
    "count": {"type": ["integer", "string", "null"], "minimum": 1, "description": "How many values a grid takes."},
}
_HYPERPARAMETER_GROUP = {"additionalProperties": {"$ref": "#/$defs/Hyperparameter"}}


@cache
def file_schema(kind: str) -> JsonSchema:
    build = {"site": _site_schema, "workload": _workload_schema, "experiment": _experiment_schema}[kind]
    return {"$schema": _DIALECT, "title": f"Turnwell {kind} file", **_allow_decimals_as_text(build())}


def require_project_or_template(workload: JsonSchema) -> JsonSchema:
    """A template can supply the project, and null removes one of the template's variables."""
    env = workload["properties"]["env"]
    nullable_env = env | {"additionalProperties": allow_null(env["additionalProperties"])}
    return without_keys(workload, "required") | {
        "properties": workload["properties"] | {"env": nullable_env},
        # With `anyOf`, client generators would see a union of types that have no fields.
        "if": {"not": {"required": ["template"]}},
        "then": {"required": ["project"]},
    }


def _site_schema() -> JsonSchema:
    return schema_for_spec(SiteFile)


def _workload_schema() -> JsonSchema:
    return require_project_or_template(schema_for_spec(WorkloadSpec))


def _experiment_schema() -> JsonSchema:
    schema = schema_for_spec(ExperimentFile)
    workload = schema_for_spec(PartialWorkload)
    definitions = schema["$defs"]
    _describe_searchers(definitions["SearcherSection"])
    schema["properties"]["turnwell"] |= {
        "properties": without_keys(workload["properties"], *NOT_FOR_TRIALS, *EXPERIMENT_FIELD_NAMES),
        "additionalProperties": False,
    }
    schema["properties"]["hyperparameters"] |= _HYPERPARAMETER_GROUP
    for name in "ResourcesEntry", "MountEntry":
        definitions[name] = workload["$defs"][name]
    definitions["Hyperparameter"] = _hyperparameter_schema()
    return schema


def _describe_searchers(searcher: JsonSchema) -> None:
    names = [*SEARCHERS, *SEARCHER_ALIASES]
    searcher["properties"]["name"] |= {"enum": names}
    searcher["allOf"] = []
    for name in names:
        required_fields = SEARCHERS[SEARCHER_ALIASES.get(name, name)][1]
        if required_fields:
            searcher["allOf"].append(_require_if(field="name", equals=name, required=required_fields))


def _hyperparameter_schema() -> JsonSchema:
    rules = []
    for range_type, fields in FIELDS_BY_TYPE.items():
        required_fields = [field for field in fields if field != "count"]
        rules.append(_require_if(field="type", equals=range_type, required=required_fields))
    return {
        "description": "A constant, a range with a `type`, or a group of hyperparameters.",
        "if": {"type": "object", "required": ["type"]},
        "then": {"properties": _RANGE_FIELDS, "allOf": rules},
        "else": _HYPERPARAMETER_GROUP,
    }


def _require_if(*, field: str, equals: str, required: Iterable[str]) -> JsonSchema:
    return {"if": {"properties": {field: {"const": equals}}}, "then": {"required": list(required)}}


def _allow_decimals_as_text(node: Any) -> Any:
    """A file's values stay as they were typed, so a text field accepts 1.10, which an editor takes for a number."""
    if isinstance(node, list):
        return [_allow_decimals_as_text(item) for item in node]
    if not isinstance(node, dict):
        return node
    schema = {keyword: _allow_decimals_as_text(value) for keyword, value in node.items()}
    if isinstance(schema.get("type"), list) and {"string", "integer", "boolean"} <= set(types_of(schema)):
        schema["type"] = ["number" if name == "integer" else name for name in schema["type"]]
    return schema
