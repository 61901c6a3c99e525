"""The one check that nothing is deleted, moved or narrowed from under what depends on it.

Every app registers a finder, which lists the dependencies of its own rows on a given subject: a row, or a marker such
as `RightToRunWork`. A deletion is refused if there are any. Any other change is made first, and then refused if a
dependent gets less from the subject than before.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from django.db.models import Model

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Conflict
from turnwell.quantities import format_count

_MAX_NAMED = 10  # dependents of one noun, in a refusal
_LOCK = "dependents"


@dataclass(frozen=True)
class Dependent:
    noun: str
    key: str  # unique among the dependents of that noun
    label: str = field(compare=False)
    scope: Scope = field(compare=False)  # whoever sees this scope, or one inside it, may see the dependent
    remedy: str = field(compare=False)  # a sentence that says how to make it stop depending


@dataclass(frozen=True)
class Dependency:
    dependent: Dependent
    # What the dependent gets from the subject, such as a credential's identity and its variables. It can be empty.
    gets: frozenset[Hashable] = frozenset({"it"})
    need: str = ""  # such as "credential hf", where the dependent finds the subject by a name
    place: int | None = None  # the id of the scope in which that name is looked up; a template is used in many


@dataclass(frozen=True)
class RightToRunWork:
    """Stands for a branch's right to run work, which archiving takes away."""

    scope: Scope


@dataclass(frozen=True)
class _Change:
    row: Model
    refusal: str
    before: list[Dependency]


Finder = Callable[[object], Iterable[Dependency]]

_finders: list[Finder] = []
_deferred: ContextVar[list[_Change] | None] = ContextVar("deferred_changes", default=None)


def register_finder(finder: Finder) -> Finder:
    """A finder yields nothing for a subject that it does not know."""
    if finder not in _finders:
        _finders.append(finder)
    return finder


def lock_for_new_dependents() -> None:
    """Call before looking up what a new row will depend on, so that none of it goes before the row is committed."""
    locks.lock(_LOCK, shared=True)


def require_no_dependents(principal: Principal, *subjects: object, refusal: str) -> None:
    """`refusal` starts the message, as in "Preset small cannot be deleted". Call this before locking any row."""
    locks.lock(_LOCK)
    dependencies = [dependency for subject in subjects for dependency in _dependencies_on(subject)]
    _refuse_if_any(principal, refusal, [dependency for dependency in dependencies if dependency.gets], show_needs=False)


@contextmanager
def protecting_dependents(principal: Principal, row: Model, refusal: str, *, when: bool = True) -> Iterator[None]:
    """Wraps a change of the row, inside its transaction. `when` is false for a change that can take nothing away."""
    if not when:
        yield
        return
    locks.lock(_LOCK)
    change = _Change(row, refusal, _dependencies_on(row))
    yield
    deferred = _deferred.get()
    if deferred is None:
        _check_change(principal, change)
    else:
        deferred.append(change)


@contextmanager
def checking_dependents_at_the_end(principal: Principal) -> Iterator[None]:
    """For several changes in one transaction, of which a later one can make up for an earlier one."""
    changes: list[_Change] = []
    token = _deferred.set(changes)
    try:
        yield
    finally:
        _deferred.reset(token)
    for change in changes:
        _check_change(principal, change)


def _dependencies_on(subject: object) -> list[Dependency]:
    return [dependency for finder in _finders for dependency in finder(subject)]


def _check_change(principal: Principal, change: _Change) -> None:
    row = type(change.row)._default_manager.get(pk=change.row.pk)
    after = _dependencies_on(row)
    gets_now = {(new.dependent, new.need, new.place): new.gets for new in after}
    met_somewhere = {(new.dependent, new.need) for new in after if new.gets}
    unmet_everywhere = {(new.dependent, new.need) for new in after} - met_somewhere
    broken = []
    for old in change.before:
        # A dependent that is not listed any more has stopped asking for the subject in that place.
        lost = old.gets - gets_now.get((old.dependent, old.need, old.place), old.gets)
        if lost or (old.gets and (old.dependent, old.need) in unmet_everywhere):
            broken.append(old)
    _refuse_if_any(principal, change.refusal, broken, show_needs=True)


def _refuse_if_any(principal: Principal, refusal: str, broken: list[Dependency], *, show_needs: bool) -> None:
    """The refusal names the dependents that the principal may see, and only counts the others."""
    needs: dict[Dependent, list[str]] = {}
    for dependency in broken:
        listed = needs.setdefault(dependency.dependent, [])
        if show_needs and dependency.need and dependency.need not in listed:
            listed.append(dependency.need)
    if not needs:
        return
    visible = [dependent for dependent in needs if principal.can_within(Permission.VIEW, dependent.scope)]
    named = _first_of_every_noun(visible)
    parts = [_describe(dependent, needs[dependent]) for dependent in named]
    remedies = list(dict.fromkeys(dependent.remedy for dependent in visible))
    if len(visible) > len(named):
        parts.append(f"{len(visible) - len(named):,} more")
    hidden_count = len(needs) - len(visible)
    if hidden_count:
        parts.append(f"{format_count(hidden_count, 'thing')} that you may not see")
        remedies.append("A site administrator can see them all.")
    raise Conflict(f"{refusal}, because that would break: {'; '.join(parts)}. {' '.join(remedies)}")


def _first_of_every_noun(dependents: list[Dependent]) -> list[Dependent]:
    """The limit applies to every noun apart, so that a long queue does not hide the one template or model version."""
    by_noun: dict[str, list[Dependent]] = {}
    for dependent in dependents:
        by_noun.setdefault(dependent.noun, []).append(dependent)
    return [dependent for group in by_noun.values() for dependent in group[:_MAX_NAMED]]


def _describe(dependent: Dependent, needs: list[str]) -> str:
    named = f"{dependent.noun} {dependent.label}"
    return f"{named}, which needs {' and '.join(needs)}" if needs else named
