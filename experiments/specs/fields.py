"""Field types that several of this app's specs share."""

from typing import Annotated

from turnwell.schema import any_case, single_line, whole_number

MAX_STEP = 10**18 - 1

Id = Annotated[str, single_line(40), any_case]
MetricName = Annotated[str, single_line(250)]
Step = Annotated[int, whole_number(-MAX_STEP, MAX_STEP)]
