"""Seeded histories that mix work with moves, renames, loans, temporary quota and prices, through the API."""

import os
import random
from collections import Counter
from datetime import timedelta

import pytest

from quotas.models import Pool, PoolPrice, Quota, TemporaryQuota
from quotas.selectors.pool_state import empty_pool_state
from quotas.services.periods import record_due_changes
from quotas.services.requests import expire_requests_and_temporary_quota
from tenants.models import Scope
from tests.support.clock import Clock
from tests.support.history import admit, finish
from workloads.models import Attempt, Workload

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("TURNWELL_TEST_HISTORIES", "2"))
STEPS = 70
BREAKDOWNS = "department", "project", "person", "pool"


class History:
    def __init__(self, cast, clock, chance):
        self.cast = cast
        self.clock = clock
        self.chance = chance
        self.done = Counter()
        self.first_names = {}  # by present name
        self.closed = {}  # by month: each reader's breakdowns
        self.standing = self.quotas()
        self.pool = Pool.objects.get(name="h100")

    def step(self):
        steps = {
            self.work: 6,
            self.wait: 6,
            self.move: 3,
            self.rename: 2,
            self.lend: 2,
            self.give: 4,
            self.pass_on: 4,
            self.end_early: 1,
            self.set_price: 2,
            self.correct: 1,
            self.reapply: 1,
            self.delete_workload: 1,
        }
        [step] = self.chance.choices(list(steps), list(steps.values()))
        self.pool.refresh_from_db()
        self.done[step.__name__] += bool(step())
        self.clock.advance(minutes=2)
        self.check_guarantees()

    def attempt(self, method, path, body=None):
        """A step may be refused, but must not break."""
        response = self.cast.admin.call(method, path, body)
        assert response.status_code in (200, 201, 204, 400, 409), response.content
        return response.status_code < 400

    def some(self, rows):
        return self.chance.choice(list(rows.order_by("pk")) or [None])

    def some_scope(self, **where):
        return self.some(Scope.objects.filter(quotas__pool=self.pool, **where))

    def in_days(self):
        return (self.clock.now + timedelta(days=self.chance.uniform(2, 40))).isoformat()

    def work(self):
        project = self.some_scope(kind="project")
        caller = self.chance.choice([self.cast.admin, self.cast.owner])
        attempt = admit(caller, self.chance.randint(1, 2), project=project.name)
        for waiting in Workload.objects.filter(state="queued"):
            self.cast.admin.act("cancel", waiting.key)
        return attempt

    def wait(self):
        month = f"{self.clock.now:%Y-%m}"
        self.clock.advance(days=self.chance.uniform(1, 12))
        self.check_guarantees()
        for attempt in Attempt.objects.filter(ended_at=None).order_by("pk"):
            if self.chance.random() < 0.5:
                finish(attempt)
        if self.chance.random() < 0.8:  # otherwise the sweep is late
            expire_requests_and_temporary_quota()
            record_due_changes()
        if month != f"{self.clock.now:%Y-%m}":
            self.closed[month] = self.breakdowns(month)
        return True

    def move(self):
        scope = self.some_scope()
        parent = self.some_scope(kind="department")
        if scope.kind == "project":
            return self.attempt("PATCH", f"projects/{scope.name}/", {"department": parent.name})
        return self.attempt("PATCH", f"departments/{scope.name}/", {"parent": self.chance.choice([parent.name, None])})

    def rename(self):
        row = self.chance.choice([self.some_scope(), self.some_scope(), self.pool])
        name = f"name-{len(self.first_names)}"
        self.first_names[name] = self.first_names.get(row.name, row.name)
        return self.attempt("POST", f"{row.noun}s/{row.name}/rename/", {"name": name})

    def lend(self):
        lender = self.some_scope()
        borrower = self.some_scope(parent=lender.parent)
        loan = {"lender": lender.name, "borrower": borrower.name, "pool": self.pool.name, "gpus": 1}
        return self.attempt("POST", "loans/", loan | {"ends_at": self.in_days()})

    def give(self):
        scope = self.chance.choice([self.some_scope(), self.some_scope(parent__kind="site")])
        where = {scope.kind: scope.name, "pool": self.pool.name}
        gpus = self.chance.randint(1, 6)
        asked = self.cast.head.call(
            "POST", "quota-requests/", where | {"more": gpus, "until": self.in_days(), "justification": "A deadline"}
        )
        if asked.status_code == 201:
            return self.attempt("POST", f"quota-requests/{asked.json()['id']}/approve/")
        return self.attempt("POST", "temporary-quotas/", where | {"gpus": gpus, "ends_at": self.in_days()})

    def pass_on(self):
        """Raises a guarantee by hand, beyond what its department has for good."""
        above = self.some(TemporaryQuota.objects.active().filter(scope__kind="department"))
        scope = above and self.some_scope(parent=above.scope)
        if not scope:
            return False
        inside = above.scope.children.values_list("pk", flat=True)
        spare = self.standing[above.scope_id] - sum(self.standing[key] for key in inside)
        guaranteed = self.standing[scope.pk] + spare + self.chance.randint(1, above.gpus)
        if not self.attempt(
            "PATCH", f"{scope.kind}s/{scope.name}/", {"quota": {self.pool.name: {"guaranteed": guaranteed}}}
        ):
            return False
        self.standing[scope.pk] += spare
        return True

    def end_early(self):
        temporary = self.some(TemporaryQuota.objects.active())
        return temporary and self.attempt("POST", f"temporary-quotas/{temporary.pk}/end/")

    def set_price(self):
        change = self.chance.choice(
            [{}, {"starts_at": self.in_days()}, {"currency": self.chance.choice(["EUR", "CHF"])}]
        )
        return self.attempt(
            "PATCH", "prices/", {"prices": {self.pool.name: self.chance.choice([None, 1, 2.5, 200])}} | change
        )

    def correct(self):
        """Closed months change by exactly what the correction says."""
        wrong = self.some(PoolPrice.objects.begun_by(self.clock.now))
        if not wrong:
            return False
        self.check_closed_months()
        expected = {month: self.costs(self.cast.admin, month) for month in self.closed}
        made = self.cast.admin.expect(201, "POST", "price-corrections/", {"replaces": wrong.pk, "price": 3})
        for total in made["totals"]:
            costs = expected.get(total["month"], Counter())
            if total["old_cost"] is None:
                costs["unpriced_hours"] -= total["old_hours"]
            else:
                costs[total["old_currency"]] -= total["old_cost"]
            costs[total["new_currency"]] += total["new_cost"]
        for month, costs in expected.items():
            found = self.costs(self.cast.admin, month)
            assert [found[currency] for currency in costs] == pytest.approx(list(costs.values()), abs=1e-4)
            self.closed[month] = self.breakdowns(month)
        return True

    def reapply(self):
        assert self.cast.admin.apply(**self.cast.admin.get("site/"))["changes"] == []
        return True

    def delete_workload(self):
        ended = self.some(Workload.objects.filter(state="succeeded", deleted_at=None))
        return ended and self.attempt("DELETE", f"workloads/{ended.key}/")

    def quotas(self):
        return dict(Quota.objects.filter(pool=Pool.objects.order_by("pk")[0]).values_list("scope", "guaranteed"))

    def costs(self, reader, month):
        report = reader.get(f"usage/report/?month={month}")
        return Counter(figures_of(report["total"], report["currency"]))

    def breakdowns(self, month):
        found = {}
        for name in "admin", "head":
            totals = []
            for by in BREAKDOWNS:
                report = getattr(self.cast, name).get(f"usage/report/?month={month}&by={by}")
                summed = Counter()
                for row in report["rows"]:
                    figures = figures_of(row, report["currency"])
                    summed.update(figures)
                    key = name, by, self.first_names.get(row["name"], row["name"])
                    found |= {(*key, figure): value for figure, value in figures.items()}
                assert dict(summed) == pytest.approx(figures_of(report["total"], report["currency"]))
                totals.append(dict(summed))
            assert totals == [pytest.approx(totals[0])] * len(BREAKDOWNS)
        return found

    def check_closed_months(self):
        for month, breakdowns in self.closed.items():
            assert self.breakdowns(month) == pytest.approx(breakdowns), month

    def check_guarantees(self):
        """The standing ones never change by themselves, and no department has given more than it has."""
        assert self.quotas() == self.standing
        held = Counter(self.standing)
        for temporary in TemporaryQuota.objects.active():
            held[temporary.scope_id] += temporary.gpus
        given = Counter()
        for scope_id, parent_id in Scope.objects.filter(parent__kind="department").values_list("pk", "parent"):
            given[parent_id] += held[scope_id]
        assert given <= held


def figures_of(row, currency):
    figures = {name: row[name] for name in ("gpu_hours", "unpriced_hours", "attempts")}
    return {name: value for name, value in (figures | {currency: row["cost"]} | row["other_costs"]).items() if value}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_closed_months_stay_breakdowns_add_up_and_quotas_come_back(cast, monkeypatch, seed):
    def quota(guaranteed):
        return {"quota": {"h100": {"guaranteed": guaranteed, "limit": None}}}

    cast.admin.apply(
        pools=[{"name": "h100", "nodes": 8}],
        departments=[
            {"name": "research", **quota(16)},
            {"name": "product", **quota(12)},
            {"name": "lab", "parent": "research", **quota(4)},
        ],
        projects=[
            *({"name": name, **quota(2)} for name in ("llm", "vision", "ranking")),
            {"name": "deep", "department": "lab", **quota(2)},
        ],
        people=[{"email": "owner@test.example", "roles": [{"role": "researcher"}]}],
    )
    history = History(cast, Clock(monkeypatch, "2025-01-20T00:00Z"), random.Random(seed))
    for _ in range(STEPS):
        history.step()
    history.clock.advance(days=41)
    in_force = {key: branch.promised for key, branch in empty_pool_state(history.pool).branches.items()}
    assert in_force == history.standing
    expire_requests_and_temporary_quota()
    history.check_guarantees()
    history.check_closed_months()
    assert history.closed
    assert len(+history.done) >= 8, history.done
