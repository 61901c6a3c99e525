"""The query of the event feed."""

from typing import Annotated

from events.specs.event_types import EventTypes
from turnwell.schema import Spec, Title, whole_number


class FeedQuery(Spec):
    cursor: Title = ""
    limit: Annotated[int, whole_number(1, 1000)] = 100
    type: EventTypes = []
    project: Title = ""
    department: Title = ""
    workload: Title = ""
    experiment: Title = ""
