"""Warns people before a credential stops, and tells them when it has. `CredentialValidity` decides what works."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Model, Q
from django.dispatch import receiver
from django.urls import reverse
from django.utils import timezone

from events.models import Webhook
from events.services.sent_notices import SentNotices
from tenants import signals
from tenants.auth.credential_validity import NOTICE_PERIOD, CredentialValidity, lapse_notice_period
from tenants.auth.roles import Permission
from tenants.models import Account, Identity, Installation, Scope, Token
from tenants.services.access import access_settings
from tenants.services.notices import NoticeKind, accounts_permitted, send_notice
from tenants.services.sponsorship import end_grace

_MAX_NAMED = 20  # credentials in one notice
_sent_notices = SentNotices(prefix="credential:")


@dataclass(frozen=True)
class StoppedCredential:
    key: str
    label: str
    reason: str
    remedy: str
    scope: Scope
    permission: Permission  # whoever has this in the scope manages the credential
    sponsor: Account
    page: str
    grace_until: datetime | None


@dataclass(frozen=True)
class _Notice:
    key: str
    detail: str
    page: str
    account: Account
    credential: StoppedCredential | None = None  # if there is one, its managers get the notice too


def watch_credentials() -> None:
    """A periodic task. It sends a notice once, and again only if its cause has passed and come back."""
    now = timezone.now()
    stopped = stopped_credentials(now)
    ending = stopped_credentials(now + NOTICE_PERIOD, ignore_grace=True)
    _end_needless_grace({credential.key for credential in ending} | _keys_of_tokens_needing_grace(now + NOTICE_PERIOD))
    due = {notice.key: notice for notice in (*_stop_notices(stopped, ending), *_lapse_notices(now))}
    sent_keys = _sent_notices.sent_keys()
    _sent_notices.release(sent_keys - due.keys())
    for key in sorted(due.keys() - sent_keys):
        _send_once(due[key])


def stopped_credentials(at: datetime | None = None, *, ignore_grace: bool = False) -> list[StoppedCredential]:
    """The service accounts, their tokens and the webhooks whose sponsor's right has ended, or will have by then."""
    usable_tokens = Token.objects.unexpired().filter(account__kind=Account.Kind.SERVICE, account__is_active=True)
    service_accounts = Account.objects.filter(pk__in=usable_tokens.values("account")).exclude(sponsor=None)
    accounts = list(service_accounts.select_related("sponsor", "made_in"))
    tokens = list(usable_tokens.exclude(sponsor=None).select_related("account__made_in", "sponsor"))
    webhooks = list(Webhook.objects.filter(active=True).exclude(owner=None).select_related("owner", "scope"))
    rows: list[Account | Token | Webhook] = [*accounts, *tokens, *webhooks]
    stored_grace = {row: row.grace_until for row in rows}
    if ignore_grace:
        for row in rows:
            row.grace_until = None  # only in memory
    # The validity keeps the last copy of an account. So `accounts`, whose grace may be cleared, must come last.
    involved = [
        *(token.account for token in tokens),
        *(token.sponsor for token in tokens if token.sponsor),
        *(webhook.owner for webhook in webhooks if webhook.owner),
        *accounts,
    ]
    validity = CredentialValidity(involved, at, Installation.objects.get())
    credentials = [_describe(row, stored_grace[row], validity) for row in rows]
    return [credential for credential in credentials if credential.reason]


@receiver(signals.tokens_revoked)
def report_surviving_credentials(sender: object, account: Account, tokens: Collection[Token], **_: object) -> None:
    """What a token has made for a team outlives it, so that rotating it breaks nothing. After a leak, that matters."""
    made_with_tokens = Q(made_with_token_id__in=[token.pk for token in tokens])
    service_accounts = Account.objects.filter(made_with_tokens, is_active=True)
    others_tokens = Token.objects.unexpired().filter(made_with_tokens).exclude(account=account)
    labels = [
        *(f"service account {service_account.name}" for service_account in service_accounts),
        *(f"webhook {webhook.name}" for webhook in Webhook.objects.filter(made_with_tokens)),
        *(f"token {token.name} of {token.account.name}" for token in others_tokens.select_related("account")),
    ]
    if not labels:
        return
    survivors = ", ".join(labels[:_MAX_NAMED])
    if len(labels) > _MAX_NAMED:
        survivors += f" and {len(labels) - _MAX_NAMED:,} more"
    names = ", ".join(token.name for token in tokens)
    detail = f"Token {names} is revoked. These were made with it, and still work: {survivors}."
    send_notice([account], NoticeKind.ACCESS, f"{detail} If it had leaked, check them.", reverse("account"))


def _credential_key(model: type[Model], pk: int) -> str:
    return f"{model._meta.model_name}:{pk}"


def _describe(
    row: Account | Token | Webhook, grace_until: datetime | None, validity: CredentialValidity
) -> StoppedCredential:
    """Its `reason` is empty if the credential works."""
    if isinstance(row, Webhook):
        assert row.owner
        return StoppedCredential(
            key=_credential_key(Webhook, row.pk),
            label=f"Webhook {row.name} of {row.scope.label}",
            reason=row.why_stopped(validity),
            remedy="Choose Take over on its page to keep it.",
            scope=row.scope,
            permission=Permission.MANAGE_CATALOG,
            sponsor=row.owner,
            page=row.url,
            grace_until=grace_until,
        )
    assert row.sponsor
    if isinstance(row, Token):
        account = row.account
        label = f"Token {row.name} of service account {account.name}"
        # If the whole account has stopped, the account's notice covers this token.
        reason = "" if validity.why_account_stopped(account) else validity.why_token_stopped(row)
        remedy = "Give the account a new token."
    else:
        account = row
        label = f"Service account {account.name}"
        reason = validity.why_account_stopped(account)
        remedy = "A site administrator can hand it over, under People."
    return StoppedCredential(
        key=_credential_key(type(row), row.pk),
        label=label,
        reason=reason,
        remedy=remedy,
        scope=account.home,
        permission=Permission.MANAGE_MEMBERS,
        sponsor=row.sponsor,
        page=reverse("service-account-tokens", args=[account.name]),
        grace_until=grace_until,
    )


def _keys_of_tokens_needing_grace(at: datetime) -> set[str]:
    """A token whose account is ending too gets no notice of its own, but still needs its grace period."""
    tokens = list(Token.objects.exclude(grace_until=None).select_related("account__made_in", "sponsor"))
    validity = CredentialValidity.of_tokens(tokens, at)
    return {_credential_key(Token, token.pk) for token in tokens if validity.why_token_sponsor_fails(token)}


def _end_needless_grace(ending_keys: Collection[str]) -> None:
    """An upgrade gives every credential a grace period. One whose sponsor's right holds needs none."""
    for model in Account, Token, Webhook:
        in_grace = model._default_manager.exclude(grace_until=None)
        ids = [pk for pk in in_grace.values_list("pk", flat=True) if _credential_key(model, pk) not in ending_keys]
        end_grace(in_grace.filter(pk__in=ids))


def _stop_notices(stopped: list[StoppedCredential], ending: list[StoppedCredential]) -> Iterator[_Notice]:
    def notice(credential: StoppedCredential, stage: str, news: str) -> _Notice:
        detail = f"{credential.label} {news}. {credential.reason} {credential.remedy}"
        return _Notice(f"{credential.key}:{stage}", detail, credential.page, credential.sponsor, credential)

    for credential in stopped:
        yield notice(credential, "stopped", "has stopped")
    stopped_keys = {credential.key for credential in stopped}
    end_of_notice = timezone.now() + NOTICE_PERIOD
    for credential in ending:
        if credential.key not in stopped_keys:
            stops_by = max(credential.grace_until or end_of_notice, end_of_notice)
            yield notice(credential, "ending", f"will stop by {stops_by:%Y-%m-%d}")


def _lapse_notices(now: datetime) -> Iterator[_Notice]:
    """For people who have credentials, and have not signed in through SSO for so long that those lapse."""
    installation = access_settings()
    if not installation.seconds_until_keys_lapse:
        return
    notice_period = lapse_notice_period(installation)
    absent_since = now - timedelta(seconds=installation.seconds_until_keys_lapse) + notice_period
    has_credentials = (
        Q(account__in=Token.objects.unexpired().values("account"))
        | Q(account__in=Account.objects.filter(is_active=True).exclude(sponsor=None).values("sponsor"))
        | Q(account__in=Webhook.objects.filter(active=True).exclude(owner=None).values("owner"))
    )
    absent = Identity.objects.filter(has_credentials, account__is_active=True, signed_in_at__lte=absent_since)
    for identity in absent.select_related("account"):
        lapse_at = installation.keys_lapse_at(identity.signed_in_at)
        assert lapse_at
        if lapse_at <= now:
            stage = "lapsed"
            detail = "Your API tokens have lapsed. Sign in through SSO, and they work again."
        else:
            stage = "lapsing" if lapse_at <= now + notice_period else "lapsing-later"
            detail = f"Your API tokens lapse at {lapse_at:%Y-%m-%d %H:%M} UTC, unless you sign in through SSO by then."
        detail += f" Service accounts and webhooks that rest on you stop {NOTICE_PERIOD.days} days after your tokens."
        key = f"person:{identity.account_id}:{identity.signed_in_at.timestamp():.0f}:{stage}"
        yield _Notice(key, detail, reverse("account"), identity.account)


@transaction.atomic
def _send_once(notice: _Notice) -> None:
    if not _sent_notices.claim(notice.key):
        return
    credential = notice.credential
    managers = accounts_permitted(credential.permission, credential.scope) if credential else []
    send_notice([notice.account, *managers], NoticeKind.ACCESS, notice.detail, notice.page)
