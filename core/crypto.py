"""Encrypts secrets at rest. The first of the installation's keys encrypts, and any of them decrypts."""

import base64
import hashlib

from django.conf import settings

from turnwell.errors import Refusal


class Undecryptable(Refusal):
    status = 503


def encrypt(text: str) -> str:
    from cryptography.fernet import Fernet

    return Fernet(_fernet_key(settings.ENCRYPTION_KEYS[0])).encrypt(text.encode()).decode()


def decrypt(sealed: str) -> str:
    from cryptography.fernet import Fernet, InvalidToken, MultiFernet

    try:
        return MultiFernet([Fernet(_fernet_key(key)) for key in settings.ENCRYPTION_KEYS]).decrypt(sealed).decode()
    except InvalidToken:
        raise Undecryptable(
            "A stored secret cannot be decrypted. Add the key that it was saved under to TURNWELL_ENCRYPTION_KEYS, "
            "or set the secret again."
        ) from None


def _fernet_key(key: str) -> bytes:
    return base64.urlsafe_b64encode(hashlib.sha256(b"turnwell secrets at rest:" + key.encode()).digest())
