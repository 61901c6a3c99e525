from datetime import timedelta

from django.db.models import F
from django.utils import timezone


def in_hours(hours):
    return (timezone.now() + timedelta(hours=hours)).isoformat()


def hours_pass(hours, rows, *fields):
    """Moves the rows' times back."""
    assert rows.update(**{field: F(field) - timedelta(hours=hours) for field in fields or ("starts_at", "ends_at")})
