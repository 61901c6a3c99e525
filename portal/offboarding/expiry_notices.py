"""Tells people before a credential stops, and when it has. Nothing here decides whether one works."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.dispatch import receiver
from django.utils import timezone

from events.models import EventDedupKey, Webhook
from tenants import signals
from tenants.auth.credential_validity import NOTICE_PERIOD, CredentialValidity, lapse_notice_period
from tenants.auth.roles import Permission
from tenants.models import Account, Identity, Installation, Scope, Token
from tenants.services.access import access_settings
from tenants.services.notices import NoticeKind, accounts_permitted, send_notice

_MARK_PREFIX = "credential:"
_MARKS_LAST = timedelta(days=3650)  # a mark is deleted sooner, once what it stands for is over
_HAND_OVER = "A site administrator can hand it over, under People."


@dataclass(frozen=True)
class StoppedCredential:
    key: str
    label: str
    reason: str
    remedy: str
    scope: Scope
    permission: Permission  # whoever has it in the scope looks after the credential
    sponsor: Account
    page: str
    grace_until: datetime | None


@dataclass(frozen=True)
class _Notice:
    key: str
    detail: str
    page: str
    account: Account
    about: StoppedCredential | None = None


def stopped_credentials(at: datetime | None = None, *, despite_grace: bool = False) -> list[StoppedCredential]:
    """The service accounts, tokens for them and webhooks whose right has ended, or will have at that time."""
    usable = Token.objects.unexpired().filter(account__kind=Account.Kind.SERVICE, account__is_active=True)
    services = Account.objects.filter(pk__in=usable.values("account")).exclude(sponsor=None)
    accounts = list(services.select_related("sponsor", "made_in"))
    tokens = list(usable.exclude(sponsor=None).select_related("account__made_in", "sponsor"))
    webhooks = list(Webhook.objects.filter(active=True).exclude(owner=None).select_related("owner", "scope"))
    rows: list[Account | Token | Webhook] = [*accounts, *tokens, *webhooks]
    graces = [row.grace_until for row in rows]
    if despite_grace:
        for row in rows:
            row.grace_until = None
    involved = [token.account for token in tokens] + [token.sponsor for token in tokens if token.sponsor]
    involved += [webhook.owner for webhook in webhooks if webhook.owner]
    validity = CredentialValidity([*involved, *accounts], at, Installation.objects.get())
    described = [_describe(row, grace, validity) for row, grace in zip(rows, graces, strict=True)]
    return [credential for credential in described if credential.reason]


def watch_credentials() -> None:
    now = timezone.now()
    stopped = stopped_credentials(now)
    ending = stopped_credentials(now + NOTICE_PERIOD, despite_grace=True)
    _end_needless_grace({credential.key for credential in ending} | _tokens_needing_grace(now + NOTICE_PERIOD))
    notices = {notice.key: notice for notice in (*_stop_notices(stopped, ending), *_lapse_notices(now))}
    marks = EventDedupKey.objects.filter(key__startswith=_MARK_PREFIX)
    sent = {key.removeprefix(_MARK_PREFIX) for key in marks.values_list("key", flat=True)}
    marks.filter(key__in=[_MARK_PREFIX + key for key in sent - notices.keys()]).delete()
    for key in sorted(notices.keys() - sent):
        _send(notices[key])


@receiver(signals.tokens_revoked)
def report_what_outlives(sender: object, account: Account, tokens: Collection[Token], **_: Any) -> None:
    """What a token has made for a team goes on, so that rotating it breaks nothing. After a leak, that matters."""
    made = Q(made_with_token_id__in=[token.pk for token in tokens])
    labels = [f"service account {row.name}" for row in Account.objects.filter(made, is_active=True)]
    labels += [f"webhook {row.name}" for row in Webhook.objects.filter(made)]
    others = Token.objects.unexpired().filter(made).exclude(account=account).select_related("account")
    labels += [f"token {row.name} of {row.account.name}" for row in others]
    if labels:
        names = ", ".join(token.name for token in tokens)
        detail = f"Token {names} is revoked. These were made with it, and still work: {', '.join(labels[:20])}"
        detail += f" and {len(labels) - 20:,} more." if len(labels) > 20 else "."
        send_notice([account], NoticeKind.ACCESS, f"{detail} If it had leaked, check them.", "/account/")


def _describe(
    row: Account | Token | Webhook, grace_until: datetime | None, validity: CredentialValidity
) -> StoppedCredential:
    if isinstance(row, Webhook):
        assert row.owner
        return StoppedCredential(
            key=f"webhook:{row.pk}",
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
        reason = "" if validity.why_account_stopped(account) else validity.why_token_stopped(row)
        remedy = "Give the account a new token."
    else:
        account = row
        label = f"Service account {account.name}"
        reason = validity.why_account_stopped(account)
        remedy = _HAND_OVER
    return StoppedCredential(
        key=f"{row._meta.model_name}:{row.pk}",
        label=label,
        reason=reason,
        remedy=remedy,
        scope=account.home,
        permission=Permission.MANAGE_MEMBERS,
        sponsor=row.sponsor,
        page=f"/service-accounts/{account.name}/tokens/",
        grace_until=grace_until,
    )


def _tokens_needing_grace(at: datetime) -> set[str]:
    """Their keys. A token whose account is ending too gets no notice of its own, but still needs its grace."""
    tokens = list(Token.objects.exclude(grace_until=None).select_related("account__made_in", "sponsor"))
    validity = CredentialValidity.of_tokens(tokens, at)
    return {f"token:{token.pk}" for token in tokens if validity.why_token_sponsor_fails(token)}


def _end_needless_grace(ending: Collection[str]) -> None:
    """An upgrade gives grace to every credential. One whose right holds is bound by that right from now on."""
    for model in Account, Token, Webhook:
        in_grace = model._default_manager.exclude(grace_until=None)
        ids = [pk for pk in in_grace.values_list("pk", flat=True) if f"{model._meta.model_name}:{pk}" not in ending]
        in_grace.filter(pk__in=ids).update(grace_until=None)


def _stop_notices(stopped: list[StoppedCredential], ending: list[StoppedCredential]) -> Iterator[_Notice]:
    for credential in stopped:
        detail = f"{credential.label} has stopped. {credential.reason} {credential.remedy}"
        yield _Notice(f"{credential.key}:stopped", detail, credential.page, credential.sponsor, credential)
    stopped_keys = {credential.key for credential in stopped}
    for credential in ending:
        if credential.key not in stopped_keys:
            soon = timezone.now() + NOTICE_PERIOD
            detail = f"{credential.label} will stop by {max(credential.grace_until or soon, soon):%Y-%m-%d}."
            detail += f" {credential.reason} {credential.remedy}"
            yield _Notice(f"{credential.key}:ending", detail, credential.page, credential.sponsor, credential)


def _lapse_notices(now: datetime) -> Iterator[_Notice]:
    installation = access_settings()
    if not installation.seconds_until_keys_lapse:
        return
    lifetime = timedelta(seconds=installation.seconds_until_keys_lapse)
    notice = lapse_notice_period(installation)
    has_keys = (
        Q(account__in=Token.objects.unexpired().values("account"))
        | Q(account__in=Account.objects.filter(is_active=True).exclude(sponsor=None).values("sponsor"))
        | Q(account__in=Webhook.objects.filter(active=True).exclude(owner=None).values("owner"))
    )
    absent = Identity.objects.filter(has_keys, account__is_active=True, signed_in_at__lte=now - lifetime + notice)
    for identity in absent.select_related("account"):
        lapse_at = installation.keys_lapse_at(identity.signed_in_at)
        assert lapse_at
        if lapse_at <= now:
            stage = "lapsed"
            detail = "Your API tokens have lapsed. Sign in through SSO, and they work again."
        else:
            stage = "lapsing" if lapse_at <= now + notice else "lapsing-later"
            detail = f"Your API tokens lapse at {lapse_at:%Y-%m-%d %H:%M} UTC, unless you sign in through SSO by then."
        detail += f" Service accounts and webhooks that rest on you stop {NOTICE_PERIOD.days} days after your tokens."
        key = f"person:{identity.account_id}:{identity.signed_in_at.timestamp():.0f}:{stage}"
        yield _Notice(key, detail, "/account/", identity.account)


@transaction.atomic
def _send(notice: _Notice) -> None:
    _, is_new = EventDedupKey.objects.get_or_create(
        key=_MARK_PREFIX + notice.key, defaults={"kept_until": timezone.now() + _MARKS_LAST}
    )
    if is_new:
        managers = accounts_permitted(notice.about.permission, notice.about.scope) if notice.about else []
        send_notice([notice.account, *managers], NoticeKind.ACCESS, notice.detail, notice.page)
