"""A provider's JWT access tokens on the API."""

from datetime import UTC, datetime
from typing import Any

import jwt
from mozilla_django_oidc.auth import OIDCAuthenticationBackend
from mozilla_django_oidc.contrib.drf import OIDCAuthentication

from tenants.auth.sso import claims, discovery
from tenants.models import Account, Provider
from tenants.services.identities import resolve
from turnwell.errors import Forbidden, Unauthenticated

ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"]
LEEWAY = 30  # seconds by which clocks may differ
MAX_LENGTH = 32 * 1024

_CAUSES = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it is meant for another audience",
    jwt.InvalidSignatureError: "its signature is wrong",
    jwt.InvalidAlgorithmError: "its algorithm is not allowed",
    jwt.MissingRequiredClaimError: "it lacks an audience or an expiry",
}


class AccessTokens(OIDCAuthentication):
    def __init__(self, address: str | None) -> None:
        super().__init__(backend=_CheckedLocally(address))


class _CheckedLocally(OIDCAuthenticationBackend):
    """The stock backend takes whatever userinfo accepts, matches by email, and makes up accounts. This does neither."""

    def __init__(self, address: str | None) -> None:
        self.address = address  # the stock one reads a single provider from the settings

    def get_or_create_user(self, access_token: str, id_token: object, payload: object) -> Account:
        provider, verified = self.verify_token(access_token)
        issued_at = datetime.fromtimestamp(max(0, int(verified.get("iat", 0))), UTC)
        try:
            return resolve(
                provider, claims.from_oidc(provider, verified, issued_at), self.address, by_access_token=True
            )
        except Forbidden as refusal:
            raise Unauthenticated(refusal.detail) from None

    def verify_token(self, token: str, **kwargs: Any) -> tuple[Provider, dict[str, Any]]:
        try:
            if len(token) > MAX_LENGTH:
                raise jwt.DecodeError
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
            takers = Provider.objects.filter(kind=Provider.Kind.OIDC).exclude(audience="")
            provider = next((each for each in takers if each.issuer == unverified["payload"].get("iss")), None)
            if not provider:
                raise Unauthenticated("This token is from no provider whose access tokens the portal takes.")
            if not (key := discovery.signing_key(provider, unverified["header"].get("kid"))):
                raise jwt.InvalidSignatureError
            algorithm = unverified["header"].get("alg")
            if algorithm not in ALGORITHMS or key.get("alg", algorithm) != algorithm:
                raise jwt.InvalidAlgorithmError
            verified = jwt.decode(
                token,
                jwt.PyJWK(key, algorithm),
                algorithms=[algorithm],
                audience=provider.audience,
                issuer=provider.issuer,
                leeway=LEEWAY,
                options={"require": ["exp", "aud"]},
            )
        except (jwt.PyJWTError, RecursionError, OverflowError, TypeError) as error:
            raise Unauthenticated(f"This token is refused: {_CAUSES.get(type(error), 'it is malformed')}.") from None
        if "at_hash" in verified or verified.get("typ") == "ID" or verified.get("token_use") == "id":
            raise Unauthenticated("This is an ID token. Send an access token.")
        return provider, verified
