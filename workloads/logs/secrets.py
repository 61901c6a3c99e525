"""Which values are masked for an attempt: those that it was launched with, whatever has become of them since."""

import json
import logging
from collections.abc import Iterable

from core.crypto import Undecryptable, decrypt, encrypt
from workloads.lifecycle.attempt_tokens import attempt_token
from workloads.logs.masking import Masker, Pattern, patterns_for
from workloads.models import Attempt
from workloads.models.logs import AttemptSecrets

logger = logging.getLogger(__name__)


def remember_secrets(attempt: Attempt, values: Iterable[tuple[str, str]]) -> None:
    """Takes names and values, before a launch. An earlier launch may have taken effect, so its values stay."""
    wanted = set(values)
    if wanted:
        sealed = encrypt(json.dumps(sorted(wanted | _remembered(attempt.pk))))
        AttemptSecrets.objects.update_or_create(attempt=attempt, defaults={"sealed": sealed})


def forget_secrets(attempt: Attempt) -> None:
    """Once its logs are complete."""
    AttemptSecrets.objects.filter(attempt=attempt).delete()


def masker_for(attempt_id: int, attempt_key: str) -> Masker:
    token = attempt_token(attempt_key).encode()
    patterns = {Pattern(token, public=token.rindex(b"_") + 1)}  # its start only names the attempt
    for name, value in _remembered(attempt_id):
        patterns |= patterns_for(name, value)
    return Masker(patterns)


def _remembered(attempt_id: int) -> set[tuple[str, str]]:
    row = AttemptSecrets.objects.filter(attempt=attempt_id).first()
    try:
        return {(name, value) for name, value in json.loads(decrypt(row.sealed))} if row else set()
    except Undecryptable:
        logger.warning("An attempt's credentials cannot be decrypted, so its log is not masked for them.")
        return set()
