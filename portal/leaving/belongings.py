"""What is a person's."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.db.models import Q

from events.models import Webhook
from experiments.models import Experiment
from quotas.models import QuotaRequest
from tenants.models import Account, AuditEntry, Grant
from tenants.principal import Principal
from turnwell.quantities import counted, format_memory
from workloads.models import Credential, DataSource, Workload
from workloads.services.control import describe_change
from workloads.states import FINAL, State


class Kind(StrEnum):
    """In the order in which they are handed over: work needs its new owner to have the roles and credentials."""

    ROLE = "role"
    CREDENTIAL = "credential"
    SERVICE_ACCOUNT = "service-account"
    WEBHOOK = "webhook"
    EXPERIMENT = "experiment"
    WORKLOAD = "workload"
    HOME = "home"
    QUOTA_REQUEST = "quota-request"
    TOKEN = "token"


@dataclass(frozen=True)
class Belonging:
    kind: Kind
    key: str
    name: str
    detail: str
    row: Any
    url: str = ""
    awaits_approval: bool = False

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.key}"


def belongings_of(principal: Principal, person: Account) -> list[Belonging]:
    principal.require_administrator("see what is somebody's")
    found = [*_access(person), *_work(person)]
    return sorted(found, key=lambda each: list(Kind).index(each.kind))


def _access(person: Account) -> Iterator[Belonging]:
    theirs = Principal.of(person)
    paths = [
        *Workload.objects.awaiting(theirs).values_list("approval_scope__path", flat=True),
        *QuotaRequest.objects.awaiting(theirs).values_list("scope__parent__path", flat=True),
    ]
    for grant in Grant.objects.in_force().filter(account=person).in_full().order_by("scope__path"):
        waiting = sum(path.startswith(grant.scope.path) for path in paths) * (
            grant.role not in ("researcher", "viewer")
        )
        detail = f"{counted(waiting, 'request')} there could be decided by them." if waiting else ""
        yield Belonging(
            Kind.ROLE, str(grant.pk), f"{grant.role} on {grant.scope.label}", detail, grant, grant.scope.url
        )
    for credential in Credential.objects.filter(owner=person).order_by("name"):
        yield Belonging(Kind.CREDENTIAL, credential.name, credential.name, credential.get_kind_display(), credential)
    # What a site administrator makes counts as nobody, so only the audit log says whose it is.
    made = AuditEntry.objects.filter(account=person, action="service-account.create").values("target")
    services = Account.objects.services().filter(
        Q(answers_to=person) | Q(answers_to=None, name__in=made), is_active=True
    )
    for account in services.select_related("made_in").order_by("name"):
        url = f"/service-accounts/{account.name}/tokens/"
        yield Belonging(Kind.SERVICE_ACCOUNT, account.name, account.name, f"In {account.home.label}", account, url)
    hooks = Webhook.objects.filter(Q(owner=person) | Q(owner__answers_to=person))
    for hook in hooks.select_related("scope").order_by("name"):
        detail = f"Sends events of {hook.scope.label} to {hook.shown_address}"
        yield Belonging(Kind.WEBHOOK, hook.name, hook.name, detail, hook, hook.url)
    for token in person.tokens.select_related("account").order_by("pk"):
        used = f"Last used {token.last_used_at:%Y-%m-%d}" if token.last_used_at else "Never used"
        yield Belonging(Kind.TOKEN, str(token.pk), token.name, used, token)


def _work(person: Account) -> Iterator[Belonging]:
    own = Q(requester__in=list(Account.objects.counting_as(person.pk)))
    for experiment in Experiment.objects.filter(own).exclude(state__in=FINAL).in_full().order_by("pk"):
        asks = experiment.state == State.AWAITING_APPROVAL
        yield Belonging(
            Kind.EXPERIMENT, experiment.key, experiment.name, _state(experiment), experiment, experiment.url, asks
        )
    workloads = Workload.objects.select_related("project", "requester").order_by("pk")
    for workload in workloads.filter(own, ended_at=None, as_trial=None):
        change = f"; asks to set {describe_change(workload.pending_change)}" if workload.pending_change else ""
        detail = f"{_state(workload)}, {counted(workload.total_gpus, 'GPU')}{change}"
        yield Belonging(
            Kind.WORKLOAD, workload.key, workload.name, detail, workload, workload.url, workload.awaits_decision
        )
    homes = DataSource.objects.filter(home_of__in=workloads.filter(own)).exclude(state=DataSource.State.REMOVING)
    for home in homes.select_related("home_of__project", "home_of__requester").order_by("pk"):
        workspace = home.home_of
        assert workspace
        detail = f"{format_memory(home.size or 0)}. {_state(workspace)}"
        yield Belonging(Kind.HOME, workspace.key, f"Home of {workspace.name}", detail, workspace, workspace.url)
    for request in QuotaRequest.objects.filter(own, state=QuotaRequest.State.PENDING).in_full().order_by("pk"):
        url = f"/quota-requests/{request.pk}/"
        yield Belonging(Kind.QUOTA_REQUEST, str(request.pk), request.label, "Asks for quota", request, url, True)


def _state(work: Workload | Experiment) -> str:
    return f"{State(work.state).label.capitalize()} in {work.project.name}"
