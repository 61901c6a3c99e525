"""JSON Schemas of the site, workload and experiment files, for editors."""

from functools import cache
from typing import Any

from experiments.services.templates import NOT_FOR_TRIALS, OWN_NAMES
from portal.openapi.shapes import or_null, shape_of, types_of
from portal.sitefile.specs import SiteFile
from turnwell.experiments.methods import ALSO_CALLED, SEARCHERS
from turnwell.experiments.sections import ExperimentFile
from turnwell.experiments.space import FIELDS
from turnwell.schema import JsonSchema
from workloads.specs.workloads import PartialWorkload, WorkloadSpec

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_NUMBER = {"type": ["number", "string"]}
_RANGE = {
    "type": {"enum": list(FIELDS), "description": "With a type, a mapping is a range. Without, it is a group."},
    "val": {"description": "The value of a const."},
    "vals": {"type": "array", "minItems": 1, "description": "The values of a categorical."},
    "minval": _NUMBER | {"description": "The least value. Of a log range, its exponent."},
    "maxval": _NUMBER | {"description": "The greatest value. Of a log range, its exponent."},
    "base": _NUMBER | {"description": "The base of a log range."},
    "count": {"type": ["integer", "string", "null"], "minimum": 1, "description": "How many values a grid takes."},
}


@cache
def file_schema(kind: str) -> JsonSchema:
    shape = {"site": lambda: shape_of(SiteFile), "workload": _workload, "experiment": _experiment}[kind]()
    return {"$schema": _DIALECT, "title": f"Turnwell {kind} file", **_as_typed(shape)}


def with_project_or_template(workload: JsonSchema) -> JsonSchema:
    """A template can name the project, and null takes one of its variables away."""
    env = workload["properties"]["env"]
    properties = workload["properties"] | {"env": env | {"additionalProperties": or_null(env["additionalProperties"])}}
    rest = {keyword: value for keyword, value in workload.items() if keyword != "required"}
    # Not `anyOf`, which generators of clients take for a union of types that have no fields.
    needs_project = {"if": {"not": {"required": ["template"]}}, "then": {"required": ["project"]}}
    return rest | {"properties": properties} | needs_project


def _workload() -> JsonSchema:
    return with_project_or_template(shape_of(WorkloadSpec))


def _experiment() -> JsonSchema:
    shape, workload = shape_of(ExperimentFile), shape_of(PartialWorkload)
    fields, searcher = shape["properties"], shape["$defs"]["SearcherSection"]
    names = {name: ALSO_CALLED.get(name, name) for name in (*SEARCHERS, *ALSO_CALLED)}
    searcher["properties"]["name"] |= {"enum": list(names)}
    searcher["allOf"] = [_needs("name", name, SEARCHERS[own][1]) for name, own in names.items() if SEARCHERS[own][1]]
    for_trials = {name: each for name, each in workload["properties"].items() if name not in NOT_FOR_TRIALS}
    fields["turnwell"] |= {
        "properties": {name: each for name, each in for_trials.items() if name not in OWN_NAMES},
        "additionalProperties": False,
    }
    group = {"additionalProperties": {"$ref": "#/$defs/Hyperparameter"}}
    fields["hyperparameters"] |= group
    shape["$defs"] |= {
        "ResourcesEntry": workload["$defs"]["ResourcesEntry"],
        "MountEntry": workload["$defs"]["MountEntry"],
    }
    shape["$defs"]["Hyperparameter"] = {
        "description": "A constant, a range with a `type`, or a group of hyperparameters.",
        "if": {"type": "object", "required": ["type"]},
        "then": {
            "properties": _RANGE,
            "allOf": [_needs("type", kind, [each for each in own if each != "count"]) for kind, own in FIELDS.items()],
        },
        "else": group,
    }
    return shape


def _needs(field: str, value: str, others: Any) -> JsonSchema:
    return {"if": {"properties": {field: {"const": value}}}, "then": {"required": list(others)}}


def _as_typed(shape: Any) -> Any:
    """In a file a value stays as it was typed, so that 1.10 is text too."""
    if isinstance(shape, list):
        return [_as_typed(each) for each in shape]
    if not isinstance(shape, dict):
        return shape
    shape = {keyword: _as_typed(value) for keyword, value in shape.items()}
    if isinstance(shape.get("type"), list) and {"string", "integer", "boolean"} <= set(types_of(shape)):
        shape["type"] = ["number" if each == "integer" else each for each in shape["type"]]
    return shape
