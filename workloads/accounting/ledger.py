"""SQL expressions that sum attempts. An attempt counts with the part of it that lies inside the period."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Case, F, FloatField, Func, IntegerField, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.functions import Coalesce, Greatest, Least
from django.db.models.sql.compiler import SQLCompiler

from tenants.models import Scope
from workloads.models import Attempt
from workloads.models.attempts import USED_GPUS


def charged_to(scope_id: int) -> Q:
    """Selects the attempts that ran under a department or project, wherever it or their project is now."""
    return Q(path__contains=f"/{scope_id}/")


def has_usage(scope: Scope) -> bool:
    return Attempt.objects.filter(charged_to(scope.pk)).exists()


def fill_missing_paths() -> None:
    """Sets `path` on the attempts that an earlier release admitted during a rolling upgrade."""
    path = Scope.objects.filter(pk=OuterRef("project")).values("path")
    missing = Attempt.objects.filter(path="")
    if missing.exists():
        missing.update(path=Subquery(path))


class Epoch(Func):
    """A column's Unix time. Django's extraction is slow on PostgreSQL, and SQLite's functions round to milliseconds."""

    output_field = FloatField()
    template = "date_part('epoch', %(expressions)s)"

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, **extra: Any) -> Any:
        seconds = "strftime('%%%%s', substr(%(expressions)s, 1, 19))"
        fraction = "CAST(substr(%(expressions)s, 20) AS REAL)"
        return self.as_sql(compiler, connection, template=f"({seconds} + {fraction})")


class BucketIndex(Func):
    """How many of the sorted boundaries a column's time has reached. NULL gives NULL."""

    output_field = IntegerField()

    def __init__(self, column: str | Func, boundaries: Sequence[datetime]) -> None:
        super().__init__(column)
        self.boundaries = list(boundaries)

    def as_postgresql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, **extra: Any) -> Any:
        column, _ = compiler.compile(self.source_expressions[0])
        array = ",".join(boundary.isoformat() for boundary in self.boundaries)
        return f"width_bucket({column}, '{{{array}}}'::timestamptz[])", []

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, **extra: Any) -> Any:
        column, _ = compiler.compile(self.source_expressions[0])
        zero_or_null = f"({column} != {column})"
        terms = "".join(f" + ({column} >= %s)" for _ in self.boundaries)
        parameters = [connection.ops.adapt_datetimefield_value(boundary) for boundary in self.boundaries]
        return f"({zero_or_null}{terms})", parameters


@dataclass(frozen=True)
class TimeSpan:
    """A span to sum attempts over. `until` must not be in the future, because live attempts are counted up to it."""

    since: datetime
    until: datetime

    def attempts(self) -> QuerySet[Attempt]:
        """The attempts that overlap the span."""
        had_not_ended = Q(ended_at__gte=self.since) | Q(ended_at=None)
        rows = Attempt.objects.filter(had_not_ended, admitted_at__lt=self.until).order_by()
        return rows if self.since < self.until else rows.none()

    @property
    def start_offset(self) -> Greatest:
        """The seconds from `since` to the start of an attempt's part of the span."""
        return Greatest(Epoch("admitted_at") - self.since.timestamp(), Value(0.0))

    def offset_of(self, moment: str, earlier_by: F | None = None) -> Least:
        """The seconds of the span that lie before a column's time. NULL counts as the span's end."""
        length = Value((self.until - self.since).total_seconds())
        offset = Epoch(moment) - self.since.timestamp()
        return Least(Greatest(Coalesce(offset - earlier_by if earlier_by else offset, length), Value(0.0)), length)

    @property
    def charged(self) -> Case:
        """An attempt's `used_gpus` times the seconds of its part of the span."""
        until = Value(self.until.timestamp())
        end_offset = Least(Coalesce(Epoch("ended_at"), until), until) - self.since.timestamp()
        is_inside = Q(charges_gpus=True, admitted_at__gte=self.since, ended_at__lte=self.until)
        partial = USED_GPUS * (end_offset - self.start_offset)
        return Case(When(is_inside, "gpu_seconds"), default=partial, output_field=FloatField())
