from tests.portal.who_may import LOAN
from tests.support.clock import hours_pass
from tests.support.experiments import create
from workloads.models import QueueEntry


def grow(cast, workers, batch):
    """More of everything that a page lists."""
    made = [f"more-{batch}-{n}" for n in range(1 + 3 * batch)]
    quota = {"h100": {}}
    cast.admin.apply(
        pools=[{"name": "h100", "nodes": 3 + batch}],
        departments=[
            {"name": name, "parent": "research", "quota": quota, "budget": {"gpu_hours": 10**6}} for name in made
        ],
        projects=[
            {"name": name, "department": name, "quota": quota, "policy": {"gpus_per_person": 99}} for name in made
        ],
        people=[{"email": f"{name}@test.example", "roles": [{"role": "viewer", "project": "llm"}]} for name in made],
        roles=[{"name": name} for name in made],
        data_sources=[{"name": name, "project": "llm", "size": "1Gi"} for name in made],
        **{
            kind: [{"name": name, "project": "llm"} for name in made]
            for kind in ("environments", "presets", "templates")
        },
    )
    for name in made:
        for role in {"email": "owner@test.example"}, {"email": "lead@test.example"}:
            cast.admin.expect(201, "POST", "grants/", {"role": "researcher", "project": name, **role})
        cast.lead.expect(201, "POST", "credentials/", {"name": name, "project": "llm", "kind": "ngc", "password": "x"})
        cast.lead.expect(201, "POST", "service-accounts/", {"name": name, "role": "viewer", "project": "llm"})
        cast.owner.expect(201, "POST", "tokens/", {"name": name, "project": name})
        cast.admin.expect(201, "POST", "maintenance/", {"nodes": ["a40-1"], "starts_at": "2999-01-01"})
        more = {"project": name, "pool": "h100", "more": 1, "justification": "x"}
        cast.head.expect(201, "POST", "quota-requests/", more)
        cast.owner.act("cancel", cast.owner.submit(project=name))
        for _ in range(3):
            cast.owner.submit(8, project=name, share=["lead@test.example"])
        cast.owner.submit(8)
        create(cast.owner, project=name)
    cast.head.expect(201, "POST", "loans/", LOAN)
    workers.schedule()
    hours_pass(3, QueueEntry.objects.all(), "since")
