"""Reads what a provider says about a person."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from tenants.models import Provider
from tenants.services.identities import Omission, Vouched
from tenants.specs.accounts import EMAIL_PATTERN, MAX_UNIX_GROUPS, MAX_UNIX_ID
from turnwell.errors import Forbidden

MAX_GROUPS = 5000

_XMLSOAP = "http://schemas.xmlsoap.org/ws/2005/05/identity/claims"
_SAML_EMAILS = "email", "mail", "urn:oid:0.9.2342.19200300.100.1.3", f"{_XMLSOAP}/emailaddress"
_SAML_OVERAGE = "http://schemas.microsoft.com/claims/groups.link"
_SAML_TITLES = "displayName", "urn:oid:2.16.840.1.113730.3.1.241", "name", f"{_XMLSOAP}/name"


def from_oidc(provider: Provider, claims: Mapping[str, Any], at: datetime) -> Vouched:
    email = claims.get(provider.email_claim or "email")
    # `email_verified` speaks only of `email`, and only a true counts: not a missing one, and not the text "false".
    verified = claims.get("email_verified") if provider.email_claim in ("", "email") else None
    trusted = verified is True or (provider.trust_email and verified in (None, "true"))
    subject = _subject(provider, claims.get(provider.subject_claim or "sub"))
    groups = _groups(claims.get(provider.groups_claim))
    title = _text(claims.get("name"))[:200]
    elsewhere = claims.get("_claim_names")
    is_overage = bool(claims.get("hasgroups")) or (isinstance(elsewhere, dict) and provider.groups_claim in elsewhere)
    omission = _omission(claims.get(provider.groups_claim), is_overage)
    return Vouched(subject, _email(email) if trusted else "", title, groups, at, _run_as(provider, claims), omission)


def from_saml(provider: Provider, name_id: str, attributes: Mapping[str, list[Any]], at: datetime) -> Vouched:
    def first(*names: str) -> Any:
        return next((attributes[name][0] for name in names if attributes.get(name)), None)

    subject = _subject(provider, first(provider.subject_claim) if provider.subject_claim else name_id)
    email = first(provider.email_claim) if provider.email_claim else first(*_SAML_EMAILS) or name_id
    groups = _groups(attributes.get(provider.groups_claim))
    title = _text(first(*_SAML_TITLES))[:200]
    omission = _omission(attributes.get(provider.groups_claim), _SAML_OVERAGE in attributes)
    return Vouched(subject, _email(email), title, groups, at, _run_as(provider, attributes), omission)


def _run_as(provider: Provider, claims: Mapping[str, Any]) -> dict[str, Any]:
    """Root, and whatever is no id, is dropped."""
    said: dict[str, Any] = {}
    for name, claim in provider.id_claims.items():
        if claim and (value := claims.get(claim)) is not None:
            words = value if isinstance(value, list) else str(value).replace(",", " ").split()
            numbers = (int(word) for word in words[:MAX_UNIX_GROUPS] if re.fullmatch("[0-9]{1,10}", str(word)))
            ids = sorted({each for each in numbers if 0 < each <= MAX_UNIX_ID})
            said[name] = ids if name == "groups" else ids[0] if len(ids) == len(words) == 1 else None
    return said


def _subject(provider: Provider, value: object) -> str:
    if not (subject := _text(str(value) if type(value) is int else value)) or len(subject) > 255:
        claim = provider.subject_claim or ("sub" if provider.is_oidc else "NameID")
        raise Forbidden(f"Provider {provider.name} sent no usable {claim}. An administrator can check `subject_claim`.")
    return subject


def _email(value: object) -> str:
    return email.lower() if re.fullmatch(EMAIL_PATTERN, email := _text(value), re.ASCII) else ""


def _groups(value: object) -> frozenset[str] | None:
    """None for a claim that is missing or cannot be used."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or len(names) > MAX_GROUPS:
        return None
    return frozenset(name for name in map(_text, names) if 0 < len(name) <= 500)


def _omission(claim: object, is_overage: bool) -> Omission | None:
    if claim is None:
        return Omission.TOO_MANY if is_overage else Omission.MISSING
    return Omission.TOO_MANY if isinstance(claim, list) and len(claim) > MAX_GROUPS else None


def _text(value: object) -> str:
    return value if isinstance(value, str) and not re.search("[\x00-\x1f\ud800-\udfff]", value) else ""
