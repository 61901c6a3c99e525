"""Somebody's choice to get a department's statement by email."""

from pydantic import Field

from core.time_zones import ZoneName
from turnwell.schema import Flag, Spec


class SubscriptionSpec(Spec):
    null_is_absent = True

    subscribed: Flag = Field(description="Whether the caller gets the statement by email when a month has closed.")
    time_zone: ZoneName | None = Field(
        default=None, description="In which a month begins and ends. By default as before, or else UTC."
    )
