"""The specs of the members of one department or project."""

from datetime import UTC, datetime, time
from typing import Annotated, Self

from pydantic import Field, model_validator

from tenants.specs.accounts import Email, GroupName
from turnwell.schema import Name, Spec, Timestamp

MAX_MEMBERS = 5000


class MemberSpec(Spec):
    """A role on the department or project. Give either `email` or `group`."""

    null_is_absent = True

    email: Email | None = Field(None, description="A person's email address. They need not have signed in yet.")
    group: GroupName | None = Field(None, description="An SSO group, exactly as its provider sends it.")
    provider: Name | None = Field(None, description="The group's provider. It can be left out while there is only one.")
    role: Name = Field(description="The name of a built-in role or a custom one.")
    until: Timestamp | None = Field(
        None, description="When the role ends. A date alone is the start of that day in UTC. Default: never."
    )

    @model_validator(mode="after")
    def _has_one_holder(self) -> Self:
        if bool(self.email) == bool(self.group):
            raise ValueError("Give either `email` or `group`.")
        if self.email and self.provider:
            raise ValueError("Only a group has a `provider`. Leave it out.")
        return self


Members = Annotated[list[MemberSpec], Field(max_length=MAX_MEMBERS)]


def format_moment(moment: datetime) -> str:
    """Writes a time as `until` takes it. The start of a day in UTC is written as the date alone."""
    moment = moment.astimezone(UTC)
    return moment.date().isoformat() if moment.time() == time.min else moment.isoformat()


def describe_end(until: datetime | None) -> str:
    """Completes "They have the role". It gives the time, so that nobody has to guess whether the day itself counts."""
    return f"until {until.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if until else "with no end"
