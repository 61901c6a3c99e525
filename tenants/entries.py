"""Input about people, roles and tokens."""

from typing import Annotated

from pydantic import AfterValidator, Field

from turnwell.schema import Duration, Entry, Name, Title, matching

DEFAULT_DEPARTMENT = "default"

Email = Annotated[
    str,
    matching(r"[\w.!#$%&'*+=?^`{|}~-]{1,64}@[A-Za-z0-9][A-Za-z0-9.-]{0,188}", "an email address"),
    AfterValidator(str.lower),
]


class ScopedEntry(Entry):
    """Belongs to a project, to a department or, with neither, to the site."""

    project: Name | None = None
    department: Name | None = None


class RoleEntry(ScopedEntry):
    role: Name


class GrantEntry(RoleEntry):
    email: Email


class PersonEntry(Entry):
    email: Email
    title: Title | None = None
    roles: Annotated[list[RoleEntry], Field(max_length=1000)] | None = None


class ServiceAccountEntry(RoleEntry):
    name: Name
    title: Title | None = None


class TokenEntry(Entry):
    name: Annotated[Title, Field(min_length=1)]
    expires_in: Duration | None = None
