"""What goes over the wire: the signatures of Standard Webhooks, and Slack's text."""

import base64
import hmac
import html
import json
import secrets
from collections.abc import Iterable, Sequence

PREFIX = "whsec_"


def new_secret() -> str:
    return PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def key_in(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix(PREFIX), validate=True)
    except ValueError:
        key = b""
    if not secret.startswith(PREFIX) or not 24 <= len(key) <= 64:
        raise ValueError(f"A signing secret is {PREFIX} and then 24 to 64 random bytes in base64.")
    return key


def signed_headers(message_id: str, timestamp: int, body: bytes, signing: Iterable[str]) -> dict[str, str]:
    content = f"{message_id}.{timestamp}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(key_in(secret), content, "sha256")).decode() for secret in signing)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{each}" for each in signatures),
    }


def as_json(payload: object) -> bytes:
    return json.dumps(payload, separators=(",", ":")).encode()


def slack_body(lines: Sequence[tuple[str, str]]) -> bytes:
    """Each line is a sentence and its link. They are escaped, or a workload's name could call a whole channel."""
    return as_json({"text": "\n".join(f"{_inert(text)} <{url}|Open>" for text, url in lines), "unfurl_links": False})


def _inert(text: str) -> str:
    """Mattermost and others take a bare @channel too, so a zero-width space follows an @ that starts a word."""
    return html.escape(f" {' '.join(text.split())}".replace(" @", " @\u200b")[1:], quote=False)
