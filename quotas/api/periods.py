"""What the APIs of loans and of maintenance windows share."""

from django.db.models import Q
from django.utils import timezone
from rest_framework import serializers

from core.http.ordering import column_order
from quotas.models.periods import TimedChange
from tenants.api.filters import POOL_FILTER, FilterSet, choice_filter


def _in_state(state: str) -> Q:
    """`TimedChange.state`, as a condition for the database."""
    now = timezone.now()
    is_cancelled = Q(is_cancelled=True)
    has_begun = Q(starts_at__lte=now)
    is_over = Q(ends_at__lte=now)
    conditions = {
        TimedChange.State.CANCELLED: is_cancelled,
        TimedChange.State.ENDED: ~is_cancelled & is_over,
        TimedChange.State.ACTIVE: ~is_cancelled & has_begun & ~is_over,
        TimedChange.State.SCHEDULED: ~is_cancelled & ~has_begun & ~is_over,
    }
    return conditions[TimedChange.State(state)]


PERIOD_FILTERS = FilterSet(
    {"state": choice_filter(TimedChange.State.values, _in_state), "pool": POOL_FILTER},
    {"starts_at": column_order("starts_at"), "ends_at": column_order("ends_at", is_nullable=True)},
)


class PeriodSerializer(serializers.Serializer[TimedChange]):
    id = serializers.CharField()
    state = serializers.CharField(help_text="scheduled, active, ended or cancelled.")
    pool = serializers.CharField(source="pool.name")
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField(allow_null=True)
    reason = serializers.CharField()
    created_at = serializers.DateTimeField()

    etag_fields = "id", "starts_at", "ends_at"
