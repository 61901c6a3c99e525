"""The rows of tests/portal/who_may.py for prices, usage and temporary quota."""

from tests.support.audiences import ADMIN, HEAD, MEMBERS, SIGNED_IN

CORRECTION = {"pool": "h100", "price": 2}
TEMPORARY = {"project": "vision", "pool": "a40", "gpus": 1, "ends_at": "2999-01-01"}

API = {
    "prices/history/": {"GET": SIGNED_IN},
    "prices/history/{scheduled_price}/": {"GET": SIGNED_IN, "DELETE": ADMIN},
    "price-corrections/": {"GET": SIGNED_IN, "POST": (ADMIN, CORRECTION)},
    "price-corrections/{correction}/": {"GET": ADMIN},
    "temporary-quotas/": {"GET": SIGNED_IN, "POST": (HEAD, TEMPORARY)},
    "temporary-quotas/{temporary}/": {"GET": MEMBERS},
    "temporary-quotas/{temporary}/end/": {"POST": HEAD},
}
PAGES = {
    "usage/prices/{scheduled_price}/cancel/": {"POST": ADMIN},
    "usage/corrections/new/": {"GET": ADMIN, "POST": (ADMIN, CORRECTION)},
    "usage/corrections/{correction}/": {"GET": ADMIN},
    "new/temporary-quota/": {"GET": HEAD, "POST": (HEAD, TEMPORARY | {"scope": "project:vision"})},
    "temporary-quotas/{temporary}/end/": {"POST": HEAD},
}


def things(cast):
    """The ids that these rows name."""
    cast.admin.expect(200, "PATCH", "prices/", {"prices": {"h100": 3}, "starts_at": "2999-01-01"})
    cast.admin.expect(
        201, "POST", "temporary-quotas/", TEMPORARY | {"project": None, "department": "research", "gpus": 2}
    )
    return {
        "scheduled_price": cast.admin.get("prices/history/?ordering=-starts_at")["results"][0]["id"],
        "correction": cast.admin.expect(201, "POST", "price-corrections/", {"pool": "a40", "price": 1})["id"],
        "temporary": cast.head.expect(201, "POST", "temporary-quotas/", TEMPORARY | {"project": "llm"})["id"],
    }
