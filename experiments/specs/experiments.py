"""Input about experiments, checkpoints and the registry."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from turnwell.errors import quoted
from turnwell.schema import Name, Spec, Title, any_case, matches_pattern, multiline_text, single_line, whole_number
from workloads.backends.agent.metrics import MAX_LINE_BYTES
from workloads.specs.states import State

BIGGEST = 10**18 - 1


def _model_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+()-]*", name):
        raise ValueError(f"{quoted(name)} is not a model's name: use letters, digits, spaces and _ . + ( ) -.")
    return name


def _alias(name: str) -> str:
    if name == "latest" or re.fullmatch("v?[0-9]+", name):
        raise ValueError(f"{quoted(name)} would be taken for a version. Choose a word, such as production.")
    return name


Id = Annotated[str, single_line(40), any_case]
ModelName = Annotated[Title, AfterValidator(_model_name)]
AliasName = Annotated[
    str, matches_pattern(r"[\w-]{1,255}", "an alias: use letters, digits, - and _"), any_case, AfterValidator(_alias)
]
Description = Annotated[str, multiline_text(5000)]
Step = Annotated[int, whole_number(-BIGGEST, BIGGEST)]


class ExperimentSpec(Spec):
    """`config` is an experiment's file: as a mapping, or as its text."""

    null_is_absent = True

    config: Annotated[Any, Field(json_schema_extra={"type": ["object", "string"]})] = Field(
        description="The experiment's file, as a mapping or as its text."
    )
    project: Name | None = Field(default=None, description="In place of the file's own.")
    code: Id | None = Field(default=None, description="The id of code that was sent.")


class ForkSpec(ExperimentSpec):
    """`config` has what is to change. A mapping changes field by field, a hyperparameter whole; null takes away."""

    config: Annotated[Any, Field(json_schema_extra={"type": ["object", "string"]})] = Field(
        default={}, description="Only what is to change. Null takes a field away."
    )


class ExperimentFilter(Spec):
    state: Annotated[State, any_case] | None = Field(default=None, description="Only those in this state.")
    project: Title = Field(default="", description="Only those of this project.")
    q: Title = Field(default="", description="Text in its name, in any letter case, or its id.")


class CheckpointFilter(Spec):
    workload: Id = Field(default="", description="Only those of the workload with this id.")


class CurveQuery(Spec):
    null_is_absent = True

    metric: Annotated[str, single_line(250)] = ""
    start: Step | None = Field(default=None, description="The first step.")
    end: Step | None = Field(default=None, description="The last step.")


class Registration(Spec):
    null_is_absent = True

    model: ModelName = Field(description="A new name makes a new model.")
    description: Description = ""
    alias: AliasName | None = Field(default=None, description="It moves here from any other version.")


class ModelChange(Spec):
    description: Description


class AliasSpec(Spec):
    alias: AliasName


class MetricLines(Spec):
    text: Annotated[str, Field(max_length=MAX_LINE_BYTES)]
    first_line: Annotated[int, whole_number(1, BIGGEST)]
    timestamp: Step
    earlier_steps: Step = 0
