"""Makes forms idempotent: one that is sent again, by a reload or a second click, only gets the first response again.

Django masks the CSRF token afresh each time that it renders a page, so the token serves as the idempotency key.
"""

import json
import time
from datetime import datetime, timedelta

from django.contrib import messages
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.utils import timezone
from django.utils.crypto import salted_hmac

from core.crypto import decrypt, encrypt
from core.db.connections import release_connection
from portal.api.idempotency import delete_expired_records
from portal.middleware.body_limits import FORM_CONTENT_TYPES
from portal.middleware.requests import GetResponse
from portal.models import IdempotencyRecord
from portal.views.errors import error_response
from tenants.auth.callers import principal_of
from tenants.models import AuditEntry

_PAGE_REPLAY_PERIOD = timedelta(minutes=10)  # short, because a page can show a secret
_IN_PROGRESS = 0  # a record's status until the view has responded
_WAIT_SECONDS = 30
_STORED_HEADERS = "Content-Type", "Location", "Cache-Control"


def answer_resubmitted_forms(get_response: GetResponse) -> GetResponse:
    def middleware(request: HttpRequest) -> HttpResponse:
        token = _form_token(request)
        if not token:
            return get_response(request)
        key = f"form:{_digest(token)}"
        files = [(file.name, file.size) for name in request.FILES for file in request.FILES.getlist(name)]
        digest = _digest([request.get_full_path(), sorted(request.POST.lists()), files])
        deadline = time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < deadline:
            earlier = IdempotencyRecord.objects.filter(account=request.user.pk, key=key).first()
            if not earlier:
                record = _create_record(request, key=key, digest=digest)
                if record:
                    return _respond_and_store(request, get_response, record)
            elif earlier.digest != digest:
                earlier.delete()  # it was for another button on the same page
            elif earlier.status == _IN_PROGRESS:
                release_connection()
                time.sleep(0.1)
            else:
                return _replay(request, earlier)
        detail = "This form was sent before, and has not been answered. See whether it took effect, and then reload it."
        return error_response(request, 409, detail)

    return middleware


def _form_token(request: HttpRequest) -> str:
    """Is empty unless the request is a signed-in person's form. htmx posts only to render parts of a page."""
    is_form = request.method == "POST" and request.content_type in FORM_CONTENT_TYPES
    if not is_form or request.path.startswith("/api/") or "HX-Request" in request.headers:
        return ""
    if not request.user.is_authenticated:
        return ""
    token = request.POST.get("csrfmiddlewaretoken", "")
    return token if len(token) == CSRF_TOKEN_LENGTH else ""


def _create_record(request: HttpRequest, *, key: str, digest: str) -> IdempotencyRecord | None:
    """Marks the form as in progress, or returns None if another request has just done so.

    The mark is a row, because a lock would hold a database connection while the view calls a cluster.
    """
    account = principal_of(request).account
    assert account
    try:
        with transaction.atomic():
            return IdempotencyRecord.objects.create(
                account=account, key=key, digest=digest, status=_IN_PROGRESS, headers={}, body_sealed=encrypt("")
            )
    except IntegrityError:
        return None


def _respond_and_store(request: HttpRequest, get_response: GetResponse, record: IdempotencyRecord) -> HttpResponse:
    row = IdempotencyRecord.objects.filter(pk=record.pk)
    try:
        response = get_response(request)
    except BaseException:
        row.delete()  # so that the form can be sent again
        raise
    is_download = response.streaming or "Content-Disposition" in response
    if response.status_code >= 400 or is_download or not _made_a_change(request, since=record.created_at):
        row.delete()
        return response
    headers = {name: response[name] for name in _STORED_HEADERS if name in response}
    row.update(status=response.status_code, headers=headers, body_sealed=encrypt(response.content.decode()))
    delete_expired_records()
    return response


def _made_a_change(request: HttpRequest, *, since: datetime) -> bool:
    return AuditEntry.objects.filter(at__gte=since, request_id=principal_of(request).request_id).exists()


def _replay(request: HttpRequest, record: IdempotencyRecord) -> HttpResponse:
    if "Location" in record.headers:
        messages.info(request, "That form was sent twice, and counted once.")
    elif timezone.now() - record.created_at > _PAGE_REPLAY_PERIOD:
        return error_response(request, 409, "This form was sent before, and was not repeated. Open its page afresh.")
    return HttpResponse(decrypt(record.body_sealed), status=record.status, headers=record.headers)


def _digest(value: object) -> str:
    """Keyed, since a form can hold a password."""
    return salted_hmac("turnwell.resubmission", json.dumps(value), algorithm="sha256").hexdigest()
