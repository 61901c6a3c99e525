"""New prices, and corrections of past ones."""

from typing import Annotated

from pydantic import AfterValidator, Field

from quotas.specs.fields import Price
from turnwell.schema import Name, Spec, Timestamp, Title, matches_pattern, whole_number

Currency = Annotated[
    str, AfterValidator(str.upper), matches_pattern("[A-Za-z]{3}", "a currency's code, such as USD or EUR")
]


class PricesSpec(Spec):
    null_is_absent = True

    currency: Currency | None = Field(default=None, description="Its code, such as USD.")
    prices: Annotated[dict[Name, Price | None], Field(max_length=1000)] = Field(
        default={}, description="By pool. Null takes a price away."
    )
    starts_at: Timestamp | None = Field(None, description="When these prices start. By default, now.")


class CorrectionSpec(Spec):
    pool: Name | None = Field(None, description="Whose price was wrong. Without one, a currency is corrected in all.")
    replaces: Annotated[int, whole_number(1, 10**17)] | None = Field(
        None, description="The id of a price in the history, in place of `pool`, `since` and `until`."
    )
    since: Timestamp | None = Field(
        None,
        description="It corrects work admitted from then on. By default, since the last change of price before "
        "`until`; for a currency alone, since the beginning.",
    )
    until: Timestamp | None = Field(None, description="And before then. By default up to now, with today's price.")
    price: Price | None = Field(None, description="The right price. Null leaves those hours unpriced.")
    currency: Currency | None = Field(None, description="The right currency. It converts nothing.")
    reason: Title | None = Field(None, description="Shown to whoever reads the totals that it changes.")
