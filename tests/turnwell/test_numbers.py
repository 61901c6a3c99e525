"""A point or a comma before three digits marks thousands in some countries and decimals in others."""

from typing import Annotated

import pytest

from quotas.specs.branches import BudgetSpec, QuotaSpec
from quotas.specs.pools import PoolSpec
from turnwell.documents import read_document
from turnwell.errors import Invalid
from turnwell.schema import Cpu, Duration, Memory, Size, Spec, whole_number


class Fields(Spec):
    cpu: Cpu | None = None
    memory: Memory | None = None
    size: Size | None = None
    time: Duration | None = None
    up_to_999: Annotated[int, whole_number(0, 999)] | None = None


def read(field, value):
    entry = next(entry for entry in (Fields, BudgetSpec, QuotaSpec, PoolSpec) if field in entry.model_fields)
    return getattr(entry.parse({field: value} | ({"name": "h100"} if entry is PoolSpec else {})), field)


@pytest.mark.parametrize(
    ("field", "value", "advice"),
    [
        ("gpu_hours", "20.000", "20000 or 20"),
        ("gpu_hours", " 20,000 ", "20000 or 20"),
        ("gpu_hours", "21.600", "21600"),
        ("guaranteed", "1.000", "1000 or 1"),
        ("rank", "-1.000", "-1000 or -1"),
        ("price", "1.500", "1500 or 1.5"),
        ("price", "3,673", "3673 or 3.6730"),
        ("weight", "2.000", "2000 or 2"),
        ("cpu", "1.500m", "1500m or 1.5m"),
        ("memory", "16.384Mi", "16384Mi or 16.3840Mi"),
        ("size", "1.000 GiB", "1000Gi or 1Gi"),
        ("time", "86.400s", "86400s or 86.4s"),
        ("time", "1d 1.440 min", "1440min or 1.44min"),
    ],
)
def test_an_ambiguous_number_is_refused_with_both_spellings(field, value, advice):
    with pytest.raises(Invalid) as refusal:
        read(field, value)
    assert refusal.value.detail.endswith(f"could be thousands or decimals, so it is ambiguous. Write {advice}.")


@pytest.mark.parametrize(
    ("field", "value", "meant"),
    [
        ("gpu_hours", "20.0", 20),
        ("gpu_hours", "2000.000", 2000),
        ("gpu_hours", 20.000, 20),
        ("up_to_999", "8.000", 8),
        ("price", "0.500", 0.5),
        ("price", "2.50", 2.5),
        ("price", "3.673", 3.673),
        ("price", 1.500, 1.5),
        ("cpu", "1.500", 1500),
        ("memory", "1.1250Gi", 1152 * 2**20),
        ("memory", "1.500Ti", 1536 * 2**30),
        ("size", "1,000 Gi", 1000 * 2**30),
        ("time", "0.125h", 450),
    ],
)
def test_a_number_with_one_possible_meaning_is_read(field, value, meant):
    assert read(field, value) == meant


@pytest.mark.parametrize("value", ["0,500Ti", "1234,567Gi", "1,5Ti"])
def test_a_decimal_comma_in_a_size_is_not_taken_for_thousands(value):
    with pytest.raises(Invalid, match="is not a size"):
        read("size", value)


def test_an_experiments_file_cannot_lose_its_thousands_on_the_way_to_json():
    with pytest.raises(Invalid, match=r"Line 2, column 25: '10\.000' could be thousands"):
        read_document(b"searcher:\n  max_length: {batches: 10.000}", typed=True)
    assert read_document(b"[0.000, 1.125, 1.0, '1.000']", typed=True) == [0.0, 1.125, 1.0, "1.000"]


def test_a_budget_and_a_price_are_refused_by_file_api_and_form(cast):
    by_file = read_document(b"projects: [{name: llm, budget: {gpu_hours: 20.000}}]")
    assert "Write 20000 or 20." in cast.admin.expect(400, "POST", "site/", by_file)["detail"]
    by_api = cast.admin.expect(400, "PATCH", "projects/llm/", {"budget": {"gpu_hours": "20.000"}})
    assert "Write 20000 or 20." in by_api["detail"]
    page = cast.admin.browser.post("/usage/prices/", {"currency": "JPY", "price-h100": "1.500"})
    assert "Write 1500 or 1.5." in page.text
    assert (cast.admin.get("projects/llm/")["budget"], cast.admin.get("pools/h100/")["price"]) == (None, None)
