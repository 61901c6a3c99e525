"""Resources that are either shared within a scope or one person's own."""

from typing import TYPE_CHECKING, Any, Self, TypeVar

from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower

from tenants.models.named import unique_name
from tenants.models.owned import Owned, OwnedQuerySet
from turnwell.references import PERSONAL, SHARED, Reference, split_ownership

M = TypeVar("M", bound=models.Model)


class SharedOrPersonalQuerySet(OwnedQuerySet[M]):
    def called(self, name: str) -> Self:
        """OWNER.NAME means a shared row, unless `personal.` stands before it."""
        ownership, rest = _ownership_meant_by(name)
        rows = super().called(rest)
        return rows.filter(owner__isnull=ownership == SHARED) if ownership else rows

    def shared(self) -> Self:
        return self.filter(owner=None)


class SharedOrPersonal(Owned):
    """A subclass has a foreign key `owner` to the account whose own a row is. It is null for a shared row."""

    if TYPE_CHECKING:
        owner_id: Any

    class Meta:
        abstract = True

    @property
    def is_personal(self) -> bool:
        return self.owner_id is not None

    @property
    def reference(self) -> str:
        return f"{PERSONAL if self.is_personal else SHARED}.{self.name}"

    def answers_to(self, name: str) -> bool:
        ownership, rest = _ownership_meant_by(name)
        return ownership in ("", PERSONAL if self.is_personal else SHARED) and super().answers_to(rest)


def unique_shared_and_personal_names(model_name: str) -> list[models.BaseConstraint]:
    """A shared row's name is unique within its scope, and a personal one's among its owner's."""
    return [
        models.UniqueConstraint(
            "scope", Lower("name"), condition=Q(owner=None), name=f"shared_{model_name}_name_is_unique"
        ),
        unique_name(f"personal_{model_name}", "owner"),
    ]


def _ownership_meant_by(reference: str) -> tuple[str, str]:
    """Whether the reference means a personal row, a shared one or (if empty) either; and the rest of it."""
    ownership, rest = split_ownership(reference)
    if not ownership and not Reference.parse(rest).is_bare:
        return SHARED, rest
    return ownership, rest
