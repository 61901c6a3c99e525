"""What is a person's."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from django.db.models import Q
from django.utils import timezone

from events.models import Webhook
from events.models.webhooks import prefetch_standing
from experiments.models import Experiment
from quotas.models import QuotaRequest
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.models import Account, Grant, SignInLink, Token
from tenants.models.owned import distinct_names
from turnwell.quantities import format_count, format_memory
from workloads.models import Credential, DataSource, Viewer, Workload
from workloads.services.control import describe_change
from workloads.services.viewers import viewers_in_force
from workloads.specs.states import FINAL, State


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
    KUBECONFIG = "kubeconfig"
    SIGN_IN_LINK = "sign-in-link"


@dataclass(frozen=True)
class Belonging:
    kind: Kind
    key: str
    name: str
    detail: str
    row: Any
    url: str = ""
    awaits_approval: bool = False
    stopped: str = ""  # why a credential does not work at present

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.key}"

    @property
    def noun(self) -> str:
        return "sign-in link" if self.kind is Kind.SIGN_IN_LINK else self.kind.replace("-", " ")


def belongings_of(principal: Principal, person: Account) -> list[Belonging]:
    principal.require_administrator("see what is somebody's")
    found = [*_access(person), *credentials_of(person), *_work(person)]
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
        detail = f"{format_count(waiting, 'request')} there could be decided by them." if waiting else ""
        yield Belonging(
            Kind.ROLE, str(grant.pk), f"{grant.role} on {grant.scope.label}", detail, grant, grant.scope.url
        )
    for credential in Credential.objects.filter(owner=person).order_by("name"):
        yield Belonging(Kind.CREDENTIAL, credential.name, credential.name, credential.get_kind_display(), credential)


def credentials_of(person: Account) -> list[Belonging]:
    """All that gives access, or sends events out, because of this person."""
    services = Account.objects.resting_on(person).select_related("made_in", "made_by")
    accounts = [person, *services.order_by("name")]
    return [*_service_accounts(accounts), *_webhooks(accounts), *_tokens(accounts), *_short_lived(accounts)]


def _service_accounts(accounts: list[Account]) -> Iterator[Belonging]:
    standing = CredentialValidity(accounts)
    for account in accounts:
        if account.kind == Account.Kind.SERVICE and account.is_active:
            detail = f"In {account.home.label}. {account.origin}"
            url = f"/service-accounts/{account.name}/tokens/"
            stopped = standing.why_account_stopped(account)
            yield Belonging(Kind.SERVICE_ACCOUNT, account.name, account.name, detail, account, url, stopped=stopped)


def _webhooks(accounts: list[Account]) -> Iterator[Belonging]:
    webhooks = list(Webhook.objects.filter(owner__in=accounts).in_full().order_by("name"))
    prefetch_standing(webhooks)
    for hook, name in zip(webhooks, distinct_names(webhooks), strict=True):
        detail = f"Sends events of {hook.scope.label} to {hook.shown_address}. {hook.origin}"
        yield Belonging(Kind.WEBHOOK, name, name, detail, hook, hook.url, stopped=hook.stopped)


def _tokens(accounts: list[Account]) -> Iterator[Belonging]:
    """The person's own, and those made for other people's service accounts. The rest go with their account."""
    person = accounts[0]
    made_for_others = Q(sponsor__in=accounts) & ~Q(account__in=accounts)
    tokens = list(Token.objects.unexpired().filter(Q(account=person) | made_for_others).with_related().order_by("pk"))
    standing = CredentialValidity.of_tokens(tokens)
    for token in tokens:
        whose = "" if token.account == person else f"Of service account {token.account.name}. "
        used = f"Last used {token.last_used_at:%Y-%m-%d}" if token.last_used_at else "Never used"
        detail = f"{whose}{used}. {token.origin}"
        yield Belonging(Kind.TOKEN, str(token.pk), token.name, detail, token, stopped=standing.why_token_stopped(token))


def _short_lived(accounts: list[Account]) -> Iterator[Belonging]:
    viewers = Viewer.objects.filter(account__in=accounts).select_related("account", "project", "made_by")
    for viewer in viewers_in_force(list(viewers.order_by("pk"))):
        detail = f"Until {viewer.expires_at:%Y-%m-%d %H:%M} UTC. {viewer.origin}"
        yield Belonging(Kind.KUBECONFIG, str(viewer.pk), f"Kubeconfig for {viewer.project.label}", detail, viewer)
    links = SignInLink.objects.filter(made_by__in=accounts, expires_at__gt=timezone.now())
    for link in links.select_related("account", "made_by").order_by("pk"):
        detail = f"Until {link.expires_at:%Y-%m-%d %H:%M} UTC. {link.origin}"
        yield Belonging(Kind.SIGN_IN_LINK, str(link.pk), f"Sign-in link for {link.account.name}", detail, link)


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
        detail = f"{_state(workload)}, {format_count(workload.total_gpus, 'GPU')}{change}"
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
