"""What every named thing shares: a name that never changes and matches in any letter case, and a title that can."""

from typing import Any, Self, TypeVar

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
        return self.alias(folded=Lower("name")).filter(folded=name.lower())

    def fetch(self, name: str, noun: str = "") -> M:
        """The row that an address names."""
        if found := self.called(name).first():
            return found
        noun = noun or str(self.model._meta.verbose_name)
        raise NotFound(unknown_name_message(noun, name, self.values_list("name", flat=True)))

    def resolve(self, name: str, field: str, noun: str = "") -> M:
        """The row that an input's field names."""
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
        return str(self._meta.verbose_name)


def unique_name(model: str, *within: Any) -> models.UniqueConstraint:
    return models.UniqueConstraint(*within, Lower("name"), name=f"{model}_name_is_unique")
