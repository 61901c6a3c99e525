"""Sums over attempts in the database. An attempt counts with the part of it that lies inside the period."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Case, F, FloatField, Func, IntegerField, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.functions import Coalesce, Greatest, Least

from tenants.models import Scope
from workloads.models import Attempt


def charged_to(scope_id: int) -> Q:
    """Selects the attempts that ran under a department or project, wherever it or their project is now."""
    return Q(path__contains=f"/{scope_id}/")


def has_usage(scope: Scope) -> bool:
    return Attempt.objects.filter(charged_to(scope.pk)).exists()


def fill_missing_paths() -> None:
    """For the attempts that the previous release admitted during a rolling upgrade."""
    path = Scope.objects.filter(pk=OuterRef("project")).values("path")
    missing = Attempt.objects.filter(path="")
    if missing.exists():
        missing.update(path=Subquery(path))


class _Epoch(Func):
    """Of a column. Django's own extraction is slow on PostgreSQL, and SQLite's date functions round to milliseconds."""

    output_field = FloatField()
    template = "date_part('epoch', %(expressions)s)"

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        whole = "strftime('%%%%s', substr(%(expressions)s, 1, 19))"
        return self.as_sql(compiler, connection, template=f"({whole} + CAST(substr(%(expressions)s, 20) AS REAL))")


class Passed(Func):
    """How many of the moments, which are in order, a column has reached."""

    output_field = IntegerField()

    def __init__(self, column: str, moments: Sequence[datetime]) -> None:
        super().__init__(column)
        self.moments = list(moments)

    def as_postgresql(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        column, _ = compiler.compile(self.source_expressions[0])
        listed = ",".join(each.isoformat() for each in self.moments)
        return f"width_bucket({column}, '{{{listed}}}'::timestamptz[])", []

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        column, _ = compiler.compile(self.source_expressions[0])
        terms = "".join(f" + ({column} >= %s)" for _ in self.moments)
        return f"(({column} != {column}){terms})", [
            connection.ops.adapt_datetimefield_value(each) for each in self.moments
        ]


@dataclass(frozen=True)
class TimeSpan:
    """`until` must not be in the future, since what has not ended is counted up to it."""

    since: datetime
    until: datetime

    def attempts(self) -> QuerySet[Attempt]:
        reaches_in = Q(ended_at__gte=self.since) | Q(ended_at=None)
        rows = Attempt.objects.filter(reaches_in, admitted_at__lt=self.until).order_by()
        return rows if self.since < self.until else rows.none()

    @property
    def start(self) -> Any:
        """Seconds from `since` to the start of an attempt's part."""
        return Greatest(_Epoch("admitted_at") - self.since.timestamp(), Value(0.0))

    @property
    def charged(self) -> Any:
        """Its charge times the seconds of its part."""
        until = Value(self.until.timestamp())
        end = Least(Coalesce(_Epoch("ended_at"), until), until) - self.since.timestamp()
        is_whole = Q(charges_gpus=True, admitted_at__gte=self.since, ended_at__lte=self.until)
        return Case(When(is_whole, "gpu_seconds"), default=F("charge") * (end - self.start), output_field=FloatField())


Stretch = TimeSpan  # MOVED
