"""A cluster, as the site file and the API describe it."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from turnwell.errors import quoted
from turnwell.schema import NAME_HELP, TITLE_HELP, Name, Spec, Title, require_secure_url, single_line

SecureUrl = Annotated[str, single_line(500), AfterValidator(require_secure_url)]


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if "@" in url:  # what was given is not repeated
        raise ValueError("An address must not hold a password. Store `USER:PASSWORD` as the token instead.")
    if not is_sound or not re.fullmatch(r"[!-~]+", url) or "?" in url or "#" in url:
        raise ValueError(f"{quoted(url)} is not an address such as http://prometheus.monitoring:9090.")
    return url.rstrip("/")


class PrometheusSpec(Spec):
    url: Annotated[str, single_line(500), AfterValidator(_web_address)] | None = Field(
        default=None, description="Its address, with no password."
    )
    token: Annotated[str, single_line(10_000)] | None = Field(
        default=None, description="The name of a stored secret."
    )  # a secret's name


class ClusterSpec(Spec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    context: Annotated[str, single_line(253)] | None = Field(
        default=None, description="A context of the portal's kubeconfig."
    )
    address: SecureUrl | None = Field(
        default=None, description="Where people reach its API server, if the portal reaches it elsewhere."
    )
    prometheus: PrometheusSpec | None = Field(default=None, description="Where its GPUs' activity is read.")
