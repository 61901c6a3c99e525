"""Corrections of prices and currencies: the only way in which what has been charged changes."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from core.db import locks
from quotas.models import Pool, PoolPrice
from quotas.models.periods import format_utc
from quotas.models.prices import BEGINNING_OF_TIME
from quotas.services.prices import price_at, rewrite_currency, rewrite_prices
from quotas.specs.prices import CorrectionSpec
from tenants.auth.principal import Principal
from tenants.models import Installation
from turnwell.errors import Invalid
from workloads.accounting.reports.corrections import draft_correction, monthly_totals, record_correction, span_of
from workloads.models import Attempt, Correction
from workloads.models.corrections import ChangedTotal


@dataclass(frozen=True)
class _CorrectionPlan:
    """The right price or currency for the attempts that were admitted in a period."""

    pool: Pool | None  # None: all of them
    since: datetime
    until: datetime | None  # None: up to now, with today's price
    sets_price: bool  # otherwise only the currency was wrong
    price: float | None
    currency: str

    @property
    def values(self) -> dict[str, Any]:
        return {"currency": self.currency, "price": self.price} if self.sets_price else {"currency": self.currency}

    @property
    def detail(self) -> str:
        where = f"in {self.pool.name}" if self.pool else "in all pools"
        since = "the beginning" if self.since == BEGINNING_OF_TIME else format_utc(self.since)
        period = f"from {since} until {format_utc(self.until)}" if self.until else f"since {since}"
        work = f"Work admitted {where} {period}"
        if not self.sets_price:
            return f"{work} is charged in {self.currency}."
        if self.price is None:
            return f"{work} has no price."
        return f"{work} costs {self.price:.10g} {self.currency} an hour."

    def wrong_attempts(self) -> QuerySet[Attempt]:
        rows = Attempt.objects.filter(admitted_at__gte=self.since).order_by()
        if self.pool:
            rows = rows.filter(pool=self.pool)
        if self.until:
            rows = rows.filter(admitted_at__lt=self.until)
        if not self.sets_price:
            rows = rows.exclude(price=None)
        return rows.filter(~Q(**self.values))

    def corrected(self, total: ChangedTotal) -> ChangedTotal:
        if not self.sets_price:
            return replace(total, new_currency=self.currency)
        cost = None if self.price is None else self.price * total.old_hours
        return replace(total, new_cost=cost, new_currency=self.currency)


def preview_correction(principal: Principal, spec: CorrectionSpec) -> Correction:
    """The correction that would be recorded, unsaved."""
    principal.require_administrator("correct prices")
    return _draft(principal, _plan_for(spec), spec.reason or "")


@transaction.atomic
def correct_prices(principal: Principal, spec: CorrectionSpec) -> Correction:
    principal.require_administrator("correct prices")
    locks.lock(locks.SITE)
    plan = _plan_for(spec)
    correction = _draft(principal, plan, spec.reason or "")
    record_correction(principal, correction, plan.pool.name if plan.pool else "all pools")
    _apply(plan, correction.pk)
    return correction


def correct_earlier_price(
    principal: Principal, pool: Pool, amount: float, since: datetime, until: datetime, **_: object
) -> None:
    """Prices the attempts from before a pool's first price. A correction is recorded only if a total changes."""
    plan = _price_plan(pool, since, until, price=amount, currency=None)
    correction = _draft(principal, plan, "Its earlier price was set.")
    _apply(plan, correction_id=None)
    if correction.changes:
        record_correction(principal, correction, pool.name)


def _draft(principal: Principal, plan: _CorrectionPlan, reason: str) -> Correction:
    attempts = plan.wrong_attempts()
    span = span_of(attempts)
    totals = [plan.corrected(total) for total in monthly_totals(attempts, span)]
    return draft_correction(principal, plan.detail, reason, span, totals)


def _apply(plan: _CorrectionPlan, correction_id: int | None) -> None:
    """With `correction_id`, the prices are marked as corrected, which protects them from site files."""
    plan.wrong_attempts().update(**plan.values)
    pools = [plan.pool] if plan.pool else Pool.objects.filter(pk__in=PoolPrice.objects.values("pool"))
    for pool in pools:
        if plan.sets_price:
            rewrite_prices(pool, plan.since, plan.until, plan.price, plan.currency, correction_id)
        else:
            rewrite_currency(pool, plan.since, plan.until, plan.currency)


def _plan_for(spec: CorrectionSpec) -> _CorrectionPlan:
    pool, since, until = _period_of(spec)
    if "price" in spec.model_fields_set:
        if not pool:
            raise Invalid.at("pool", "Name the pool whose price was wrong.")
        plan = _price_plan(pool, since or _last_change_before(pool, until), until, spec.price, spec.currency)
    elif spec.currency:
        plan = _CorrectionPlan(
            pool, since or BEGINNING_OF_TIME, until, sets_price=False, price=None, currency=spec.currency
        )
    else:
        raise Invalid.at("price", "Give the right price, or the right currency.")
    site_currency = Installation.objects.get().currency
    if not until and plan.currency not in ("", site_currency):
        advice = "Change the site's currency first, or say until when the correction holds."
        raise Invalid.at("currency", f"Today's prices are in {site_currency}. {advice}")
    return plan


def _price_plan(
    pool: Pool, since: datetime, until: datetime | None, price: float | None, currency: str | None
) -> _CorrectionPlan:
    """Unless a currency is given, the price is in that of the period's end."""
    if price is None:
        currency = ""
    elif not currency:
        last_price = price_at(pool, _last_change_before(pool, until))
        currency = last_price.currency or Installation.objects.get().currency
    return _CorrectionPlan(pool, since, until, sets_price=True, price=price, currency=currency)


def _period_of(spec: CorrectionSpec) -> tuple[Pool | None, datetime | None, datetime | None]:
    """The pool, the start and the end that the spec names, directly or by the id of the wrong price."""
    now = timezone.now()
    if spec.replaces:
        if spec.pool or spec.since or spec.until:
            raise Invalid.at("replaces", "Give a price's id, or a pool and dates, but not both.")
        wrong = PoolPrice.objects.with_ends().filter(pk=spec.replaces).first()
        if not wrong:
            raise Invalid.at("replaces", f"There is no price {spec.replaces} in the history.")
        if wrong.starts_at > now:
            raise Invalid.at("replaces", "That price has not started. Cancel it, or schedule another for its date.")
        has_ended = wrong.ends_at and wrong.ends_at <= now
        return wrong.pool, wrong.starts_at, wrong.ends_at if has_ended else None
    for field, moment in ("since", spec.since), ("until", spec.until):
        if moment and moment > now:
            advice = "A correction changes the past. Leave it out to reach up to now."
            raise Invalid.at(field, f"{format_utc(moment)} is in the future. {advice}")
    since = spec.since and max(spec.since, BEGINNING_OF_TIME)
    if spec.until and spec.until <= (since or BEGINNING_OF_TIME):
        raise Invalid.at("until", "The period must begin before it ends.")
    pool = Pool.objects.all().resolve(spec.pool, "pool") if spec.pool else None
    return pool, since, spec.until


def _last_change_before(pool: Pool, until: datetime | None) -> datetime:
    prices = pool.prices.begun_by(timezone.now())
    if until:
        prices = prices.filter(starts_at__lt=until)
    return prices.values_list("starts_at", flat=True).first() or BEGINNING_OF_TIME
