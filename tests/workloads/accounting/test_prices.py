import csv
import io

import pytest
from django.db import transaction

from quotas.services.periods import record_due_changes
from tests.support.clock import Clock
from tests.support.history import admit, finish
from workloads.accounting.spending import invalidate_spending_for
from workloads.models import Attempt
from workloads.periodic.overdue import stop_overspending
from workloads.specs.states import Outcome


@pytest.fixture
def clock(cast, monkeypatch):
    return Clock(monkeypatch)


def run(cast, clock, hours=10):
    clock.advance(minutes=5)
    attempt = admit(cast.owner)
    clock.advance(hours=hours)
    finish(attempt)


def set_price(cast, price, status=200, **fields):
    return cast.admin.expect(status, "PATCH", "prices/", {"prices": {"h100": price}, **fields})


def correct(cast, status=201, query="", **fields):
    return cast.admin.expect(status, "POST", f"price-corrections/{query}", fields)


def report(caller, month="2025-01"):
    return caller.get(f"usage/report/?month={month}")


def cost(cast, month="2025-01"):
    return round(report(cast.admin, month)["total"]["cost"], 6)


def history(cast):
    return [row["price"] for row in cast.admin.get("prices/history/?pool=h100&ordering=starts_at")["results"]]


def test_a_mistyped_price_is_corrected_after_a_dry_run_and_the_log_has_the_totals(cast, clock):
    for price in 2, 200, 2:
        set_price(cast, price)
        run(cast, clock)
    [wrong] = [row["id"] for row in cast.admin.get("prices/history/")["results"] if row["price"] == 200]
    tried = correct(cast, 200, "?dry_run=true", replaces=wrong, price=2)
    [total] = tried["totals"]
    assert [total[key] for key in ("month", "department", "project")] == ["2025-01", "research", "llm"]
    assert (total["old_cost"], total["new_cost"], tried["id"], cost(cast)) == (2000, 20, None, 2040)

    assert correct(cast, replaces=wrong, price=2, reason="A typo")["totals"] == tried["totals"]
    assert (cost(cast), history(cast)) == (60, [None, 2])
    [entry] = cast.admin.get("audit/?action=usage.correct")["results"]
    assert entry["new"]["totals"] == {"2025-01": "10.0 hours, from 2,000.00 USD to 20.00 USD"}
    assert [[note["reason"] for note in report(reader)["corrections"]] for reader in (cast.lead, cast.outsider)] == [
        ["A typo"],
        [],
    ]


def test_the_page_shows_a_corrections_totals_before_it_saves(cast, clock):
    set_price(cast, 200)
    run(cast, clock)
    typed = {"pool": "h100", "price": "2"}
    shown = cast.admin.browser.post("/usage/corrections/new/", typed)
    assert ("from 2,000.00 USD to 20.00 USD" in shown.text, cost(cast)) == (True, 2000)
    seen = {"previewed": shown.context["correction"].detail}
    assert cast.admin.browser.post("/usage/corrections/new/", typed | seen | {"price": "3"}).status_code == 200
    saved = cast.admin.browser.post("/usage/corrections/new/", typed | seen, follow=True)
    assert ("20.00 USD" in saved.text, cost(cast), cast.admin.get("pools/h100/")["price"]) == (True, 20, 2)


def test_a_correction_changes_only_its_period_and_names_what_is_wrong_with_one(cast, clock):
    set_price(cast, 1)
    for _ in range(3):
        run(cast, clock, hours=24)
    correct(cast, pool="h100", since="2025-01-11", until="2025-01-12", price=5)
    assert (cost(cast), history(cast)) == (24 + 120 + 24, [None, 1, 5, 1])
    refused = {
        "price": {"pool": "h100"},
        "pool": {"price": 1},
        "since": {"pool": "h100", "price": 1, "since": "2999-01-01"},
        "until": {"pool": "h100", "price": 1, "since": "2025-01-02", "until": "2025-01-01"},
        "replaces": {"replaces": 999_999, "price": 1},
        "currency": {"currency": "EUR"},
    }
    for field, body in refused.items():
        assert list(correct(cast, 400, **body)["errors"]) == [field]


def test_a_price_starts_on_its_date_and_until_then_can_be_cancelled(cast, clock):
    set_price(cast, 1)
    assert "correction" in set_price(cast, 2, 400, starts_at="2025-01-01")["detail"]
    set_price(cast, 2, starts_at="2025-02-01")
    set_price(cast, 3, starts_at="2025-03-01")
    *_, february, march = cast.admin.get("prices/history/?ordering=starts_at")["results"]
    cast.admin.expect(204, "DELETE", f"prices/history/{march['id']}/")
    run(cast, clock)
    clock.go_to("2025-03-01T00:00Z")
    run(cast, clock)
    cast.admin.expect(409, "DELETE", f"prices/history/{february['id']}/")
    record_due_changes()
    assert (cost(cast), cost(cast, "2025-03"), cast.admin.get("prices/")["prices"]["h100"]) == (10, 20, 2)


def test_hours_without_a_price_are_marked_until_somebody_prices_them(cast, clock):
    run(cast, clock)
    clock.go_to("2025-02-01T00:00Z")
    for price in 2, None:
        cast.admin.apply(pools=[{"name": "h100", "price": price}])
        run(cast, clock)

    def exported(month):
        [row] = csv.DictReader(io.StringIO(cast.admin.call("GET", f"usage/report/export/?month={month}").text))
        return row["cost"], row["unpriced_hours"]

    assert (exported("2025-01"), exported("2025-02")) == (("", "10"), ("20", "10"))
    assert "10.0 hours unpriced" in cast.admin.browser.get("/usage/?month=2025-02").text
    changes = cast.admin.apply(pools=[{"name": "h100", "earlier_price": 1}])["changes"]
    assert "usage.correct" in [change["action"] for change in changes]
    assert (exported("2025-01"), exported("2025-02")) == (("10", "0"), ("20", "10"))


def test_what_was_charged_keeps_its_currency_until_that_is_corrected(cast, clock):
    set_price(cast, 2)
    run(cast, clock)
    clock.go_to("2025-02-01T00:00Z")
    run(cast, clock)
    cast.admin.apply(currency="EUR")
    run(cast, clock, hours=1)
    assert (report(cast.admin)["currency"], cost(cast)) == ("USD", 20)
    february = report(cast.admin, "2025-02")
    assert (february["currency"], cost(cast, "2025-02")) == ("EUR", 2)
    assert february["total"]["other_costs"] == pytest.approx({"USD": 20})
    correct(cast, currency="EUR")
    assert (report(cast.admin)["currency"], cost(cast, "2025-02"), history(cast)) == ("EUR", 22, [None, 2])


def test_an_end_that_is_found_after_its_month_has_closed_is_recorded_as_a_correction(cast, clock):
    set_price(cast, 2)
    attempt = admit(cast.owner)
    clock.go_to("2025-01-31T00:00Z")
    finish(attempt)
    clock.go_to("2025-02-03T00:00Z")
    attempt.refresh_from_db()
    with transaction.atomic():
        invalidate_spending_for(attempt)
    [note] = report(cast.lead)["corrections"]
    totals = cast.admin.get(f"price-corrections/{note['id']}/")["totals"]
    assert [(total["month"], total["old_cost"], total["new_hours"]) for total in totals] == [
        ("2025-01", 48, 0),
        ("2025-02", 96, 0),
    ]


def apply_prices(cast, **fields):
    return cast.admin.apply(pools=[{"name": "h100", **fields}])


def test_a_site_file_asks_before_it_changes_bills_and_never_undoes_a_correction(cast, clock):
    run(cast, clock)
    clock.go_to("2025-03-01T00:00Z")
    applied = apply_prices(cast, price=300, earlier_price=200)
    effect = "This changes what was charged in h100: 2025-01 (10.0 hours, from unpriced to 2,000.00 USD)."
    assert (effect in applied["warnings"], applied["is_harmful"]) == (True, True)
    clock.advance(days=1)
    earlier = correct(cast, pool="h100", price=2, until="2025-03-01T00:00Z")["id"]
    todays = correct(cast, pool="h100", price=3)["id"]

    applied = apply_prices(cast, price=300, earlier_price=200, title="Hopper")
    assert [change["new"] for change in applied["changes"]] == [{"title": "Hopper"}]
    assert (cost(cast), history(cast)) == (20, [2, 3])
    warnings = " ".join(applied["warnings"])
    assert f"priced by correction {earlier}." in warnings
    assert f"stays at 3 USD. Correction {todays} has replaced" in warnings
    assert f"correction {earlier}." in cast.admin.expect(400, "PATCH", "pools/h100/", {"earlier_price": 200})["detail"]


def test_an_earlier_price_reaches_up_to_the_first_price_and_around_corrections(cast, clock):
    for _ in range(3):
        run(cast, clock, hours=24)
    clock.go_to("2025-03-01T00:00Z")
    apply_prices(cast, price=3)
    correct(cast, pool="h100", since="2025-01-11", until="2025-01-12", price=2)
    for price in 2, 3, 5:
        apply_prices(cast, earlier_price=price)
        assert (cost(cast), history(cast)) == (48 * price + 48, [price, 2, price, 3])
    correct(cast, pool="h100", until="2025-01-11", price=1)
    assert apply_prices(cast, earlier_price=5)["changes"] == []


def test_every_scheduled_price_is_kept_also_against_a_site_file_from_before_it(cast, clock):
    apply_prices(cast, price=3)
    for month, price in (4, 3), (2, 1), (3, 2), (3, 2):
        set_price(cast, price, starts_at=f"2025-0{month}-01")
    assert history(cast) == [None, 3, 1, 2, 3]
    clock.go_to("2025-03-02T00:00Z")
    record_due_changes()
    applied = apply_prices(cast, price=3)
    assert applied["changes"] == []
    assert "Pool h100 stays at 2 USD. It was scheduled for 2025-03-01" in " ".join(applied["warnings"])
    for price in 4, 3:
        clock.advance(days=1)
        apply_prices(cast, price=price)
    assert history(cast) == [None, 3, 1, 2, 4, 3, 3]


def test_a_spent_budget_stops_what_is_charged_to_it_wherever_its_project_is_now(cast, clock):
    budget = {"gpu_hours": 10, "when_spent": "stop"}
    cast.admin.apply(departments=[{"name": "research", "budget": budget}])
    attempts = admit(cast.owner, 2), admit(cast.admin, project="ranking")
    moves = ("llm", "product"), ("ranking", "research")
    quota = {"h100": {"guaranteed": 0}}
    cast.admin.apply(projects=[{"name": name, "department": above, "quota": quota} for name, above in moves])
    clock.advance(hours=6)
    stop_overspending()
    assert [Attempt.objects.get(pk=attempt.pk).outcome for attempt in attempts] == [Outcome.OVER_BUDGET, ""]
