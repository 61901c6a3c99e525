import pytest

from tests.support.experiments import create


@pytest.fixture
def requests(cast):
    """One of each kind, the oldest first. Department research has 2 GPUs of h100 left to give."""
    cast.admin.apply(projects=[{"name": "vision", "quota": {"h100": {"guaranteed": 2}}}])
    change = cast.owner.submit(8, name="longer", time_limit="1h")
    cast.lead.act("approve", change)
    cast.owner.expect(200, "PATCH", f"workloads/{change}/", {"time_limit": "3h"})
    more = {"project": "llm", "pool": "h100", "more": 2, "justification": "A deadline"}
    return {
        "change": change,
        "workload": cast.owner.submit(8, name="large"),
        "experiment": create(cast.owner, resources={"slots_per_trial": 8}),
        "quota": cast.lead.expect(201, "POST", "quota-requests/", more)["id"],
    }
