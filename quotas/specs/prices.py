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

    currency: Currency | None = Field(default=None, description="The code of the site's currency, such as USD.")
    prices: Annotated[dict[Name, Price | None], Field(max_length=1000)] = Field(
        default={}, description="The price of one GPU for an hour, by pool. Null takes a price away."
    )
    starts_at: Timestamp | None = Field(default=None, description="When these prices start. Default: now.")


class CorrectionSpec(Spec):
    pool: Name | None = Field(
        default=None, description="The pool whose price was wrong. Without one, a currency is corrected in all pools."
    )
    replaces: Annotated[int, whole_number(1, 10**17)] | None = Field(
        None, description="The id of a price in the history, in place of `pool`, `since` and `until`."
    )
    since: Timestamp | None = Field(
        default=None,
        description="The correction applies to work admitted from then on. Default: the last change of price before "
        "`until`, or for a currency alone, the beginning.",
    )
    until: Timestamp | None = Field(
        default=None,
        description="The correction applies to work admitted before then. Default: now, and today's price is "
        "corrected too.",
    )
    price: Price | None = Field(None, description="The right price. Null leaves those hours unpriced.")
    currency: Currency | None = Field(default=None, description="The right currency. Amounts are not converted.")
    reason: Title | None = Field(
        default=None, description="Shown to whoever reads the totals that the correction changes."
    )
