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
    """Write-only: files and replies hold its name, and nothing gives its value out."""

    sealed = models.TextField()
    changed_at = models.DateTimeField(default=timezone.now)

    objects = SecretQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("secret")]

    def reveal(self) -> str:
        return decrypt(self.sealed)
