"""A new name for a department, a project or a pool."""

from pydantic import Field

from turnwell.schema import Name, Spec


class RenameSpec(Spec):
    name: Name = Field(description="The new name.")
