"""A form that is sent again, by a reload or a second click, changes nothing more and gets the first answer.

Django masks the CSRF token afresh for each page that it renders, so the token tells one showing of a form from another.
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
from portal.api.idempotency import forget_old_replies
from portal.middleware.requests import GetResponse
from portal.models import IdempotencyRecord
from portal.views.errors import error_response
from tenants.auth.callers import principal_of
from tenants.models import AuditEntry

SHOWN_AGAIN_FOR = timedelta(minutes=10)  # an answer can hold a secret
_IN_PROGRESS = 0  # in place of a status
_WAIT_SECONDS = 30
_FORM_TYPES = "application/x-www-form-urlencoded", "multipart/form-data"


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
            if earlier and earlier.digest == digest and earlier.status != _IN_PROGRESS:
                return _answer_again(request, earlier)
            if earlier and earlier.digest != digest:
                earlier.delete()  # another button of the same page
            elif earlier:
                release_connection()
                time.sleep(0.1)
            elif claim := _claim(request, key, digest):
                return _answer_first(request, get_response, claim)
        detail = "This form was sent before, and has not been answered. See whether it took effect, and then reload it."
        return error_response(request, 409, detail)

    return middleware


def _form_token(request: HttpRequest) -> str:
    """Empty for what is not a signed-in person's form. The parts of a page that htmx posts for only show things."""
    is_form = request.method == "POST" and request.content_type in _FORM_TYPES
    if not is_form or request.path.startswith("/api/") or "HX-Request" in request.headers:
        return ""
    if not request.user.is_authenticated:
        return ""
    token = request.POST.get("csrfmiddlewaretoken", "")
    return token if len(token) == CSRF_TOKEN_LENGTH else ""


def _claim(request: HttpRequest, key: str, digest: str) -> IdempotencyRecord | None:
    """A row marks the form as being answered. A lock would hold a connection while the view calls a cluster."""
    account = principal_of(request).account
    assert account
    try:
        with transaction.atomic():
            return IdempotencyRecord.objects.create(
                account=account,
                key=key,
                digest=digest,
                status=_IN_PROGRESS,
                headers={},
                body_sealed=encrypt(""),
            )
    except IntegrityError:
        return None


def _answer_first(request: HttpRequest, get_response: GetResponse, claim: IdempotencyRecord) -> HttpResponse:
    kept = IdempotencyRecord.objects.filter(pk=claim.pk)
    try:
        response = get_response(request)
    except BaseException:  # the request may be run again, once a cluster or a bucket has answered
        kept.delete()
        raise
    is_download = response.streaming or "Content-Disposition" in response
    if response.status_code >= 400 or is_download or not _has_changed_something(request, claim.created_at):
        kept.delete()
        return response
    headers = {name: response[name] for name in ("Content-Type", "Location", "Cache-Control") if name in response}
    kept.update(status=response.status_code, headers=headers, body_sealed=encrypt(response.content.decode()))
    forget_old_replies()
    return response


def _has_changed_something(request: HttpRequest, since: datetime) -> bool:
    return AuditEntry.objects.filter(at__gte=since, request_id=principal_of(request).request_id).exists()


def _answer_again(request: HttpRequest, earlier: IdempotencyRecord) -> HttpResponse:
    if "Location" in earlier.headers:
        messages.info(request, "That form was sent twice, and counted once.")
    elif timezone.now() - earlier.created_at > SHOWN_AGAIN_FOR:
        return error_response(request, 409, "This form was sent before, and was not repeated. Open its page afresh.")
    return HttpResponse(decrypt(earlier.body_sealed), status=earlier.status, headers=earlier.headers)


def _digest(value: object) -> str:
    """Keyed, since a form can hold a password."""
    return salted_hmac("turnwell.resubmission", json.dumps(value), algorithm="sha256").hexdigest()
