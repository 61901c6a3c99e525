"""The rows of tests/portal/who_may.py for what-ifs."""

from portal.models import WhatIf
from tests.support.audiences import ADMIN, HEAD, SIGNED_IN
from tests.support.what_ifs import replay_in_process

INSIDE = {"projects": [{"name": "llm", "quota": {"h100": {"weight": 2}}}]}
OWN = {"departments": [{"name": "research", "quota": {"h100": {"guaranteed": 15}}}]}

API = {
    "what-ifs/": {"GET": SIGNED_IN, "POST": (HEAD, INSIDE)},
    "what-ifs/{what_if}/": {"GET": HEAD, "DELETE": HEAD},
    "what-ifs/{what_if}/apply/": {"POST": (HEAD, {})},
    "what-ifs/{what_if_above}/request/": {"POST": (HEAD - ADMIN, {})},
    "what-ifs/{what_if_queued}/cancel/": {"POST": HEAD},
}
PAGES = {
    "what-if/": {"GET": HEAD},
    "new/what-if/": {"GET": HEAD, "POST": (HEAD, {"show": ""})},
    "new/what-if/from-editor/?edit=project:llm:h100": {"POST": (HEAD, {"guaranteed": "7"})},
    "what-if/{what_if}/": {"GET": HEAD},
    "what-if/{what_if}/apply/": {"POST": HEAD},
    "what-if/{what_if}/delete/": {"POST": HEAD},
    "what-if/{what_if_above}/request/": {"POST": HEAD - ADMIN},
    "what-if/{what_if_queued}/cancel/": {"POST": HEAD},
}


def things(cast):
    """The ids that these rows name."""
    ids = {}
    for name, changes in ("what_if", INSIDE), ("what_if_above", OWN), ("what_if_queued", INSIDE):
        ids[name] = cast.head.expect(201, "POST", "what-ifs/", changes)["id"]
    for name in "what_if", "what_if_above":
        replay_in_process(ids[name])
    assert WhatIf.objects.filter(state="succeeded").count() == 2
    return ids
