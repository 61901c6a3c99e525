"""A POST that is repeated with its `Idempotency-Key` is done once, and answered the same each time."""

import hashlib
import json
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from django.db import transaction
from django.http import HttpResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from rest_framework.request import Request

from core.crypto import decrypt, encrypt
from core.db import locks
from portal.models import IdempotencyRecord
from tenants.models import Token
from turnwell.documents import read_json
from turnwell.errors import Conflict, Invalid
from workloads.models import Submission
from workloads.periodic.garbage_collection import IDEMPOTENCY_KEYS_KEPT

HEADER, REPLAYED = "Idempotency-Key", "Idempotency-Replayed"
MAX_KEY = 255
_KEPT_HEADERS = "Content-Type", "ETag", "Location"
_FORGOTTEN_AT_ONCE = 100


def takes_key(view: Any, path: str) -> bool:
    """An upload's body is not read beforehand, and a dry run changes nothing."""
    return bool(view.authentication_classes and view.parser_classes) and not path.endswith("/dry-run/")


def run_idempotently(request: Request, handler: Any, act: Callable[[], Any]) -> Any:
    """`act` gives a reply that is ready to be sent. It is kept in the transaction of its change."""
    key, account = request.headers[HEADER], request.user.pk
    if len(key) > MAX_KEY or not key.isprintable():
        raise Invalid.at(HEADER, f"A key is up to {MAX_KEY} printable characters.")
    own, since = {"account_id": account, "key": key}, timezone.now() - IDEMPOTENCY_KEYS_KEPT
    taken = Conflict(f"This {HEADER} was used with another body, route or token. Use a new key for a new request.")
    with locks.exclusive(f"idempotency:{account}:{key}"):
        earlier = IdempotencyRecord.objects.filter(**own).first()
        if earlier and earlier.created_at < since:
            earlier.delete()
            earlier = None
        if getattr(handler, "keeps_its_key", False):
            if earlier:
                raise taken
            return act()
        digest = _digest(request)
        if earlier and earlier.digest == digest:
            headers = earlier.headers | {REPLAYED: "true"}
            return HttpResponse(decrypt(earlier.body_sealed), status=earlier.status, headers=headers)
        if earlier or Submission.objects.filter(**own, created_at__gte=since).exists():
            raise taken
        with nullcontext() if getattr(handler, "calls_out", False) else transaction.atomic():
            if _is_worth_keeping(response := act()):
                IdempotencyRecord.objects.create(
                    **own,
                    digest=digest,
                    status=response.status_code,
                    headers={name: response[name] for name in _KEPT_HEADERS if name in response},
                    body_sealed=encrypt(response.content.decode()),
                )
    forget_old_replies()
    return response


def forget_old_replies() -> None:
    """Each new reply clears away many that have expired, so the table needs no sweep."""
    expired = IdempotencyRecord.objects.filter(created_at__lt=timezone.now() - IDEMPOTENCY_KEYS_KEPT)
    IdempotencyRecord.objects.filter(pk__in=expired[:_FORGOTTEN_AT_ONCE]).delete()


def _is_worth_keeping(response: Any) -> bool:
    is_dry = isinstance(data := getattr(response, "data", None), dict) and data.get("dry_run") is True
    return response.status_code < 300 and not response.streaming and not is_dry


def _digest(request: Request) -> str:
    """Keyed, since a body can hold a password. With the token's limits, so that no narrower one is shown the reply."""
    try:
        body = json.dumps(read_json(request.body or b"{}"), sort_keys=True)
    except Invalid:
        body = hashlib.sha256(request.body).hexdigest()
    limits = [request.auth.role, request.auth.scope_id] if isinstance(request.auth, Token) else ["", None]
    asked = json.dumps([request.path, sorted(request.GET.lists()), limits, body])
    return salted_hmac("turnwell.idempotency", asked, algorithm="sha256").hexdigest()
