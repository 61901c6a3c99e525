"""Idempotency keys: a POST that is repeated with the same `Idempotency-Key` takes effect once.

A repeat gets the stored response. A repeated submission instead shows its workloads as they are at that time.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, Protocol

from django.db import transaction
from django.http import HttpResponse
from django.utils import timezone
from django.utils.crypto import salted_hmac
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from core.crypto import decrypt, encrypt
from core.db import locks
from portal.models import IdempotencyRecord
from tenants.models import Token
from turnwell.documents import read_json
from turnwell.errors import Conflict, Invalid

KEY_HEADER = "Idempotency-Key"
REPLAYED_HEADER = "Idempotency-Replayed"
MAX_KEY_LENGTH = 255
KEY_LIFETIME = timedelta(days=7)
_STORED_HEADERS = "Content-Type", "ETag", "Location"
_DELETE_BATCH_SIZE = 100


class SubmittingView(Protocol):
    """A view whose handler is marked with `handles_idempotency_key`."""

    def submitted_content(self) -> object: ...

    def show_submitted(self, keys: list[str]) -> Response: ...


class _StoredResponse:
    """The usual case: the record holds the whole response, and a repeat gets that again."""

    def __init__(self, request: Request) -> None:
        self.request = request

    def digest(self) -> str:
        """Keyed, since a body can hold a password. It covers the token's limits, so a narrower token gets no replay."""
        request = self.request
        try:
            body = json.dumps(read_json(request.body or b"{}"), sort_keys=True)
        except Invalid:
            body = hashlib.sha256(request.body).hexdigest()
        limits = [request.auth.role, request.auth.scope_id] if isinstance(request.auth, Token) else ["", None]
        content = json.dumps([request.path, sorted(request.GET.lists()), limits, body])
        return salted_hmac("turnwell.idempotency", content, algorithm="sha256").hexdigest()

    def store(self, record: IdempotencyRecord, response: Any) -> None:
        record.headers = {name: response[name] for name in _STORED_HEADERS if name in response}
        record.body_sealed = encrypt(response.content.decode())
        record.save()
        delete_expired_records()

    def replay(self, record: IdempotencyRecord) -> HttpResponse:
        headers = record.headers | {REPLAYED_HEADER: "true"}
        return HttpResponse(decrypt(record.body_sealed), status=record.status, headers=headers)


class _StoredSubmission:
    """A submission: the record holds the ids of what was created, and a repeat reads those again."""

    def __init__(self, view: SubmittingView) -> None:
        self.view = view

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.view.submitted_content(), sort_keys=True).encode()).hexdigest()

    def store(self, record: IdempotencyRecord, response: Any) -> None:
        keys = [row["id"] for row in response.data.get("results", [response.data])]
        record.headers = {}
        record.body_sealed = encrypt(json.dumps(keys))
        record.save()
        if record.pk % (_DELETE_BATCH_SIZE // 4) == 0:  # most submissions are spared the query
            delete_expired_records()

    def replay(self, record: IdempotencyRecord) -> HttpResponse:
        return self.view.show_submitted(json.loads(decrypt(record.body_sealed)))


def accepts_key(view: APIView, path: str) -> bool:
    """Uploads accept no key, since their body is not read beforehand. Neither do dry runs, which change nothing."""
    return bool(view.authentication_classes and view.parser_classes) and not path.endswith("/dry-run/")


def is_submission(handler: object) -> bool:
    return getattr(handler, "handles_idempotency_key", False)


def run_idempotently(view: Any, handler: object, request: Request, respond: Callable[[], HttpResponse]) -> HttpResponse:
    """`respond` returns a rendered response. Unless the handler `calls_out`, its record is saved with the change."""
    key = request.headers[KEY_HEADER]
    if len(key) > MAX_KEY_LENGTH or not key.isprintable():
        raise Invalid.at(KEY_HEADER, f"A key is up to {MAX_KEY_LENGTH} printable characters.")
    stored = _StoredSubmission(view) if is_submission(handler) else _StoredResponse(request)
    account_id: Any = request.user.pk
    with locks.exclusive(f"idempotency:{account_id}:{key}"):
        earlier = _find_record(account_id, key)
        digest = stored.digest()
        if earlier and earlier.digest == digest:
            return stored.replay(earlier)
        if earlier:
            raise Conflict(
                f"This {KEY_HEADER} was used with another body or route, or a token of another role or scope. "
                "Use a new key for a new request."
            )
        with nullcontext() if getattr(handler, "calls_out", False) else transaction.atomic():
            response = respond()
            if _made_a_change(response):
                record = IdempotencyRecord(account_id=account_id, key=key, digest=digest, status=response.status_code)
                stored.store(record, response)
    return response


def _find_record(account_id: int, key: str) -> IdempotencyRecord | None:
    record = IdempotencyRecord.objects.filter(account_id=account_id, key=key).first()
    if record and record.created_at < timezone.now() - KEY_LIFETIME:
        record.delete()
        return None
    return record


def _made_a_change(response: HttpResponse) -> bool:
    data = getattr(response, "data", None)
    is_dry_run = isinstance(data, dict) and data.get("dry_run") is True
    return response.status_code < 300 and not response.streaming and not is_dry_run


def delete_expired_records() -> None:
    """Requests delete expired records faster than they add new ones, so the table needs no periodic task."""

    def delete() -> None:
        expired = IdempotencyRecord.objects.filter(created_at__lt=timezone.now() - KEY_LIFETIME)
        IdempotencyRecord.objects.filter(pk__in=expired[:_DELETE_BATCH_SIZE]).delete()

    transaction.on_commit(delete)
