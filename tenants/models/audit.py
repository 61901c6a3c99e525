"""The audit log. `tenants.services.audit` writes it."""

from typing import Self

from django.db import models
from django.db.models.functions import Upper
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models.accounts import Account
from tenants.models.scopes import Scope


class AuditQuerySet(models.QuerySet["AuditEntry"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.READ_AUDIT, "scope"))


class AuditEntry(models.Model):
    at = models.DateTimeField(default=timezone.now, db_index=True)
    account = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    actor = models.CharField(max_length=254)
    via = models.CharField(max_length=254, blank=True)  # in the demo, the administrator who acted as `actor`
    address = models.GenericIPAddressField(null=True)
    request_id = models.CharField(max_length=32)
    action = models.CharField(max_length=63, db_index=True)  # "project.create"
    target = models.CharField(max_length=254)
    scope = models.ForeignKey(Scope, models.PROTECT, related_name="+")
    old = models.JSONField(default=dict)
    new = models.JSONField(default=dict)
    # Refusals that are alike share one entry an hour. `at` is then the time of the first.
    repeat_key = models.CharField(max_length=64, null=True, default=None)  # noqa: DJ001
    times = models.PositiveIntegerField(default=1, db_default=1)

    objects = AuditQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(Upper("actor"), "id", name="audit_by_actor")]
        constraints = [
            models.UniqueConstraint(
                fields=["repeat_key"], condition=models.Q(repeat_key__isnull=False), name="audit_repeat_key_is_unique"
            )
        ]

    @property
    def noun(self) -> str:
        return self.action.partition(".")[0]

    @property
    def changes(self) -> list[tuple[str, object, object]]:
        """The name, the old value and the new value of every field."""
        return [(key, self.old.get(key), self.new.get(key)) for key in sorted(self.old | self.new)]
