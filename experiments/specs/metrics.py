"""The lines of a metrics file as an agent sends them, and the query for a curve."""

from typing import Annotated

from pydantic import Field

from experiments.specs.fields import MAX_STEP, MetricName, Step
from turnwell.schema import Spec, whole_number
from workloads.backends.agent.metrics import MAX_LINE_BYTES


class CurveQuery(Spec):
    null_is_absent = True

    metric: MetricName = ""
    start: Step | None = Field(default=None, description="The first step.")
    end: Step | None = Field(default=None, description="The last step.")


class MetricLines(Spec):
    text: Annotated[str, Field(max_length=MAX_LINE_BYTES)]
    first_line: Annotated[int, whole_number(1, MAX_STEP)]
    timestamp: Step
    earlier_steps: Step = 0
