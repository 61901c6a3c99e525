"""The base of every named resource. Its name is fixed and matches in any letter case, while its title can change."""

from typing import Self, TypeVar

from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from tenants.auth.principal import Principal
from turnwell.errors import Invalid, NotFound, unknown_name_message

M = TypeVar("M", bound=models.Model)


class NamedQuerySet(models.QuerySet[M]):
    def visible_to(self, principal: Principal) -> Self:
        raise NotImplementedError

    def called(self, name: str) -> Self:
        """Filters by name in any letter case, in the form that the index of `unique_name` serves."""
        return self.alias(folded=Lower("name")).filter(folded=name.lower())

    def fetch(self, name: str, noun: str = "") -> M:
        """The row that a URL names. Raises `NotFound`, with a suggestion."""
        row = self.called(name).first()
        if not row:
            noun = noun or str(self.model._meta.verbose_name)
            raise NotFound(unknown_name_message(noun, name, self.values_list("name", flat=True)))
        return row

    def resolve(self, name: str, field: str, noun: str = "") -> M:
        """The row that a spec's field names. Raises `Invalid` for that field."""
        try:
            return self.fetch(name, noun)
        except NotFound as missing:
            raise Invalid.at(field, missing.detail) from None


class Named(models.Model):
    name = models.CharField(max_length=63)
    title = models.CharField(max_length=200, blank=True, default="")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name

    @property
    def noun(self) -> str:
        """What messages call the row. It also starts its audit actions, as in "pool.create"."""
        return str(self._meta.verbose_name)


def unique_name(model_name: str, *within_fields: str) -> models.UniqueConstraint:
    return models.UniqueConstraint(*within_fields, Lower("name"), name=f"{model_name}_name_is_unique")
