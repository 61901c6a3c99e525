"""A site file holds neither scheduled prices nor corrections, so one that nobody has updated must not undo them."""

from django.utils import timezone

from quotas.models import Pool, PoolPrice
from quotas.models.periods import format_utc
from quotas.services.prices import earlier_price_fixed_reason, earlier_price_of, price_at
from quotas.specs.pools import PoolSpec


def without_outdated_prices(spec: PoolSpec) -> tuple[PoolSpec, list[str]]:
    """The spec as it is to be saved, and a warning for each price that was left out of it."""
    pool = Pool.objects.called(spec.name).first()
    if not pool:
        return spec, []
    warnings = {}
    if "price" in spec.model_fields_set:
        warnings["price"] = _outdated_price_warning(pool, spec.price)
    if spec.earlier_price not in (None, earlier_price_of(pool)):
        cause = earlier_price_fixed_reason(pool)
        if cause:
            warnings["earlier_price"] = f"{cause} The file's `earlier_price` is ignored: take it out."
    outdated = {field: warning for field, warning in warnings.items() if warning}
    kept = {field: getattr(spec, field) for field in spec.model_fields_set if field not in outdated}
    return PoolSpec.model_construct(**kept), list(outdated.values())


def _outdated_price_warning(pool: Pool, amount: float | None) -> str:
    """Empty unless a scheduled price or a correction has replaced `amount` since a price was last set by hand."""
    now = timezone.now()
    current = price_at(pool, now)
    if amount == current.amount:
        return ""
    for price in pool.prices.begun_by(now):
        if price.correction and amount == price.uncorrected_amount:
            return _format_warning(pool, current, f"Correction {price.correction} has replaced the file's `price`.")
        if amount == price.amount:
            cause = f"It was scheduled for {format_utc(current.starts_at)}, after the file's `price`."
            return _format_warning(pool, current, cause)
        if price.origin != PoolPrice.Origin.SCHEDULED:
            break
    return ""


def _format_warning(pool: Pool, current: PoolPrice, cause: str) -> str:
    advice = "Update the file, or go back to its price with `turnwell prices set`."
    return f"Pool {pool.name} stays at {current.label}. {cause} {advice}"
