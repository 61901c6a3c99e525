from datetime import datetime, timedelta

from django.db.models import F
from django.utils import timezone


def in_hours(hours):
    return (timezone.now() + timedelta(hours=hours)).isoformat()


def hours_pass(hours, rows, *fields):
    """Moves the rows' times back."""
    assert rows.update(**{field: F(field) - timedelta(hours=hours) for field in fields or ("starts_at", "ends_at")})


class Clock:
    """Replaces the portal's clock with one that moves only when it is told to."""

    def __init__(self, monkeypatch, start="2025-01-10T00:00Z"):
        self.go_to(start)
        monkeypatch.setattr(timezone, "now", lambda: self.now)

    def go_to(self, moment):
        self.now = datetime.fromisoformat(moment)

    def advance(self, **length):
        self.now += timedelta(**length)
