"""A department's monthly statement: what it adds up to, and who may read it."""

import csv
import io
import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tenants.auth.principal import Principal
from tenants.models import Scope
from tests.support.history import ran
from tests.support.in_process_cli import run_cli
from workloads.accounting.reports import sums
from workloads.accounting.statements.export import statement_csv
from workloads.accounting.statements.statement import StatementSpec, build_statement
from workloads.models import Attempt, LabelSet

HOUR = "2025-01-01T00:00Z", "2025-01-01T01:00Z"


def statement(caller, department="research", status=200, query="month=2025-01"):
    return caller.expect(status, "GET", f"statements/{department}/?{query}")


def own_totals(department, since, until):
    """Hours and cost by breakdown, line and currency, worked out attempt by attempt."""
    totals = defaultdict(lambda: [0.0, 0.0])
    attempts = Attempt.objects.select_related("project", "pool", "label_set")
    for attempt in attempts:
        seconds = (min(attempt.ended_at or until, until) - max(attempt.admitted_at, since)).total_seconds()
        if seconds <= 0 or f"/{department.pk}/" not in attempt.path:
            continue
        hours = attempt.used_gpus * seconds / 3600
        grant = attempt.label_set.values["grant"] if attempt.label_set else None
        lines = [
            ("total", None, None),
            ("project", attempt.project.name, None),
            ("pool", attempt.pool.name, attempt.price),
            ("label:grant", grant, None),
        ]
        for line in lines:
            amounts = totals[*line, attempt.currency or None]
            amounts[0] += hours
            amounts[1] += hours * (attempt.price or 0)
    return totals


def assert_printed_lines_add_up(found):
    sections = defaultdict(lambda: defaultdict(Decimal))
    for row in csv.DictReader(io.StringIO(statement_csv(found))):
        for column in "gpu_hours", "cost":
            if row[column]:
                sections[row["section"]][row["currency"], column] += Decimal(row[column])
    assert len(sections) > 3
    assert all(sums_of_section == sections["total"] for sums_of_section in sections.values())


@pytest.mark.slow
def test_statements_add_up_to_the_attempts_own_totals_across_month_ends_moves_and_price_changes(cast, monkeypatch):
    monkeypatch.setattr(sums, "MIN_CACHED_ATTEMPTS", 1)
    chance = random.Random(24)
    first = datetime(2025, 1, 10, tzinfo=UTC)
    label_sets = [None, *(LabelSet.objects.for_labels({"grant": grant}) for grant in "ABC")]
    cast.admin.apply(
        departments=[{"name": "lab", "parent": "research"}], projects=[{"name": "deep", "department": "lab"}]
    )
    eras = ("research", None, ""), ("lab", 1.37, "USD"), ("product", 2.499, "USD"), ("research", 0.83, "EUR")
    for era, (department, price, currency) in enumerate(eras):
        cast.admin.expect(200, "PATCH", "projects/deep/", {"department": department})
        for _ in range(12):
            start = first + timedelta(days=15 * (era + chance.random()))
            end = start + timedelta(hours=chance.lognormvariate(4, 2) % 900) if chance.random() > 0.1 else None
            part = chance.choice([None, None, 0.25, 0.33, 1 / 7])
            place = chance.choice(["llm", "deep", "deep", "ranking"]), chance.choice(["h100", "a40"])
            fields = {"price": price, "currency": currency, "usage_gpus": part, "label_set": chance.choice(label_sets)}
            ran(start, end, 1 if part else chance.randint(1, 8), *place, **fields)
    sums.cache_closed_months()
    correction = {"pool": "h100", "price": 3.33, "currency": "USD", "since": "2025-02-20", "until": "2025-03-01"}
    cast.admin.expect(201, "POST", "price-corrections/", correction)

    for month, time_zone in ("2025-01", "UTC"), ("2025-02", "UTC"), ("2025-03", "UTC"), ("2025-03", "Asia/Kathmandu"):
        for department in Scope.objects.filter(name__in=["research", "product"]):
            spec = StatementSpec(month=month, time_zone=time_zone)
            found = build_statement(Principal.system(), department.name, spec)
            lines = {
                (by, line.name, line.price, line.currency): line
                for by, own_lines in [("total", found.totals), *found.breakdowns]
                for line in own_lines
                if by != "department"
            }
            expected = own_totals(department, *found.month.period.edges)
            assert lines.keys() == expected.keys()
            for key, line in lines.items():
                assert [line.exact.gpu_hours, line.exact.cost] == pytest.approx(expected[key], abs=1e-5)
                assert [float(line.printed.gpu_hours), float(line.printed.cost)] == pytest.approx(
                    expected[key], abs=0.01
                )
            assert_printed_lines_add_up(found)


@pytest.mark.slow
def test_a_statement_takes_a_role_on_the_department_and_a_move_reveals_no_past(cast):
    cast.admin.apply(
        departments=[{"name": "lab", "parent": "product"}], projects=[{"name": "deep", "department": "lab"}]
    )
    ran(*HOUR, 4, "deep", price=1)
    ran(*HOUR, 1, "llm", price=1)
    cast.admin.expect(200, "PATCH", "departments/lab/", {"parent": "research"})
    ran(*HOUR, 2, "deep", price=1)
    moved_in = statement(cast.head, "lab")
    assert (moved_in["totals"][0]["cost"], moved_in["is_partial"]) == (2, True)
    assert statement(cast.admin, "lab")["totals"][0]["cost"] == 6
    listed = cast.head.expect(200, "GET", "statements/?month=2025-01")["results"]
    assert [(row["department"], row["totals"][0]["cost"]) for row in listed] == [("research", 3), ("lab", 2)]
    assert cast.lead.expect(200, "GET", "statements/?month=2025-01")["results"] == []
    statement(cast.lead, status=403)
    statement(cast.head, "product", status=404)
    cast.admin.expect(200, "PATCH", "departments/lab/", {"parent": "product"})
    assert statement(cast.head, "lab")["totals"][0]["cost"] == 2


@pytest.mark.slow
def test_the_page_csv_and_command_show_corrections_an_open_month_and_labels_as_text(live_server, cast, monkeypatch):
    monkeypatch.setattr("workloads.accounting.statements.statement.MAX_VALUES", 1)
    ran(*HOUR, 2, price=200, currency="USD", label_set=LabelSet.objects.for_labels({"grant": "=1+<b>"}))
    ran(*HOUR, 1, "vision", "a40", label_set=LabelSet.objects.for_labels({"grant": "B"}))
    ran(*HOUR, 5, "ranking", price=200, currency="USD")
    correction = {"pool": "h100", "price": 2, "since": "2024-01-01", "reason": "Typed 200"}
    cast.admin.expect(201, "POST", "price-corrections/", correction)
    effect = "2.0 hours, from 400.00 USD to 4.00 USD"
    page = cast.head.browser.get("/statements/research/?month=2025-01").text
    assert all(text in page for text in (effect, "=1+&lt;b&gt;", "(all other values)", "unpriced"))
    assert "still open" not in page
    assert "still open" in cast.head.browser.get("/statements/research/?month=2999-01").text
    assert cast.head.browser.get("/statements/research/?month=March").status_code == 400
    command = "statement", "show", "research", "--month", "2025-01"
    assert effect in run_cli(live_server, cast.head, *command)
    rows = csv.DictReader(io.StringIO(run_cli(live_server, cast.head, *command, "--label", "grant", "--csv")))
    assert [(row["name"], row["cost"], row["status"]) for row in rows if row["section"] == "label:grant"] == [
        ("'=1+<b>", "4.00", "closed"),
        ("B", "", "closed"),
    ]
    assert "4.00 USD" in run_cli(live_server, cast.head, "statement", "list", "--month", "2025-01")
    assert "no longer" in run_cli(live_server, cast.head, "statement", "unsubscribe", "research")
