"""An OIDC provider's published configuration and keys."""

import time
from typing import Any
from urllib.parse import quote_plus

from django.core.cache import cache

from tenants.models import Provider
from turnwell.errors import Refusal
from turnwell.schema import require_secure_url

TIMEOUT = 5
_KEPT_FOR = 3600  # seconds, after which keys are fetched again, so that one which was withdrawn stops working
_KEPT_IN_AN_OUTAGE = 86400
_REFETCH_AFTER = 10  # so that tokens with made-up key ids cannot make the portal hammer the provider


class ProviderTrouble(Refusal):
    status = 503

    def __init__(self, provider: Provider, cause: str) -> None:
        super().__init__(f"Provider {provider.name} {cause}")


def configuration(provider: Provider) -> dict[str, Any]:
    url = f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration"
    found = _fetch(provider, url)
    if found.get("issuer") != provider.issuer:
        said = str(found.get("issuer"))[:300]
        raise ProviderTrouble(
            provider, f"calls itself {said}, not {provider.issuer}. Set its `issuer` to exactly that."
        )
    for key in "authorization_endpoint", "token_endpoint", "jwks_uri":
        try:
            require_secure_url(str(found.get(key)))
        except ValueError:
            raise ProviderTrouble(provider, f"gives no https address as its {key}, in {url}.") from None
    return found


def published_keys(provider: Provider) -> list[dict[str, Any]]:
    url = configuration(provider)["jwks_uri"]
    keys = _fetch(provider, url).get("keys")
    if not isinstance(keys, list) or not keys:
        raise ProviderTrouble(provider, f"publishes no keys at {url}.")
    return [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]


def signing_key(provider: Provider, key_id: object) -> dict[str, Any] | None:
    def among(keys: list[dict[str, Any]]) -> dict[str, Any] | None:
        return next((key for key in keys if key.get("kid") == key_id or (key_id is None and len(keys) == 1)), None)

    name = f"keys:{provider.pk}:{hash(provider.issuer)}"
    fetched_at, keys = cache.get(name, (0, []))
    is_current = among(keys) and time.time() - fetched_at < _KEPT_FOR
    if not is_current and cache.add(f"{name}:tried", True, _REFETCH_AFTER):
        try:
            cache.set(name, (time.time(), keys := published_keys(provider)), _KEPT_IN_AN_OUTAGE)
        except ProviderTrouble:
            if not among(keys):
                raise
    if not keys:
        raise ProviderTrouble(
            provider, "has not given its keys yet, so its tokens cannot be checked. Try again shortly."
        )
    return among(keys)


def check(provider: Provider) -> str:
    """Says what works, or raises what does not."""
    if not provider.is_oidc:
        return "Its settings are complete. Only a sign-in can show that the provider agrees with them."
    secret = provider.client_secret.reveal() if provider.client_secret else ""
    published_keys(provider)
    if _refuses_client(provider, secret):
        cause = "Check `client_id`, and store its secret again" if secret else "No client secret is stored. Add it"
        raise ProviderTrouble(provider, f"does not accept client {provider.client_id}. {cause}.")
    found = "It answers, under that issuer, and publishes its keys."
    if not secret:
        return f"{found} No client secret is stored, which works only for a public client."
    return f"{found} Only a sign-in can show that it accepts the client."


def _refuses_client(provider: Provider, secret: str) -> bool:
    """Offers a made-up code, in each way that a client can authenticate. OAuth 2 has one error for a wrong client."""
    import requests

    url = configuration(provider)["token_endpoint"]
    grant = {"grant_type": "authorization_code", "code": "check", "redirect_uri": provider.callback_url}
    in_body = {"client_id": provider.client_id, "client_secret": secret or None}
    for fields, basic in (in_body, None), ({}, (quote_plus(provider.client_id), quote_plus(secret))):
        try:
            answer = requests.post(url, grant | fields, auth=basic, timeout=TIMEOUT, allow_redirects=False).json()
        except (requests.RequestException, ValueError):
            return False
        if not isinstance(answer, dict) or answer.get("error") != "invalid_client":
            return False
    return True


def describe(error: Exception) -> str:
    """What went wrong with a call, without the library's own words."""
    import requests

    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted. REQUESTS_CA_BUNDLE can name your own authority"
    if isinstance(error, requests.Timeout):
        return f"it did not answer within {TIMEOUT} seconds"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"it answered {error.response.status_code}"
    return (
        "it takes no connection" if isinstance(error, requests.ConnectionError) else "its answer is not a JSON object"
    )


def _fetch(provider: Provider, url: str) -> dict[str, Any]:
    import requests

    try:
        response = requests.get(url, timeout=TIMEOUT)
        response.raise_for_status()
        return {**response.json()}
    except (requests.RequestException, ValueError, TypeError) as error:
        raise ProviderTrouble(
            provider, f"cannot be read at {url}: {describe(error)}. Is it up, and is that its issuer?"
        ) from None
