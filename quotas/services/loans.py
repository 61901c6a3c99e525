"""Loans of guaranteed GPUs between siblings. Whoever sets their quotas makes them."""

from collections.abc import Collection

from django.db import transaction
from django.db.models import Q

from core.db import locks
from quotas.models import Loan, Pool, Quota
from quotas.models.periods import format_utc
from quotas.services.periods import create_timed_change, end_timed_change, resolve_start
from quotas.specs.periods import LoanSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import FieldErrors, Forbidden, Invalid, unknown_name_message

MAX_LOANS = 100  # of one lender in one pool, that have not ended


@transaction.atomic
def create_loan(principal: Principal, entry: LoanSpec) -> Loan:
    principal.require_somewhere(Permission.ORGANISE)
    locks.lock(locks.SITE)
    lender, borrower = _siblings(principal, entry)
    pool = Pool.objects.visible_to(principal).resolve(entry.pool, "pool")
    pool.require_in_use("pool")
    loan = Loan(lender=lender, borrower=borrower, pool=pool, gpus=entry.gpus, reason=entry.reason)
    _require_over(principal, loan)
    loan.starts_at, loan.ends_at = resolve_start(entry.starts_at, entry.ends_at), entry.ends_at
    held, problems = dict(pool.quotas.filter(scope__archived=False).values_list("scope", "guaranteed")), FieldErrors()
    for field, scope in ("lender", lender), ("borrower", borrower):
        if scope.pk not in held:
            problems.add(
                field, f"{scope.name} has no quota in {pool.name}. Give it one first; 0 will do for a borrower."
            )
    problems.refuse()
    others = list(pool.loans.not_over().filter(lender=lender).with_related())
    if len(others) >= MAX_LOANS:
        raise Invalid.at("lender", f"{lender.name} has the limit of {MAX_LOANS} loans in {pool.name}. End one first.")
    overlapping = [
        each for each in others if each.starts_at < entry.ends_at and loan.starts_at < (each.ends_at or entry.ends_at)
    ]
    together = _most_at_once([*overlapping, loan])
    guaranteed = held[lender.pk] + _temporary_throughout(lender, pool, together)
    if _total(together) > guaranteed:
        others = [each for each in together if each is not loan]
        has = f"{lender.name} is guaranteed {guaranteed} in {pool.name}"
        if guaranteed < held[lender.pk] + pool.temporary_quotas.active().filter(scope=lender).total():
            has += " without the temporary quota that ends before the loan"
        if not others:
            raise Invalid.at("gpus", f"{has}, and so cannot lend {loan.gpus}.")
        makes = f"With {loan.gpus} more that makes {_total(together)}"
        advice = f"Lend at most {max(0, guaranteed - _total(others))}, or at another time"
        raise Invalid.at("gpus", f"{has}, and at that time already lends {_listed(others)}. {makes}. {advice}.")
    create_timed_change(principal, loan)
    return loan


@transaction.atomic
def end_loan(principal: Principal, loan: Loan) -> Loan:
    _require_over(principal, loan)
    end_timed_change(principal, loan)
    return loan


def may_end_loan(principal: Principal, loan: Loan) -> bool:
    return not loan.is_over and principal.can(Permission.ORGANISE, loan.home)


def require_cover(quota: Quota) -> None:
    """For a guarantee that is being lowered by hand."""
    together = _most_at_once(list(quota.pool.loans.not_over().filter(lender=quota.scope).with_related()))
    guaranteed = quota.guaranteed + _temporary_throughout(quota.scope, quota.pool, together)
    if _total(together) > guaranteed:
        lends = f"{quota.scope.name} lends {_listed(together)}, which is more than {guaranteed}"
        raise Invalid.at(f"quota.{quota.pool.name}.guaranteed", f"{lends}. End a loan first.")


def end_broken_loans(principal: Principal) -> None:
    """Those whose two sides are no longer siblings with a quota in the pool."""
    for loan in Loan.objects.not_over().with_related():
        both = Quota.objects.filter(Q(scope=loan.lender) | Q(scope=loan.borrower), pool=loan.pool)
        if both.filter(scope__archived=False, scope__parent=loan.home).count() < 2:
            end_timed_change(principal, loan)


def _require_over(principal: Principal, loan: Loan) -> None:
    if not principal.can(Permission.ORGANISE, loan.home):
        raise Forbidden("A loan is made and ended one level up, by whoever sets both quotas.", place=loan.home)


def _siblings(principal: Principal, entry: LoanSpec) -> tuple[Scope, Scope]:
    scopes = Scope.objects.visible_to(principal).exclude(kind=Scope.Kind.SITE).select_related("parent")
    scopes = scopes.filter(kind=entry.kind) if entry.kind else scopes
    for field in "lender", "borrower":
        if not scopes.called(name := getattr(entry, field)).exists():
            names = scopes.values_list("name", flat=True)
            raise Invalid.at(field, unknown_name_message(entry.kind or "project or department", name, names))
    pairs = [(one, other) for one in scopes.called(entry.lender) for other in scopes.called(entry.borrower)]
    if entry.lender.lower() == entry.borrower.lower():
        raise Invalid.at("borrower", "That is the lender. Name one of its siblings.")
    siblings = [(one, other) for one, other in pairs if one.parent_id == other.parent_id]
    if len(siblings) > 1:
        raise Invalid.at("kind", "Both projects and departments have these names. Say which: project or department.")
    if not siblings:
        places = " and ".join(f"{each.name} is in {each.parent and each.parent.label}" for each in pairs[0])
        raise Invalid.at("borrower", f"Only siblings can lend to each other: {places}.")
    return siblings[0]


def _most_at_once(loans: Collection[Loan]) -> list[Loan]:
    """The most that are out is reached at the start of one of them."""
    starts = (loan.starts_at for loan in loans)
    out = ([each for each in loans if each.ends_at and each.starts_at <= at < each.ends_at] for at in starts)
    return max(out, key=_total, default=[])


def _temporary_throughout(lender: Scope, pool: Pool, loans: Collection[Loan]) -> int:
    """The lender's temporary quota that lasts as long as all the loans."""
    ends = [loan.ends_at for loan in loans if loan.ends_at]
    return pool.temporary_quotas.filter(scope=lender, ends_at__gte=max(ends)).total() if ends else 0


def _total(loans: Collection[Loan]) -> int:
    return sum(loan.gpus for loan in loans)


def _listed(loans: Collection[Loan]) -> str:
    return ", and ".join(
        f"{loan.gpus} to {loan.borrower.name} from {format_utc(loan.starts_at)} {loan.until}" for loan in loans
    )


lend = create_loan  # MOVED

may_end = may_end_loan  # MOVED
