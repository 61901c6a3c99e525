"""Which changes can be previewed. The portal and the CLI both go by this."""

import re
from enum import Flag, auto


class Risk(Flag):
    """What a change can put at risk, and so what its preview compares."""

    NONE = 0
    WORK = auto()  # running and queued work, and guarantees
    ACCESS = auto()  # roles, and the keys that stem from them


_ANY = "[^/]+"
_BOTH = Risk.WORK | Risk.ACCESS
_API_ROUTES = {
    f"(PATCH|DELETE) (departments|projects)/{_ANY}/": _BOTH,
    "POST (departments|projects|pools|loans|temporary-quotas)/": Risk.WORK,
    f"(PATCH|DELETE) pools/{_ANY}/": Risk.WORK,
    "PATCH policy/": Risk.WORK,
    f"POST (quota-requests/{_ANY}/approve|(loans|temporary-quotas)/{_ANY}/end)/": Risk.WORK,
    f"DELETE (grants|tokens|service-accounts|roles|providers|people)/{_ANY}/": Risk.ACCESS,
    f"DELETE service-accounts/{_ANY}/tokens/{_ANY}/": Risk.ACCESS,
    "POST grants/": Risk.ACCESS,
    f"PATCH (people|roles|providers)/{_ANY}/": Risk.ACCESS,
    f"POST people/{_ANY}/(reset-sign-in|end-access|hand-over)/": Risk.ACCESS,
    f"POST people/{_ANY}/stop/": _BOTH,
    "PATCH access/": Risk.ACCESS,
}


def risk_of_api_call(method: str, path: str) -> Risk:
    """`path` is below /api/v1/."""
    return risk_of_route(_API_ROUTES, f"{method} {path}")


def risk_of_route(routes: dict[str, Risk], route: str) -> Risk:
    return next((risk for pattern, risk in routes.items() if re.fullmatch(pattern, route)), Risk.NONE)


risk_among = risk_of_route  # MOVED

risk_of_call = risk_of_api_call  # MOVED
