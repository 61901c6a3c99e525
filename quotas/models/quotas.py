"""Standing quotas. `scheduler/shares.py` shows what the guarantee, the limit, the weight and the rank do."""

from typing import Self

from django.db import models

from quotas.models.pools import Pool
from tenants.auth.principal import Principal
from tenants.models import Scope


class QuotaQuerySet(models.QuerySet["Quota"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where_or_above("scope"))

    def standing(self) -> Self:
        return self.filter(is_temporary=False)


class Quota(models.Model):
    """A department's or project's part of a pool. Without one, it cannot use the pool."""

    scope = models.ForeignKey(Scope, models.CASCADE, related_name="quotas")
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="quotas")
    guaranteed = models.PositiveIntegerField(default=0)
    limit = models.PositiveIntegerField(null=True, default=None)
    weight = models.FloatField(default=1)
    rank = models.IntegerField(default=0)
    # The row exists only because of a `TemporaryQuota`, and is deleted when the last one ends. It guarantees nothing.
    is_temporary = models.BooleanField(default=False, db_default=False)

    objects = QuotaQuerySet.as_manager()

    class Meta:
        ordering = ["pool_id"]
        constraints = [models.UniqueConstraint(fields=["scope", "pool"], name="quota_is_unique")]

    @property
    def noun(self) -> str:
        return "quota"

    @property
    def name(self) -> str:
        return f"{self.scope.name} in {self.pool.name}"
