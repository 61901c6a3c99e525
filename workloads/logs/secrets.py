"""Keeps the secret values that an attempt was launched with, so that they stay masked even if a credential changes."""

import json
import logging
from collections.abc import Iterable

from core.crypto import Undecryptable, decrypt, encrypt
from workloads.lifecycle.attempt_tokens import attempt_token
from workloads.logs.masking import Masker, Pattern, patterns_for
from workloads.models import Attempt
from workloads.models.logs import AttemptSecrets

logger = logging.getLogger(__name__)


def remember_secrets(attempt: Attempt, names_and_values: Iterable[tuple[str, str]]) -> None:
    """Call this before a launch. The values of an earlier try are kept, since that launch may have taken effect."""
    secrets = set(names_and_values)
    if secrets:
        sealed = encrypt(json.dumps(sorted(secrets | _stored_secrets(attempt.pk))))
        AttemptSecrets.objects.update_or_create(attempt=attempt, defaults={"sealed": sealed})


def forget_secrets(attempt: Attempt) -> None:
    """Call this only once the attempt's logs are complete."""
    AttemptSecrets.objects.filter(attempt=attempt).delete()


def masker_for(attempt_id: int, attempt_key: str) -> Masker:
    token = attempt_token(attempt_key).encode()
    patterns = {Pattern(token, public=token.rindex(b"_") + 1)}  # The token's start only names the attempt.
    for name, value in _stored_secrets(attempt_id):
        patterns |= patterns_for(name, value)
    return Masker(patterns)


def _stored_secrets(attempt_id: int) -> set[tuple[str, str]]:
    row = AttemptSecrets.objects.filter(attempt=attempt_id).first()
    if not row:
        return set()
    try:
        return {(name, value) for name, value in json.loads(decrypt(row.sealed))}
    except Undecryptable:
        logger.warning("An attempt's credentials cannot be decrypted, so its log is not masked for them.")
        return set()
