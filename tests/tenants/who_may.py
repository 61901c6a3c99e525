"""The rows of tests/portal/who_may.py for tokens, people and signing in."""

from tests.support.audiences import ADMIN, ANY_LEAD, HEAD, LEAD, MEMBERS, NO_ONE

API = {
    # The viewer has signed in, and only an invitation can be deleted.
    "people/viewer@test.example/": {"GET": MEMBERS, "PATCH": (ADMIN, {"active": False}), "DELETE": NO_ONE},
    "people/typo@test.example/": {"GET": {*HEAD, "owner"}, "PATCH": (ADMIN, {"active": False}), "DELETE": ADMIN},
    "people/viewer@test.example/rename/": {"POST": (ADMIN, {"name": "renamed@test.example"})},
    "people/typo@test.example/invite/": {"POST": ADMIN},
    "people/owner@test.example/end-access/": {"POST": ADMIN},
}
PAGES = {
    "people/{person}/end-access/": {"POST": ADMIN},
    "people/{person}/invite/": {"POST": ADMIN},
    "people/{person}/delete/": {"POST": ADMIN},
    "service-accounts/": {"GET": ANY_LEAD},
    "service-accounts/robot/delete/": {"POST": LEAD},
}
