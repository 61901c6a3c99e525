"""Resources that are named within their project, their department or the site, so that several can share a name."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from django.db import models
from django.db.models.functions import Length

from tenants.models.named import Named, NamedQuerySet
from tenants.models.scopes import Scope
from turnwell.errors import Conflict, Invalid, NotFound, quoted, unknown_name_message
from turnwell.references import DEPARTMENT, PERSONAL, PROJECT, SHARED, SITE, Reference

M = TypeVar("M", bound=models.Model)

MAX_CANDIDATES = 20


class OwnedQuerySet(NamedQuerySet[M]):
    def called(self, name: str) -> Self:
        """Filters by NAME, OWNER.NAME or KIND.OWNER.NAME."""
        reference = Reference.parse(name)
        rows = super().called(reference.name)
        if reference.owner:
            rows = rows.filter(scope__name__iexact=reference.owner)
        if reference.kind:
            rows = rows.filter(scope__kind=reference.kind)
        return rows

    def nearest_first(self) -> Self:
        """For rows of one lineage: a project's before its department's, and the site's last."""
        return self.order_by(Length("scope__path").desc(), "pk")

    def fetch(self, name: str, noun: str = "") -> M:
        """The row that a URL names. A name that several of these rows have is refused."""
        noun = noun or str(self.model._meta.verbose_name)
        found = list(self.called(name).order_by("pk")[: MAX_CANDIDATES + 1])
        if len(found) > 1:
            raise ambiguous_name_error(noun, name, found)
        if not found:
            raise NotFound(self._unknown_name_message(noun, name))
        return found[0]

    def resolve_nearest(self, name: str, field: str, noun: str = "") -> M:
        """The first row that a spec's field names. The queryset must already be ordered with the nearest first."""
        row = self.called(name).first()
        if not row:
            raise Invalid.at(field, self._unknown_name_message(noun or str(self.model._meta.verbose_name), name))
        return row

    def _unknown_name_message(self, noun: str, name: str) -> str:
        if Reference.parse(name).is_bare:
            return unknown_name_message(noun, name, self.values_list("name", flat=True))
        rows: Any = self.prefetch_related("scope")
        return unknown_name_message(noun, name, [row.full_name for row in rows[:1000]])


class Owned(Named):
    """A subclass has a foreign key `scope`, and its name is unique within that."""

    if TYPE_CHECKING:
        scope: Any

    class Meta:
        abstract = True

    @property
    def full_name(self) -> str:
        """OWNER.NAME, as people write it."""
        if self.scope.kind == Scope.Kind.SITE or self.scope.name.lower() in (SITE, PERSONAL, SHARED):
            return self.exact_name
        return f"{self.scope.name}.{self.name}"

    @property
    def exact_name(self) -> str:
        """A name for links. It matches no other row, whatever rows are created later."""
        scope = self.scope
        return str(Reference.within(self.name, project=scope.name_if(PROJECT), department=scope.name_if(DEPARTMENT)))

    def answers_to(self, name: str) -> bool:
        """Whether `called(name)` would find this row."""
        reference = Reference.parse(name)
        if reference.name.lower() != self.name.lower():
            return False
        if reference.is_bare:
            return True
        return reference.kind in ("", self.scope.kind) and reference.owner.lower() in ("", self.scope.name.lower())


def distinct_names(rows: Sequence[Owned]) -> list[str]:
    """For every row, the shortest name that matches none of the others."""
    bare_counts = Counter(row.name.lower() for row in rows)
    full_counts = Counter(row.full_name.lower() for row in rows if bare_counts[row.name.lower()] > 1)
    names = []
    for row in rows:
        if bare_counts[row.name.lower()] == 1:
            names.append(row.name)
        else:
            names.append(row.full_name if full_counts[row.full_name.lower()] == 1 else row.exact_name)
    return names


def ambiguous_name_error(noun: str, name: str, candidates: Sequence[Any]) -> Conflict:
    listed = ", ".join(sorted(distinct_names(candidates[:MAX_CANDIDATES])))
    more = ", ..." if len(candidates) > MAX_CANDIDATES else "."
    return Conflict(f"More than one {noun} is called {quoted(name)}. Choose from: {listed}{more}")
