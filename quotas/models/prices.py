"""The history of a pool's prices."""

from datetime import UTC, datetime
from typing import Self

from django.db import models
from django.db.models import OuterRef, Subquery

from quotas.models.pools import Pool
from tenants.auth.principal import Principal

BEGINNING_OF_TIME = datetime(1970, 1, 1, tzinfo=UTC)  # the start of the price for what ran before a pool's first


class PoolPriceQuerySet(models.QuerySet["PoolPrice"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(pool__in=Pool.objects.visible_to(principal))

    def begun_by(self, moment: datetime) -> Self:
        """The latest first, so that a pool's first row is its price at that moment."""
        return self.filter(starts_at__lte=moment).order_by("-starts_at")

    def with_ends(self) -> Self:
        """Annotates `ends_at`, which is when the pool's next price starts."""
        later = PoolPrice.objects.filter(pool=OuterRef("pool"), starts_at__gt=OuterRef("starts_at"))
        return self.select_related("pool").annotate(
            ends_at=Subquery(later.order_by("starts_at").values("starts_at")[:1])
        )


class PoolPrice(models.Model):
    """What an hour costs for attempts that are admitted from `starts_at` until the pool's next price starts."""

    class Origin(models.TextChoices):
        SET = "set"
        SCHEDULED = "scheduled"
        EARLIER = "earlier"  # a part of the time before the pool's first price

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="prices")
    starts_at = models.DateTimeField()
    amount = models.FloatField(null=True)  # None: the hours are unpriced
    currency = models.CharField(max_length=3, blank=True)
    origin = models.CharField(max_length=10, choices=Origin, default=Origin.SET, db_default=Origin.SET)
    # The id of the correction that somebody made of this amount, and what the amount was before any such correction.
    correction = models.PositiveBigIntegerField(null=True, default=None)
    uncorrected_amount = models.FloatField(null=True, default=None)

    ends_at: datetime | None  # set by `with_ends`

    objects = PoolPriceQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["pool", "starts_at"], name="pool_price_is_unique")]

    @property
    def since(self) -> datetime | None:
        return None if self.starts_at == BEGINNING_OF_TIME else self.starts_at

    @property
    def is_before_first_price(self) -> bool:
        return self.starts_at == BEGINNING_OF_TIME or self.origin == self.Origin.EARLIER

    @property
    def label(self) -> str:
        return "no price" if self.amount is None else f"{self.amount:.10g} {self.currency}"
