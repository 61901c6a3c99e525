"""Loans of guaranteed GPUs between siblings. Whoever sets both siblings' quotas makes and ends them."""

from collections.abc import Collection
from datetime import datetime
from itertools import product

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
def create_loan(principal: Principal, spec: LoanSpec) -> Loan:
    principal.require_somewhere(Permission.ORGANISE)
    locks.lock(locks.SITE)
    lender, borrower = _resolve_sides(principal, spec)
    pool = Pool.objects.visible_to(principal).resolve(spec.pool, "pool")
    pool.require_in_use("pool")
    loan = Loan(lender=lender, borrower=borrower, pool=pool, gpus=spec.gpus, reason=spec.reason, ends_at=spec.ends_at)
    _require_role_above(principal, loan)
    loan.starts_at = resolve_start(spec.starts_at, spec.ends_at)
    guarantees = dict(
        pool.quotas.filter(scope__archived=False, scope__has_ended=False).values_list("scope", "guaranteed")
    )
    errors = FieldErrors()
    for field, scope in ("lender", lender), ("borrower", borrower):
        if scope.pk not in guarantees:
            errors.add(field, f"{scope.name} has no quota in {pool.name}. Give it one first; 0 will do for a borrower.")
    errors.raise_if_any()
    other_loans = list(pool.loans.not_over().filter(lender=lender).with_related())
    if len(other_loans) >= MAX_LOANS:
        raise Invalid.at("lender", f"{lender.name} has the limit of {MAX_LOANS} loans in {pool.name}. End one first.")
    overlapping = [
        other
        for other in other_loans
        if other.starts_at < spec.ends_at and loan.starts_at < (other.ends_at or spec.ends_at)
    ]
    _require_enough_to_lend(loan, overlapping, standing=guarantees[lender.pk])
    create_timed_change(principal, loan)
    return loan


def _require_enough_to_lend(loan: Loan, overlapping: list[Loan], standing: int) -> None:
    """The lender's guarantee must cover the new loan, together with its other loans, at every moment."""
    lender = loan.lender
    pool = loan.pool
    together = _busiest_overlap([*overlapping, loan])
    guaranteed = standing + _temporary_gpus_throughout(lender, pool, together)
    if _total_gpus(together) <= guaranteed:
        return
    has = f"{lender.name} is guaranteed {guaranteed} in {pool.name}"
    if guaranteed < standing + pool.temporary_quotas.active().filter(scope=lender).total():
        has += " without the temporary quota that ends before the loan"
    others = [other for other in together if other is not loan]
    if not others:
        raise Invalid.at("gpus", f"{has}, and so cannot lend {loan.gpus}.")
    raise Invalid.at(
        "gpus",
        f"{has}, and at that time already lends {_describe_loans(others)}. "
        f"With {loan.gpus} more that makes {_total_gpus(together)}. "
        f"Lend at most {max(0, guaranteed - _total_gpus(others))}, or at another time.",
    )


@transaction.atomic
def end_loan(principal: Principal, loan: Loan) -> Loan:
    _require_role_above(principal, loan)
    end_timed_change(principal, loan)
    return loan


def may_end_loan(principal: Principal, loan: Loan) -> bool:
    return not loan.is_over and principal.can(Permission.ORGANISE, loan.audit_scope)


def require_loans_covered(quota: Quota) -> None:
    """Refuses a guarantee that has been lowered under what its scope has lent, or has promised to lend."""
    together = _busiest_overlap(list(quota.pool.loans.not_over().filter(lender=quota.scope).with_related()))
    guaranteed = quota.guaranteed + _temporary_gpus_throughout(quota.scope, quota.pool, together)
    if _total_gpus(together) > guaranteed:
        lends = f"{quota.scope.name} lends {_describe_loans(together)}, which is more than {guaranteed}"
        raise Invalid.at(f"quota.{quota.pool.name}.guaranteed", f"{lends}. End a loan first.")


def end_broken_loans(principal: Principal) -> None:
    """Ends the loans whose two sides have stopped being siblings with a quota in the pool."""
    for loan in Loan.objects.not_over().with_related():
        both = Quota.objects.filter(Q(scope=loan.lender) | Q(scope=loan.borrower), pool=loan.pool)
        if both.filter(scope__archived=False, scope__has_ended=False, scope__parent=loan.audit_scope).count() < 2:
            end_timed_change(principal, loan)


def _require_role_above(principal: Principal, loan: Loan) -> None:
    if not principal.can(Permission.ORGANISE, loan.audit_scope):
        raise Forbidden("A loan is made and ended one level up, by whoever sets both quotas.", place=loan.audit_scope)


def _resolve_sides(principal: Principal, spec: LoanSpec) -> tuple[Scope, Scope]:
    """The lender and the borrower. A name can mean a project and a department, so the pair of siblings is chosen."""
    scopes = Scope.objects.visible_to(principal).exclude(kind=Scope.Kind.SITE).select_related("parent")
    if spec.kind:
        scopes = scopes.filter(kind=spec.kind)
    for field, name in ("lender", spec.lender), ("borrower", spec.borrower):
        if not scopes.called(name).exists():
            names = scopes.values_list("name", flat=True)
            raise Invalid.at(field, unknown_name_message(spec.kind or "project or department", name, names))
    pairs = list(product(scopes.called(spec.lender), scopes.called(spec.borrower)))
    if spec.lender.lower() == spec.borrower.lower():
        raise Invalid.at("borrower", "That is the lender. Name one of its siblings.")
    siblings = [(lender, borrower) for lender, borrower in pairs if lender.parent_id == borrower.parent_id]
    if len(siblings) > 1:
        raise Invalid.at("kind", "Both projects and departments have these names. Say which: project or department.")
    if not siblings:
        places = " and ".join(f"{side.name} is in {side.parent and side.parent.label}" for side in pairs[0])
        raise Invalid.at("borrower", f"Only siblings can lend to each other: {places}.")
    return siblings[0]


def _busiest_overlap(loans: Collection[Loan]) -> list[Loan]:
    """The loans that hold at the moment when the most GPUs are lent. That is always the start of one of them."""

    def holding_at(moment: datetime) -> list[Loan]:
        return [loan for loan in loans if loan.ends_at and loan.starts_at <= moment < loan.ends_at]

    return max((holding_at(loan.starts_at) for loan in loans), key=_total_gpus, default=[])


def _temporary_gpus_throughout(lender: Scope, pool: Pool, loans: Collection[Loan]) -> int:
    """The lender's temporary quota that lasts as long as all the loans."""
    ends = [loan.ends_at for loan in loans if loan.ends_at]
    return pool.temporary_quotas.filter(scope=lender, ends_at__gte=max(ends)).total() if ends else 0


def _total_gpus(loans: Collection[Loan]) -> int:
    return sum(loan.gpus for loan in loans)


def _describe_loans(loans: Collection[Loan]) -> str:
    return ", and ".join(
        f"{loan.gpus} to {loan.borrower.name} from {format_utc(loan.starts_at)} {loan.until}" for loan in loans
    )
