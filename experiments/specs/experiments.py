"""The input that creates or forks an experiment, or selects checkpoints."""

from typing import Annotated, Any

from pydantic import Field

from experiments.specs.fields import Id
from turnwell.schema import Name, Spec


class ExperimentSpec(Spec):
    """`config` is an experiment's file: as a mapping, or as its text."""

    null_is_absent = True

    config: Annotated[Any, Field(json_schema_extra={"type": ["object", "string"]})] = Field(
        description="The experiment's file, as a mapping or as its text."
    )
    project: Name | None = Field(default=None, description="The project to use, in place of the one in the file.")
    code: Id | None = Field(default=None, description="The id of code that was sent.")


class ForkSpec(ExperimentSpec):
    """`config` has what is to change. A mapping changes field by field, a hyperparameter whole; null takes away."""

    config: Annotated[Any, Field(json_schema_extra={"type": ["object", "string"]})] = Field(
        default={}, description="Only what is to change. Null takes a field away."
    )


class CheckpointFilter(Spec):
    workload: Id = Field(default="", description="Only those of the workload with this id.")
