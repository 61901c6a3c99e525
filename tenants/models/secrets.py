"""The site's named secrets, such as a provider's client secret. They are stored encrypted."""

from typing import Self

from django.db import models
from django.utils import timezone

from core.crypto import decrypt
from tenants.auth.principal import Principal
from tenants.models.named import Named, NamedQuerySet, unique_name


class SecretQuerySet(NamedQuerySet["Secret"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.all() if principal.is_administrator else self.none()


class Secret(Named):
    """It is write-only: site files and responses hold its name, and never its value."""

    sealed = models.TextField()
    changed_at = models.DateTimeField(default=timezone.now)

    objects = SecretQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("secret")]

    def reveal(self) -> str:
        return decrypt(self.sealed)
