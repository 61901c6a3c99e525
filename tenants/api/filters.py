"""The filters and orders of lists. A filter's name means the same in every list that has it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from django.db.models import F, Q
from django.db.models.functions import Lower
from pydantic import Field, create_model

from tenants.auth.principal import Principal
from tenants.models import Account, Scope
from turnwell.errors import Invalid, unknown
from turnwell.schema import Flag, Spec, any_case, line

PAGING = "cursor", "limit", "ordering"
CREATED = "created_at"

Typed = Annotated[str, line(254)]


@dataclass(frozen=True)
class Filter:
    about: str
    where: Callable[[Any, Principal], Q]
    type: Any = Typed


@dataclass(frozen=True)
class Order:
    """A column to sort by. Rows that tie go by their ids, and rows without a value come last both ways."""

    key: Any = None  # None: the id alone
    is_nullable: bool = False
    has_newest_first: bool = False  # among ties, where the column rises


@dataclass(frozen=True)
class FilterSet:
    """What one list can be narrowed and sorted by."""

    filters: Mapping[str, Filter] = field(default_factory=dict)
    orders: Mapping[str, Order] = field(default_factory=dict)
    # Filters that the view applies itself, from `Listing.filters`. With these, an unknown parameter is refused.
    own: type[Spec] | None = None
    usual_order: str = f"-{CREATED}"

    def plus(self, orders: Mapping[str, Order] | None = None, **filters: Filter) -> "FilterSet":
        return FilterSet({**self.filters, **filters}, {**self.orders, **(orders or {})}, self.own, self.usual_order)

    @cached_property
    def query(self) -> type[Spec]:
        fields: dict[str, Any] = {
            name: (each.type | None, Field(None, description=each.about)) for name, each in self.filters.items()
        }
        return create_model("ListQuery", __base__=self.own or Spec, **fields)

    @property
    def columns(self) -> dict[str, Order]:
        return {CREATED: Order(), **self.orders}

    def narrowed(self, rows: Any, asked: Mapping[str, Any], principal: Principal) -> Any:
        wanted = (name for name in asked if (name not in PAGING if self.own else name in self.filters))
        if not (given := {name: asked[name] for name in wanted if asked[name]}):
            return rows
        parsed = self.query.parse(given)
        for name, each in self.filters.items():
            if (value := getattr(parsed, name)) not in (None, ""):
                rows = rows.filter(each.where(value, principal))
        return rows

    def order(self, asked: str) -> tuple[str, Order]:
        """Its name, with a `-` where it falls."""
        ordering = asked.strip().lower() or self.usual_order
        if not (order := self.columns.get(name := ordering.removeprefix("-"))):
            raise Invalid.at("ordering", unknown("ordering", name, self.columns))
        return ordering, order


class WholeQuery(Spec):
    """The same filters, for figures that are worked out whole."""

    project: Typed = Field(default="", description="Only those of this project.")
    department: Typed = Field(default="", description="Only those of this department, and of all inside it.")
    pool: Typed = Field(default="", description="Only those in this pool.")
    q: Typed = Field(default="", description="Text in its name, in any letter case.")

    @classmethod
    def of(cls, asked: Mapping[str, Any], *, but: str = "") -> "WholeQuery":
        return cls.parse({name: asked[name] for name in cls.model_fields if name in asked and name != but})

    def branch(self, principal: Principal) -> Callable[[Scope], bool]:
        named = {Scope.Kind.PROJECT: self.project, Scope.Kind.DEPARTMENT: self.department}
        branches = [set(_ids(branch_called(kind, name, principal))) for kind, name in named.items() if name]
        return lambda scope: all(scope.pk in each for each in branches)

    def has_pool(self, name: str) -> bool:
        return self.pool.lower() in ("", name.lower())

    def finds(self, *texts: str) -> bool:
        return any(self.q.lower() in text.lower() for text in texts)


def by(column: str, *, is_nullable: bool = False) -> Order:
    return Order(F(column), is_nullable)


def by_text(column: str) -> Order:
    return Order(Lower(column))


def holding(about: str, *columns: str) -> Filter:
    """The filter `q`."""
    return Filter(
        f"Text in its {about}, in any letter case.",
        lambda text, _: Q(*((f"{column}__icontains", text) for column in columns), _connector=Q.OR),
    )


def called(about: str, column: str) -> Filter:
    return Filter(about, lambda name, _: Q((f"{column}__iexact", name)))


def among(choices: Iterable[str], where: str | Callable[[str], Q], about: str = "") -> Filter:
    """`where` is a column, or makes the condition for a choice."""
    names: Any = tuple(map(str, choices))
    return Filter(
        about or "Only those that have this value.",
        lambda choice, _: Q((where, choice)) if isinstance(where, str) else where(choice),
        Annotated[Literal[names], any_case],
    )


def whether(about: str, where: Q | Callable[[Principal], Q]) -> Filter:
    def condition(is_wanted: bool, principal: Principal) -> Q:
        found = where if isinstance(where, Q) else where(principal)
        return found if is_wanted else ~found

    return Filter(about, condition, Flag)


def of_account(about: str, column: str) -> Filter:
    return Filter(about, lambda name, _: Q((f"{column}__in", _ids(Account.objects.called(name)))))


def branch_called(kind: str, name: str, principal: Principal) -> Any:
    """A department or a project, and all inside it. One that the principal may not see is one that does not exist."""
    top = Scope.objects.visible_to(principal).filter(kind=kind).called(name).only("path").first()
    return Scope.objects.filter(path__startswith=top.path) if top else Scope.objects.none()


def placed(where: str | Callable[[list[int], Principal], Q]) -> dict[str, Filter]:
    """The filters `project` and `department`. `where` is the column of a scope, or makes the condition for some."""

    def inside(kind: str, about: str) -> Filter:
        def condition(name: str, principal: Principal) -> Q:
            scopes = _ids(branch_called(kind, name, principal))
            return Q((f"{where}__in", scopes)) if isinstance(where, str) else where(scopes, principal)

        return Filter(about, condition)

    return {
        "project": inside(Scope.Kind.PROJECT, "Only those of this project."),
        "department": inside(Scope.Kind.DEPARTMENT, "Only those of this department, and of all inside it."),
    }


def _ids(rows: Any) -> list[int]:
    """Names become ids first, so that the database knows how many rows to expect."""
    return list(rows.values_list("pk", flat=True))


IN_POOL = called("Only those in this pool.", "pool__name")
BY_NAME = {"name": by_text("name")}

PLAIN = FilterSet()
NAMED = FilterSet({"q": holding("name or title", "name", "title")}, BY_NAME)
SCOPED = NAMED.plus(None, **placed("scope"))
