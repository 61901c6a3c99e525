"""What goes over the wire: the signatures of Standard Webhooks, and Slack's text."""

import base64
import hmac
import html
import json
import secrets
from collections.abc import Iterable, Sequence
from typing import NamedTuple

SECRET_PREFIX = "whsec_"


class LinkedLine(NamedTuple):
    text: str
    url: str


def generate_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def decode_secret(secret: str) -> bytes:
    try:
        key = base64.b64decode(secret.removeprefix(SECRET_PREFIX), validate=True)
    except ValueError:
        key = b""
    if not secret.startswith(SECRET_PREFIX) or not 24 <= len(key) <= 64:
        raise ValueError(f"A signing secret is {SECRET_PREFIX} and then 24 to 64 random bytes in base64.")
    return key


def signed_headers(message_id: str, timestamp: int, body: bytes, signing_secrets: Iterable[str]) -> dict[str, str]:
    content = f"{message_id}.{timestamp}.".encode() + body
    digests = (hmac.digest(decode_secret(secret), content, "sha256") for secret in signing_secrets)
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests),
    }


def json_body(payload: object) -> bytes:
    return json.dumps(payload, separators=(",", ":")).encode()


def slack_body(lines: Sequence[LinkedLine]) -> bytes:
    text = "\n".join(f"{_escape_for_slack(line.text)} <{line.url}|Open>" for line in lines)
    return json_body({"text": text, "unfurl_links": False})


def _escape_for_slack(text: str) -> str:
    """Without escaping, a workload's name could notify a whole channel.

    Mattermost and others also act on a bare @channel, so a zero-width space follows an @ that starts a word.
    """
    words = ("@\u200b" + word[1:] if word.startswith("@") else word for word in text.split())
    return html.escape(" ".join(words), quote=False)
