"""Input about experiments, checkpoints and the registry."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from turnwell.errors import quoted
from turnwell.schema import Entry, Name, Title, any_case, line, matching, prose, whole
from workloads.backends.agent.metrics import MAX_LINE
from workloads.states import State

BIGGEST = 10**18 - 1


def _model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+()-]*", name):
        raise ValueError(f"{quoted(name)} is not a model's name: use letters, digits, spaces and _ . + ( ) -.")
    return name


def _alias(name: str) -> str:
    if name == "latest" or re.fullmatch("v?[0-9]+", name):
        raise ValueError(f"{quoted(name)} would be taken for a version. Choose a word, such as production.")
    return name


Id = Annotated[str, line(40), any_case]
ModelName = Annotated[Title, AfterValidator(_model_name)]
AliasName = Annotated[
    str, matching(r"[\w-]{1,255}", "an alias: use letters, digits, - and _"), any_case, AfterValidator(_alias)
]
Description = Annotated[str, prose(5000)]
Step = Annotated[int, whole(-BIGGEST, BIGGEST)]


class ExperimentEntry(Entry):
    """`config` is an experiment's file: as a mapping, or as its text."""

    null_is_absent = True

    config: Annotated[Any, Field(json_schema_extra={"type": ["object", "string"]})]
    project: Name | None = None
    code: Id | None = None


class ForkEntry(ExperimentEntry):
    """`config` has what is to change. A mapping changes field by field, a hyperparameter whole; null takes away."""

    config: Annotated[Any, Field(json_schema_extra={"type": ["object", "string"]})] = {}


class ExperimentFilter(Entry):
    state: Annotated[State, any_case] | None = None
    project: Title = ""
    q: Title = ""


class CheckpointFilter(Entry):
    workload: Id = ""


class CurveQuery(Entry):
    null_is_absent = True

    metric: Annotated[str, line(250)] = ""
    start: Step | None = None
    end: Step | None = None


class Registration(Entry):
    null_is_absent = True

    model: ModelName
    description: Description = ""
    alias: AliasName | None = None


class ModelChange(Entry):
    description: Description


class AliasEntry(Entry):
    alias: AliasName


class MetricLines(Entry):
    text: Annotated[str, Field(max_length=MAX_LINE)]
    first_line: Annotated[int, whole(1, BIGGEST)]
    timestamp: Step
    earlier_steps: Step = 0
