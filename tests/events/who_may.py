"""The rows of tests/portal/who_may.py for events, webhooks and notifications."""

from tests.support.audiences import ADMIN, ANY_LEAD, LEAD, SIGNED_IN

NOWHERE = "https://127.0.0.1:1/hook"  # the `things` allow it
HOOK = {"name": "new", "project": "llm", "url": NOWHERE}

API = {
    "events/": {"GET": SIGNED_IN},
    "webhooks/": {"GET": SIGNED_IN, "POST": (LEAD, HOOK)},
    "webhooks/own/": {"GET": LEAD, "PATCH": (LEAD, {"title": "Changed"}), "DELETE": LEAD},
    "webhooks/own/test/": {"POST": LEAD},
    "webhooks/own/rotate-secret/": {"POST": LEAD},
    "webhooks/own/take-over/": {"POST": LEAD},
    "webhooks/own/deliveries/": {"GET": LEAD},
    "webhooks/own/deliveries/{delivery}/": {"GET": LEAD},
    "webhooks/own/deliveries/{delivery}/redeliver/": {"POST": LEAD},
    "notifications/": {"GET": SIGNED_IN},
    "notifications/read/": {"POST": SIGNED_IN},
    "notifications/preferences/": {"GET": SIGNED_IN, "PATCH": (SIGNED_IN, {"started": []})},
    "outbound/": {"GET": ADMIN, "PATCH": (ADMIN, {"allow": ["10.0.0.0/8"]})},
}
PAGES = {
    "webhooks/": {"GET": ANY_LEAD},
    "new/webhook/": {"GET": ANY_LEAD, "POST": (LEAD, {"name": "new", "scope": "project:llm", "url": NOWHERE})},
    "webhooks/own/": {"GET": LEAD},
    "webhooks/own/edit/": {"GET": LEAD, "POST": (LEAD, {"title": "Changed"})},
    "webhooks/own/test/": {"POST": LEAD},
    "webhooks/own/rotate-secret/": {"POST": LEAD},
    "webhooks/own/delete/": {"POST": LEAD},
    "webhooks/own/deliveries/{delivery}/": {"GET": LEAD},
    "webhooks/own/deliveries/{delivery}/redeliver/": {"POST": LEAD},
    "notifications/": {"GET": SIGNED_IN},
    "notifications/read/": {"POST": SIGNED_IN},
    "notifications/preferences/": {"GET": SIGNED_IN},
    "outbound/": {"GET": ADMIN, "POST": (ADMIN, {"allow": "10.0.0.0/8"})},
}
