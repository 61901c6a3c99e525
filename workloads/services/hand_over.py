"""Hands a leaving person's workloads and credentials to somebody else. `portal.offboarding` calls these."""

from quotas.services.enqueueing import enqueue_scheduling
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account
from tenants.services.dependents import protecting_dependents
from tenants.services.hand_over import Succession
from turnwell.errors import Conflict
from turnwell.references import split_ownership
from workloads.lifecycle.arrays import update_tasks
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Credential, Run, TimelineEntry, Workload
from workloads.storage.runs import schedule_cleanup


def hand_over_workload(succession: Succession, workload: Workload) -> None:
    """A running workload goes on undisturbed, and a queued one keeps its place."""
    workload = lock_workload(workload)
    person = succession.person
    heir = succession.heir
    if workload.requester.responsible_id != person.pk:
        return  # it has come along with its service account
    require_able_to_own(heir, workload)
    workload.requester = heir
    workload.save(update_fields=["requester"])
    workload.replace_sharees([account_id for account_id in workload.shared_with if account_id != heir.pk])
    if workload.is_array:
        update_tasks(workload, requester=heir)
        schedule_cleanup(Run.objects.filter(workload__in=workload.tasks))
    schedule_cleanup(workload.runs.all())  # which counts their files as the heir's
    workload.changers.add(person)  # so that they still cannot approve what they asked for
    actor = succession.principal.name
    message = f"{actor} handed it over from {person.name} to {heir.name}."
    TimelineEntry.objects.create(workload=workload, kind="changed", message=message, actor=actor)
    succession.record("workload", workload.key, workload.project)
    enqueue_scheduling({workload.pool_id, *workload.pool_ids})  # The heir may be above a limit now, with any work.


def hand_over_credential(succession: Succession, credential: Credential) -> None:
    heir = succession.heir
    if Credential.objects.filter(owner=heir).called(credential.name).exists():
        advice = "Hand the work over without this one, and theirs is used. Then stop this one."
        raise Conflict(f"{heir.name} has a credential of that name. {advice}")
    refusal = f"Credential {credential.name} cannot be handed over by itself"
    with protecting_dependents(succession.principal, credential, refusal):
        Credential.objects.filter(pk=credential.pk).update(owner=heir)
    succession.record("credential", credential.name, credential.scope)


def record_former_sponsor(service_account: Account, person: Account) -> None:
    """Keeps the person from approving what the account asked for while it still counted as them.

    The scheduler is told too, since the account's work now takes the heir's turns and counts against the heir's limit.
    """
    pool_ids = set()
    for workload in Workload.objects.without_tasks().filter(requester=service_account, ended_at=None):
        workload.changers.add(person)
        pool_ids |= {workload.pool_id, *workload.pool_ids}
    enqueue_scheduling(pool_ids)


def require_able_to_own(heir: Account, workload: Workload) -> None:
    if not Principal.of(heir).can(Permission.SUBMIT, workload.project):
        raise Conflict(f"{heir.name} may not submit to {workload.project.name}. Give them a role there.")
    if workload.is_final and not workload.is_trial:  # it will never need its credentials again
        return
    usable = Credential.objects.usable_by(heir, workload.project)
    for reference in workload.credential_references:
        if not usable.called(reference).exists():
            _, name = split_ownership(reference)
            raise Conflict(f"It uses credential {name}, which {heir.name} has not. Hand that over too.")


def has_workloads(account: Account) -> bool:
    return Workload.objects.filter(requester=account).exists()
