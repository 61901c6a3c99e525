"""The query for a comparison of workloads."""

from typing import Annotated

from pydantic import Field

from experiments.specs.fields import Id, MetricName
from turnwell.schema import Spec, word_list
from workloads.selectors.metrics import MAX_COMPARED


class ComparisonQuery(Spec):
    workloads: Annotated[list[Id], word_list, Field(min_length=1, max_length=MAX_COMPARED)] = Field(
        description=f"Up to {MAX_COMPARED} ids of workloads, with commas between them."
    )
    metric: MetricName = Field(default="", description="The metrics with this text in their names come first.")
