"""Which API calls can do harm, and so have a preview. The portal and the command line both use this table."""

import re
from enum import Flag, auto


class Risk(Flag):
    """What a change can put at risk, and so what its preview compares."""

    NONE = 0
    WORK = auto()  # Running and queued work, and guarantees.
    ACCESS = auto()  # Roles, and the tokens and keys that depend on them.


_NAME = "[^/]+"
_BOTH = Risk.WORK | Risk.ACCESS
_API_ROUTES = {
    f"(PATCH|DELETE) (departments|projects)/{_NAME}/": _BOTH,
    "POST (departments|projects|pools|loans|temporary-quotas)/": Risk.WORK,
    f"(PATCH|DELETE) pools/{_NAME}/": Risk.WORK,
    f"POST what-ifs/{_NAME}/apply/": Risk.WORK,
    "PATCH policy/": Risk.WORK,
    "POST approvals/approve/": Risk.WORK,
    f"POST (quota-requests/{_NAME}/approve|(loans|temporary-quotas)/{_NAME}/end)/": Risk.WORK,
    f"DELETE (grants|tokens|service-accounts|roles|providers|people)/{_NAME}/": Risk.ACCESS,
    f"DELETE service-accounts/{_NAME}/tokens/{_NAME}/": Risk.ACCESS,
    "POST grants/": Risk.ACCESS,
    f"PATCH (people|roles|providers)/{_NAME}/": Risk.ACCESS,
    f"POST people/{_NAME}/(reset-sign-in|end-access|hand-over)/": Risk.ACCESS,
    f"POST people/{_NAME}/stop/": _BOTH,
    "PATCH access/": Risk.ACCESS,
}


def risk_of_api_call(method: str, path: str) -> Risk:
    """`path` is relative to /api/v1/."""
    return risk_of_route(_API_ROUTES, f"{method} {path}")


def risk_of_route(routes: dict[str, Risk], route: str) -> Risk:
    """The risk of the first pattern in `routes` that matches the whole route."""
    return next((risk for pattern, risk in routes.items() if re.fullmatch(pattern, route)), Risk.NONE)
