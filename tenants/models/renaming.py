"""The base of departments, projects and pools, which can be renamed. An error about a former name gives the new one."""

from typing import TypeVar

from django.db import models

from tenants.models.named import Named, NamedQuerySet
from turnwell.errors import NotFound


class Renamable(Named):
    former_names = models.JSONField(default=list, db_default=[])  # the oldest first

    class Meta:
        abstract = True

    @property
    def original_name(self) -> str:
        return self.former_names[0] if self.former_names else self.name


R = TypeVar("R", bound=Renamable)


class RenamableQuerySet(NamedQuerySet[R]):
    def formerly_called(self, name: str) -> R | None:
        """The newest row that once had this name."""
        for row in self.exclude(former_names=[]).order_by("-pk"):
            if name.lower() in map(str.lower, row.former_names):
                return row
        return None

    def fetch(self, name: str, noun: str = "") -> R:
        try:
            return super().fetch(name, noun)
        except NotFound:
            renamed = self.formerly_called(name)
            if not renamed:
                raise
            raise NotFound(f"The {renamed.noun} '{name}' was renamed. Use its new name, {renamed.name}.") from None
