"""The rows of tests/portal/who_may.py for tokens, people and signing in."""

from tests.support.audiences import ADMIN, ANY_LEAD, HEAD, LEAD, MEMBERS, NO_ONE

API = {
    # The viewer has signed in, and only an invitation can be deleted.
    "people/viewer@test.example/": {"GET": MEMBERS, "PATCH": (ADMIN, {"active": False}), "DELETE": NO_ONE},
    "people/typo@test.example/": {"GET": {*HEAD, "owner"}, "PATCH": (ADMIN, {"active": False}), "DELETE": ADMIN},
    "people/viewer@test.example/rename/": {"POST": (ADMIN, {"name": "renamed@test.example"})},
    "people/typo@test.example/invite/": {"POST": ADMIN},
    "people/owner@test.example/end-access/": {"POST": ADMIN},
    "providers/partner/scim/": {"GET": ADMIN},
    "providers/partner/scim-token/": {"POST": (ADMIN, {"rotate": True}), "DELETE": NO_ONE},  # it has none to revoke
}
PAGES = {
    "scim/v2/Users": {"GET": NO_ONE, "POST": NO_ONE},  # only a SCIM token gets in
    "providers/partner/scim/": {"GET": ADMIN},
    "providers/partner/scim/create/": {"POST": ADMIN},
    "people/{person}/end-access/": {"POST": ADMIN},
    "people/{person}/invite/": {"POST": ADMIN},
    "people/{person}/delete/": {"POST": ADMIN},
    "service-accounts/": {"GET": ANY_LEAD},
    "service-accounts/robot/delete/": {"POST": LEAD},
}
