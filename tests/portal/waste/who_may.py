"""The rows of tests/portal/who_may.py for waste and demand."""

from tests.support.audiences import HEAD, MEMBERS, SIGNED_IN

_EXPORTS = "waste/export/", "demand/export/", "demand/waits/export/"

API = {
    "usage/waste/": {"GET": SIGNED_IN},
    "usage/demand/": {"GET": SIGNED_IN},
    **{f"usage/{route}?project=llm": {"GET": MEMBERS} for route in _EXPORTS},
}
PAGES = {
    "usage/waste/": {"GET": SIGNED_IN},
    "usage/demand/": {"GET": SIGNED_IN},
    **{f"usage/{route}?project=llm": {"GET": MEMBERS, "POST": MEMBERS} for route in _EXPORTS},
    "usage/demand/what-if/": {"POST": (HEAD, {"pool": "h100", "more_gpus": "16"})},
}
