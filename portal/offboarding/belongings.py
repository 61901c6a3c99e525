"""Lists what belongs to a person: roles, credentials and unfinished work, from every app."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from events.models import Webhook
from events.models.webhooks import prefetch_stopped
from experiments.models import Experiment
from quotas.models import QuotaRequest
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.models import Account, Grant, ScimToken, SignInLink, Token
from tenants.models.owned import distinct_names
from turnwell.quantities import format_count, format_memory
from workloads.models import Credential, DataSource, Viewer, Workload
from workloads.services.changes import describe_change
from workloads.services.viewers import viewers_in_force
from workloads.specs.states import FINAL, State


class BelongingKind(StrEnum):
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
    KUBECONFIG = "kubeconfig"
    SIGN_IN_LINK = "sign-in-link"
    SCIM_TOKEN = "scim-token"


@dataclass(frozen=True)
class Belonging:
    kind: BelongingKind
    key: str  # unique within its kind
    name: str
    detail: str
    row: Any  # its model depends on the kind. For a home folder, it is the workspace
    url: str = ""
    awaits_approval: bool = False
    stopped: str = ""  # why a credential does not work at present

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.key}"

    @property
    def noun(self) -> str:
        nouns = {BelongingKind.SIGN_IN_LINK: "sign-in link", BelongingKind.SCIM_TOKEN: "SCIM token"}
        return nouns.get(self.kind, self.kind.replace("-", " "))


def belongings_of(principal: Principal, person: Account) -> list[Belonging]:
    principal.require_administrator("see what is somebody's")
    requesters = list(Account.objects.counting_as(person.pk))
    belongings = [
        *_roles(person),
        *_personal_credentials(person),
        *credentials_of(person),
        *_experiments(requesters),
        *_workloads(requesters),
        *_home_folders(requesters),
        *_quota_requests(requesters),
    ]
    return sorted(belongings, key=lambda belonging: list(BelongingKind).index(belonging.kind))


def credentials_of(person: Account) -> list[Belonging]:
    """All that gives access, or sends events out, on this person's right."""
    services = Account.objects.resting_on(person).select_related("made_in", "made_by")
    accounts = [person, *services.order_by("name")]
    return [
        *_service_accounts(accounts),
        *_webhooks(accounts),
        *_tokens(person, accounts),
        *_kubeconfigs(accounts),
        *_sign_in_links(accounts),
        *_scim_tokens(accounts),
    ]


def _roles(person: Account) -> Iterator[Belonging]:
    principal = Principal.of(person)
    paths_awaiting_decision = [
        *Workload.objects.awaiting(principal).values_list("approval_scope__path", flat=True),
        *QuotaRequest.objects.awaiting(principal).values_list("scope__parent__path", flat=True),
    ]
    for grant in Grant.objects.in_force().filter(account=person).with_related().order_by("scope__path"):
        waiting = sum(path.startswith(grant.scope.path) for path in paths_awaiting_decision)
        detail = ""
        if waiting and grant.role not in ("researcher", "viewer"):
            detail = f"{format_count(waiting, 'request')} there could be decided by them."
        name = f"{grant.role} on {grant.scope.label}"
        yield Belonging(BelongingKind.ROLE, str(grant.pk), name, detail, grant, url=grant.scope.url)


def _personal_credentials(person: Account) -> Iterator[Belonging]:
    for credential in Credential.objects.filter(owner=person).order_by("name"):
        detail = credential.get_kind_display()
        yield Belonging(BelongingKind.CREDENTIAL, credential.name, credential.name, detail, credential)


def _service_accounts(accounts: list[Account]) -> Iterator[Belonging]:
    validity = CredentialValidity(accounts)
    for account in accounts:
        if account.kind == Account.Kind.SERVICE and account.is_active:
            yield Belonging(
                BelongingKind.SERVICE_ACCOUNT,
                key=account.name,
                name=account.name,
                detail=f"In {account.home.label}. {account.origin}",
                row=account,
                url=reverse("service-account-tokens", args=[account.name]),
                stopped=validity.why_account_stopped(account),
            )


def _webhooks(accounts: list[Account]) -> Iterator[Belonging]:
    webhooks = list(Webhook.objects.filter(owner__in=accounts).with_related().order_by("name"))
    prefetch_stopped(webhooks)
    for webhook, name in zip(webhooks, distinct_names(webhooks), strict=True):
        detail = f"Sends events of {webhook.scope.label} to {webhook.shown_address}. {webhook.origin}"
        yield Belonging(BelongingKind.WEBHOOK, name, name, detail, webhook, url=webhook.url, stopped=webhook.stopped)


def _tokens(person: Account, accounts: list[Account]) -> Iterator[Belonging]:
    """The person's own tokens, and those made for other people's service accounts. The rest go with their account."""
    made_for_others = Q(sponsor__in=accounts) & ~Q(account__in=accounts)
    tokens = list(Token.objects.unexpired().filter(Q(account=person) | made_for_others).with_related().order_by("pk"))
    validity = CredentialValidity.of_tokens(tokens)
    for token in tokens:
        owner = "" if token.account == person else f"Of service account {token.account.name}. "
        last_use = f"Last used {token.last_used_at:%Y-%m-%d}" if token.last_used_at else "Never used"
        detail = f"{owner}{last_use}. {token.origin}"
        stopped = validity.why_token_stopped(token)
        yield Belonging(BelongingKind.TOKEN, str(token.pk), token.name, detail, token, stopped=stopped)


def _kubeconfigs(accounts: list[Account]) -> Iterator[Belonging]:
    viewers = Viewer.objects.filter(account__in=accounts).select_related("account", "project", "made_by")
    for viewer in viewers_in_force(list(viewers.order_by("pk"))):
        name = f"Kubeconfig for {viewer.project.label}"
        detail = f"Until {viewer.expires_at:%Y-%m-%d %H:%M} UTC. {viewer.origin}"
        yield Belonging(BelongingKind.KUBECONFIG, str(viewer.pk), name, detail, viewer)


def _sign_in_links(accounts: list[Account]) -> Iterator[Belonging]:
    links = SignInLink.objects.filter(made_by__in=accounts, expires_at__gt=timezone.now())
    for link in links.select_related("account", "made_by").order_by("pk"):
        detail = f"Until {link.expires_at:%Y-%m-%d %H:%M} UTC. {link.origin}"
        yield Belonging(BelongingKind.SIGN_IN_LINK, str(link.pk), f"Sign-in link for {link.account.name}", detail, link)


def _scim_tokens(accounts: list[Account]) -> Iterator[Belonging]:
    for token in ScimToken.objects.filter(made_by__in=accounts).select_related("provider", "made_by").order_by("pk"):
        name = token.provider.name
        url = reverse("provider-scim", args=[name])
        yield Belonging(BelongingKind.SCIM_TOKEN, name, f"SCIM token of {name}", token.origin, token, url=url)


def _experiments(requesters: list[Account]) -> Iterator[Belonging]:
    experiments = Experiment.objects.filter(requester__in=requesters).exclude(state__in=FINAL)
    for experiment in experiments.with_related().order_by("pk"):
        yield Belonging(
            BelongingKind.EXPERIMENT,
            key=experiment.key,
            name=experiment.name,
            detail=_describe_state(experiment),
            row=experiment,
            url=experiment.url,
            awaits_approval=experiment.state == State.AWAITING_APPROVAL,
        )


def _workloads(requesters: list[Account]) -> Iterator[Belonging]:
    """Leaves out trials and tasks, which go with their experiment or their array."""
    workloads = Workload.objects.without_tasks().filter(requester__in=requesters, ended_at=None, as_trial=None)
    for workload in workloads.select_related("project", "requester").order_by("pk"):
        detail = f"{_describe_state(workload)}, {format_count(workload.total_gpus, 'GPU')}"
        if workload.pending_change:
            detail += f"; asks to set {describe_change(workload.pending_change)}"
        yield Belonging(
            BelongingKind.WORKLOAD,
            key=workload.key,
            name=workload.name,
            detail=detail,
            row=workload,
            url=workload.url,
            awaits_approval=workload.awaits_decision,
        )


def _home_folders(requesters: list[Account]) -> Iterator[Belonging]:
    homes = DataSource.objects.filter(home_of__requester__in=requesters).exclude(state=DataSource.State.REMOVING)
    for home in homes.select_related("home_of__project", "home_of__requester").order_by("pk"):
        workspace = home.home_of
        assert workspace
        name = f"Home of {workspace.name}"
        detail = f"{format_memory(home.size or 0)}. {_describe_state(workspace)}"
        yield Belonging(BelongingKind.HOME, workspace.key, name, detail, workspace, url=workspace.url)


def _quota_requests(requesters: list[Account]) -> Iterator[Belonging]:
    pending = QuotaRequest.objects.filter(requester__in=requesters, state=QuotaRequest.State.PENDING)
    for request in pending.with_related().order_by("pk"):
        yield Belonging(
            BelongingKind.QUOTA_REQUEST,
            key=str(request.pk),
            name=request.label,
            detail="Asks for quota",
            row=request,
            url=reverse("quota-request", args=[request.pk]),
            awaits_approval=True,
        )


def _describe_state(work: Workload | Experiment) -> str:
    return f"{State(work.state).label.capitalize()} in {work.project.name}"
