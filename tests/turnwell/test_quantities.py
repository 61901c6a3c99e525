from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnwell import quantities as q


def test_i2_quantities_from_a_cluster_are_read_exactly():
    assert q.parse_quantity("3060164198400m") == Fraction(30601641984, 10)
    assert q.parse_quantity("129e6") == 129_000_000
    assert q.parse_quantity("1536Mi") == q.parse_quantity("1.5Gi") == 1_610_612_736
    assert q.parse_quantity("1E") == 10**18
    assert q.parse_quantity("1k") == 1000


@pytest.mark.parametrize(
    ("typed", "advice"),
    [("512m", "512Mi"), ("16g", "16Gi or 16GB"), ("16", "16Gi"), (16, "16Gi"), ("9000K", "9000Ki")],
)
def test_i2_mistyped_memory_gets_the_right_spelling(typed, advice):
    with pytest.raises(ValueError, match=f"Did you mean {advice}"):
        q.parse_memory(typed)


@pytest.mark.parametrize(
    "typed", ["16Gi", "16 Gi", "16gi", "16GI", "16GiB", "16\xa0GiB", "16 gibibytes", " 16384Mi ", 16 * 2**30]
)
def test_memory_that_can_mean_only_one_thing_is_taken(typed):
    assert q.parse_memory(typed) == 16 * 2**30


@pytest.mark.parametrize(
    "typed", ["16G", "16GB", "16 GB", "16gb", "16000MB", "0.016 TB", "16 Gigabytes", "16000000kB", "16000000000 bytes"]
)
def test_a_gigabyte_is_a_thousand_million_bytes(typed):
    assert q.parse_memory(typed) == q.parse_size(typed) == 16 * 10**9


@pytest.mark.parametrize("parse", [q.parse_cpu, q.parse_memory, q.parse_duration])
@pytest.mark.parametrize(
    "typed", ["", "-1", "0", "NaN", "inf", "1e99", "1e999999", "1,5", "٤", True, None, [1], "9" * 5000]
)
def test_nonsense_is_refused(parse, typed):
    with pytest.raises(ValueError, match=r"\w"):
        parse(typed)


@pytest.mark.parametrize(("typed", "cpu"), [(4, 4000), ("0.5", 500), (0.1, 100), ("500m", 500), ("0.0001", 1)])
def test_cpus(typed, cpu):
    assert q.parse_cpu(typed) == cpu


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (90, ["90s", "1.5 min", "00:01:30", "0-0:1:30"]),
        (1800, [".5h", "30 mins"]),
        (5400, ["1h30m", "1.5H", "1h 30m", "1 hour, 30 minutes", "1 hour and 30 minutes", "1:30:00"]),
        (4 * 3600, ["04:00:00", "4  hours", "4hrs"]),
        (36 * 3600, ["1-12", "1-12:00", "1-12:00:00", "36:00:00", "1.5 days"]),
        (8 * 86400, ["1w1d", "1 week 1 day", "8-00:00:00"]),
    ],
)
def test_durations(seconds, spellings):
    assert {typed: q.parse_duration(typed) for typed in spellings} == dict.fromkeys(spellings, seconds)


@pytest.mark.parametrize(
    ("seconds", "rounded", "exact"),
    [
        (14 * 3600 + 53, "14h", "14h0m53s"),
        (14 * 3600 + 53 * 60 + 1, "14h53m", "14h53m1s"),
        (86400 + 1800, "1d", "1d0h30m"),
        (7200, "2h", "2h"),
        (-5, "0s", "0s"),
    ],
)
def test_a_length_of_time_skips_no_unit(seconds, rounded, exact):
    assert (q.format_duration(seconds, parts=2), q.format_duration(seconds)) == (rounded, exact)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("4:30", "ambiguous. Write 4h30m or 4m30s"),
        ("01:75:00", "must be below 60"),
        ("1 month", "give days or weeks"),
        ("2 years", "give days or weeks"),
        ("1h30", "Write it like"),
        ("00:00:00", "more than 0s"),
    ],
)
def test_a_duration_with_no_single_meaning_gets_advice(typed, advice):
    with pytest.raises(ValueError, match=advice):
        q.parse_duration(typed)


@pytest.mark.parametrize("typed", [0, "0s", "0 minutes", "00:00:00"])
def test_zero_is_read_in_every_form_where_it_is_allowed(typed):
    assert q.parse_duration_or_zero(typed) == 0


def test_a_duration_without_a_unit_is_ambiguous():
    with pytest.raises(ValueError, match="Add a unit: 30s, 30m or 30h"):
        q.parse_duration(30)


@given(st.integers(1, q.MAX_CPU), st.integers(q.MIN_MEMORY, q.MAX_MEMORY), st.integers(1, q.MAX_DURATION))
def test_what_is_written_reads_back_the_same(cpu, memory, seconds):
    assert q.parse_cpu(q.format_cpu(cpu)) == cpu
    assert q.parse_memory(q.format_memory(memory)) == memory
    assert q.parse_memory(q.format_memory_rounded(memory)) <= memory
    assert q.parse_duration(q.format_duration(seconds)) == seconds
