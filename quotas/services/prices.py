"""Pools' prices over time. A new price or currency starts now or later; only a correction reaches back."""

from datetime import datetime, timedelta
from itertools import groupby, pairwise, takewhile

from django.db import transaction
from django.db.models import F, OuterRef, QuerySet, Subquery
from django.dispatch import Signal
from django.utils import timezone

from core.db import locks
from quotas.models import Pool, PoolPrice
from quotas.models.periods import format_utc
from quotas.models.prices import BEGINNING_OF_TIME
from quotas.specs.prices import PricesSpec
from tenants.auth.principal import Principal
from tenants.models import Installation, Scope
from tenants.services import audit
from tenants.services.installation import change_installation
from tenants.services.saving import save_changes
from turnwell.errors import Conflict, FieldErrors, Invalid

# Sent with `principal`, `pool`, `amount`, `since` and `until`, inside the transaction. The receiver corrects bills.
earlier_price_set = Signal()

_CLOCK_SKEW = timedelta(minutes=1)  # how far a caller's clock may be behind


def price_at(pool: Pool, moment: datetime) -> PoolPrice:
    """The price in force at that moment, or an unsaved row without an amount if the pool had none."""
    price = PoolPrice.objects.filter(pool=pool.pk).begun_by(moment).first()
    return price or PoolPrice(pool=pool, starts_at=BEGINNING_OF_TIME, amount=None)


@transaction.atomic
def set_prices(principal: Principal, spec: PricesSpec) -> None:
    principal.require_administrator("set prices")
    locks.lock(locks.SITE)
    now = timezone.now()
    starts_at = spec.starts_at or now
    if starts_at < now - _CLOCK_SKEW:
        advice = "Leave it out to start now, or make a correction to change what has been charged."
        raise Invalid.at("starts_at", f"{format_utc(starts_at)} has passed. {advice}")
    if spec.currency:
        if starts_at > now and spec.currency != _site_currency():
            raise Invalid.at("currency", "A currency changes at once. Change it without a start date.")
        set_currency(principal, spec.currency)
    errors = FieldErrors()
    for name, amount in spec.prices.items():
        with errors.under(f"prices.{name}"):
            pool = Pool.objects.all().resolve(name, "")
            if starts_at > now:
                _schedule_price(principal, pool, amount, starts_at)
            else:
                refresh_pool_prices(pool)
                save_changes(principal, pool, {"price": amount}, Scope.objects.site())
                start_todays_price(pool)
    errors.raise_if_any()


@transaction.atomic
def set_currency(principal: Principal, currency: str) -> None:
    """Today's and scheduled prices keep their amounts. What has been charged keeps its currency."""
    change_installation(principal, "currency", currency=currency)
    for pool in Pool.objects.exclude(price=None):
        refresh_pool_prices(pool)
        start_todays_price(pool)
    PoolPrice.objects.filter(starts_at__gt=timezone.now()).exclude(amount=None).update(currency=currency)


@transaction.atomic
def cancel_price(principal: Principal, price: PoolPrice) -> None:
    principal.require_administrator("set prices")
    locks.lock(locks.SITE)
    if price.starts_at <= timezone.now():
        raise Conflict("This price has started, so it cannot be cancelled. Set a new price, or make a correction.")
    old = {"price": price.amount, "starts_at": price.starts_at.isoformat()}
    audit.record(principal, "price.cancel", price.pool.name, Scope.objects.site(), old=old)
    price.delete()


def start_todays_price(pool: Pool) -> None:
    """Starts `pool.price` now, unless it is in force. The caller has audited it, and holds the site's lock."""
    now = timezone.now()
    current = price_at(pool, now)
    currency = "" if pool.price is None else _site_currency()
    if (current.amount, current.currency) == (pool.price, currency):
        return
    if current.pk and now - current.starts_at < _CLOCK_SKEW:
        # A price that is replaced at once was a slip, and stays out of the history unless work was admitted at it.
        is_unused = not pool.attempts.filter(admitted_at__gte=current.starts_at).exists()
        if is_unused:
            current.delete()
    _store_price(pool, now, pool.price, currency, PoolPrice.Origin.SET)


def earlier_price_of(pool: Pool) -> float | None:
    """The price of what ran before the pool's first price. Corrected periods count only if there are no others."""
    prices = _earlier_prices(pool)
    uncorrected = [price for price in prices if not price.correction]
    return (uncorrected or prices)[0].amount


def earlier_price_fixed_reason(pool: Pool) -> str:
    """Empty unless corrections cover all the time before the pool's first price."""
    corrections = [price.correction for price in _earlier_prices(pool)]
    if not all(corrections):
        return ""
    named = ", ".join(str(correction) for correction in dict.fromkeys(corrections))
    return f"What ran in {pool.name} before its first price is priced by correction {named}."


def start_earlier_price(principal: Principal, pool: Pool) -> None:
    """Applies `pool.earlier_price` to what ran before the pool's first price, but for periods that were corrected."""
    cause = earlier_price_fixed_reason(pool)
    if cause:
        raise Invalid.at("earlier_price", f"{cause} Make another correction to change that.")
    amount = pool.earlier_price
    now = timezone.now()
    for is_corrected, group in groupby(_earlier_prices(pool), key=lambda price: bool(price.correction)):
        prices = list(group)
        since = prices[0].starts_at
        until = min(prices[-1].ends_at or now, now)
        if since < until and not is_corrected:
            earlier_price_set.send(Pool, principal=principal, pool=pool, amount=amount, since=since, until=until)
    refresh_pool_prices(pool)


def rewrite_prices(
    pool: Pool, since: datetime, until: datetime | None, amount: float | None, currency: str, correction: int | None
) -> None:
    """Gives a period one price. Without `until`, that stays today's price.

    `correction` is the id of a correction that a person made. No site file or edit overwrites such a period.
    """
    prices = _prices_within(pool, since, until)
    if correction:
        prices.filter(correction=None).update(uncorrected_amount=F("amount"))
    prices.update(amount=amount, currency=currency, correction=correction)
    _merge_equal_prices(pool)
    refresh_pool_prices(pool)


def rewrite_currency(pool: Pool, since: datetime, until: datetime | None, currency: str) -> None:
    _prices_within(pool, since, until).exclude(amount=None).update(currency=currency)
    _merge_equal_prices(pool)


def refresh_pool_prices(pool: Pool) -> None:
    """Brings the pool's `price` and `earlier_price` up to date."""
    amounts = {"price": price_at(pool, timezone.now()).amount, "earlier_price": earlier_price_of(pool)}
    if any(getattr(pool, field) != amount for field, amount in amounts.items()):
        pool.price = amounts["price"]
        pool.earlier_price = amounts["earlier_price"]
        pool.save(update_fields=list(amounts))


def refresh_scheduled_prices() -> None:
    """Makes pools show the scheduled prices that have begun. Attempts get those by the clock, without this."""
    current = PoolPrice.objects.filter(pool=OuterRef("pk")).begun_by(timezone.now()).values("amount")[:1]
    for pool_id, shown, amount in Pool.objects.values_list("pk", "price", Subquery(current)):
        if shown != amount:
            with transaction.atomic():
                locks.lock(locks.SITE)
                for pool in Pool.objects.filter(pk=pool_id):
                    refresh_pool_prices(pool)


def _earlier_prices(pool: Pool) -> list[PoolPrice]:
    """The prices of the time before the pool's first, the oldest first. There is always one."""
    prices = PoolPrice.objects.filter(pool=pool).with_ends().order_by("starts_at")
    earlier = list(takewhile(lambda price: price.is_before_first_price, prices))
    if earlier:
        return earlier
    unpriced = price_at(pool, BEGINNING_OF_TIME)
    unpriced.ends_at = None
    return [unpriced]


def _schedule_price(principal: Principal, pool: Pool, amount: float | None, starts_at: datetime) -> None:
    """The price is stored even if it equals the one before it, since that one may yet change."""
    if pool.prices.filter(starts_at=starts_at, amount=amount).exists():
        return
    _store_price(pool, starts_at, amount, "" if amount is None else _site_currency(), PoolPrice.Origin.SCHEDULED)
    new = {"price": amount, "starts_at": starts_at.isoformat()}
    audit.record(principal, "price.schedule", pool.name, Scope.objects.site(), new=new)


def _store_price(pool: Pool, starts_at: datetime, amount: float | None, currency: str, origin: str) -> None:
    pool.prices.get_or_create(starts_at=BEGINNING_OF_TIME, defaults={"amount": None})
    values = {"amount": amount, "currency": currency, "origin": origin, "correction": None, "uncorrected_amount": None}
    pool.prices.update_or_create(starts_at=starts_at, defaults=values)


def _split_price(pool: Pool, moment: datetime) -> None:
    """Splits the price that is in force at that moment into two equal ones, of which the second starts then."""
    pool.prices.get_or_create(starts_at=BEGINNING_OF_TIME, defaults={"amount": None})
    price = price_at(pool, moment)
    copied = {field: getattr(price, field) for field in ("amount", "currency", "correction", "uncorrected_amount")}
    origin = PoolPrice.Origin.EARLIER if price.is_before_first_price else price.origin
    pool.prices.get_or_create(starts_at=moment, defaults=copied | {"origin": origin})


def _prices_within(pool: Pool, since: datetime, until: datetime | None) -> QuerySet[PoolPrice]:
    """Splits the prices that reach over the period's edges, so that what lies outside stays as it is."""
    for edge in filter(None, [since, until]):
        _split_price(pool, edge)
    rows = pool.prices.filter(starts_at__gte=since)
    return rows.filter(starts_at__lt=until) if until else rows.filter(starts_at__lte=timezone.now())


def _merge_equal_prices(pool: Pool) -> None:
    """Of two equal neighbours the later row is kept, since it knows which price of a site file it has replaced."""
    begun = pool.prices.filter(starts_at__lte=timezone.now()).order_by("starts_at")
    for earlier, later in pairwise(begun):
        if _can_merge(earlier, later):
            earlier.delete()
            later.starts_at = earlier.starts_at
            later.save(update_fields=["starts_at"])


def _can_merge(earlier: PoolPrice, later: PoolPrice) -> bool:
    """The edges of what `earlier_price` applies to must stay: the first price, and corrections before it."""
    if (earlier.amount, earlier.currency) != (later.amount, later.currency):
        return False
    if earlier.is_before_first_price:
        return later.is_before_first_price and earlier.correction == later.correction
    return True


def _site_currency() -> str:
    return Installation.objects.get().currency
