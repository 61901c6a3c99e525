"""The form of the addresses that the portal posts to. Such an address may be a secret, so no message repeats it."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from turnwell.schema import single_line

MAX_ADDRESS_LENGTH = 2000
_MASK = "…"
_AUTHORITY = r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(:[0-9]{1,5})?"

Address = Annotated[str, single_line(MAX_ADDRESS_LENGTH)]


def validate_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        is_valid = False
    if is_valid and "@" in parts.netloc:
        raise ValueError("Leave the login out of the address. A token in its path or its query is kept secret.")
    if not is_valid or not re.fullmatch(_AUTHORITY, parts.netloc):
        raise ValueError("This is not an address such as https://hooks.example.com/turnwell.")
    if is_masked(url):
        raise ValueError("This is an address as it is shown, without its secret part. Give all of it.")
    if not re.fullmatch(rf"[!-~]{{1,{MAX_ADDRESS_LENGTH}}}", url):
        raise ValueError("An address has only ASCII and no spaces. Percent-encode the rest.")
    return url


def mask_address(url: str) -> str:
    """Hides the path and the query, which are often all that it takes to post to an address."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}/{_MASK}"


def is_masked(url: str) -> bool:
    return url.endswith(_MASK)
