from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from turnwell.moments import parse_moment

NOW = datetime.fromisoformat("2025-03-30T22:30Z")  # in Paris it is the 31st, and the clocks have just gone forward


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("today", "2025-03-31T00:00+02:00"),
        ("Yesterday", "2025-03-30T00:00+01:00"),
        ("Monday", "2025-03-31T00:00+02:00"),
        ("friday", "2025-03-28T00:00+01:00"),
        ("2025-01-05", "2025-01-05T00:00+01:00"),
        ("2025-01-05 17:00Z", "2025-01-05T17:00Z"),
        ("1d", "2025-03-29T22:30Z"),
        ("1h 30m ago", "2025-03-30T21:00Z"),
    ],
)
def test_a_moment_is_read_in_the_given_zone(text, expected):
    assert parse_moment(text, NOW, ZoneInfo("Europe/Paris")) == datetime.fromisoformat(expected)


@pytest.mark.parametrize("text", ["", "soon", "5", "09:00", "2025-02-30", "0001-01-01", "3 moons"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(ValueError, match="Write it like"):
        parse_moment(text, NOW, None)
