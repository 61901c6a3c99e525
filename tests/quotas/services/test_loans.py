import pytest

from quotas.models import Loan
from tests.support.clock import hours_pass, in_hours
from tests.support.confirming import confirmed
from tests.support.workers import at_once
from workloads.periodic import sweep


def asked(gpus=4, start=0, end=10, **fields):
    sides = {"lender": "vision", "borrower": "llm", "pool": "h100"}
    return sides | {"gpus": gpus, "starts_at": in_hours(start), "ends_at": in_hours(end), **fields}


def lend(caller, status=201, **fields):
    return caller.expect(status, "POST", "loans/", asked(**fields))


def guarantees(cast, field="in_effect"):
    [pool] = (each for each in cast.admin.get("usage/")["results"] if each["pool"] == "h100")
    return {row["name"]: row[field] for row in pool["branches"] if row["name"] in ("llm", "vision")}


def test_a_loan_begins_and_ends_by_the_clock_and_the_audit_log_catches_up(cast):
    key = lend(cast.head, start=1, end=3)["id"]
    assert guarantees(cast) == {"llm": 8, "vision": 4}
    hours_pass(2, Loan.objects.all())
    assert guarantees(cast) == {"llm": 12, "vision": 0}
    assert (guarantees(cast, "guaranteed"), guarantees(cast, "limit")["llm"]) == ({"llm": 8, "vision": 4}, 16)
    assert cast.admin.apply(projects=[{"name": "vision", "quota": {"h100": {"guaranteed": 4}}}])["changes"] == []
    hours_pass(2, Loan.objects.all())
    assert (guarantees(cast), cast.head.get(f"loans/{key}/")["state"]) == ({"llm": 8, "vision": 4}, "ended")
    for _ in range(2):
        sweep.enforce_deadlines()
    assert [each["action"] for each in cast.head.get("audit/?action=loan")["results"]] == [
        "loan.end",
        "loan.begin",
        "loan.create",
    ]


def test_the_borrower_takes_the_gpus_and_the_lender_takes_them_back(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "approval": None}])
    lenders = cast.owner.submit(4, project="vision", pool="h100")
    for key in lenders, cast.outsider.submit(4, project="ranking"), cast.owner.submit(8, priority="high"):
        workers.until(key, "running")
    borrowers = cast.owner.submit(4)
    workers.until(borrowers, "queued", "would pass its share")
    loan = lend(cast.head)["id"]
    workers.until(borrowers, "running")
    cast.head.expect(200, "POST", f"loans/{loan}/end/")
    workers.until(lenders, "running")
    assert "ended already" in cast.head.expect(409, "POST", f"loans/{loan}/end/")["detail"]


def test_work_that_cannot_be_preempted_does_not_keep_a_loan_from_going_back(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "approval": None}])
    lend(cast.head)
    lasting, own = cast.owner.submit(4, preemptible=False, priority="low"), cast.owner.submit(8, preemptible=False)
    workers.until(own, "running")
    workers.until(lasting, "queued", "would outlast a loan")
    cast.owner.expect(200, "PATCH", f"workloads/{lasting}/", {"time_limit": "9h"})
    workers.until(lasting, "running")
    assert (
        "would outlast a loan"
        in cast.owner.expect(400, "PATCH", f"workloads/{lasting}/", {"time_limit": "11h"})["detail"]
    )
    cast.owner.expect(200, "PATCH", f"workloads/{lasting}/", {"time_limit": "9h30m"})


def test_a_departments_loan_shrinks_the_guarantees_inside_it(cast):
    lend(cast.head, 400, lender="research", borrower="product")
    lend(cast.admin, lender="research", borrower="product", gpus=6)
    assert guarantees(cast) == {"llm": 4, "vision": 2}


@pytest.mark.parametrize(
    ("fields", "path", "message"),
    [
        ({"gpus": 5}, "gpus", "vision is guaranteed 4 in h100, and so cannot lend 5."),
        ({"gpus": 0}, "gpus", "from 1 to"),
        ({"borrower": "ranking"}, "borrower", "vision is in department research and ranking is in department product"),
        ({"borrower": "Vision"}, "borrower", "That is the lender"),
        ({"borrower": "lml"}, "borrower", "Did you mean 'llm'"),
        ({"pool": "a40"}, "borrower", "llm has no quota in a40"),
        ({"end": -1}, "ends_at", "has passed"),
        ({"start": 5, "end": 4}, "ends_at", "is not after the start"),
        ({"ends_at": None}, "ends_at", "required"),
        ({"ends_at": "Friday"}, "ends_at", "not a date"),
    ],
)
def test_a_bad_loan_is_refused(cast, fields, path, message):
    assert message in lend(cast.admin, 400, **fields)["errors"][path][0]


def test_loans_that_overlap_must_fit_the_guarantee_at_every_moment(cast):
    first = lend(cast.head, gpus=3, start=1, end=3)
    lend(cast.head, gpus=3, starts_at=first["ends_at"], end=6)
    refusal = lend(cast.head, 400, gpus=2, start=0, end=9)["detail"]
    assert "guaranteed 4 in h100, and at that time already lends 3 to llm" in refusal
    assert "With 2 more that makes 5. Lend at most 1" in refusal
    lend(cast.head, gpus=1, start=0, end=9)
    lowered = cast.head.expect(400, "PATCH", "projects/vision/", {"quota": {"h100": {"guaranteed": 3}}})
    assert "which is more than 3" in lowered["detail"]
    assert cast.head.expect(200, "POST", f"loans/{first['id']}/end/")["state"] == "cancelled"


def test_two_loans_at_once_do_not_both_get_the_same_gpus(cast):
    answers = at_once(*[lambda: cast.head.call("POST", "loans/", asked(3)).status_code] * 2)
    assert sorted(answers) == [201, 400]


def test_a_loan_ends_when_its_sides_stop_being_siblings(cast):
    key = lend(cast.head)["id"]
    cast.admin.apply(projects=[{"name": "llm", "archived": True}])
    assert (cast.head.get(f"loans/{key}/")["state"], guarantees(cast)) == ("ended", {"vision": 4})


def test_members_see_their_own_side_and_the_form_keeps_what_was_typed(cast):
    typed = {"lender": "project:vision", "borrower": "project:llm", "pool": "h100", "ends_at": in_hours(5)[:16]}
    refused = cast.head.browser.post("/new/loan/", typed | {"gpus": "9", "reason": "<b>Paper</b>"})
    assert (refused.status_code, "cannot lend 9" in refused.text) == (400, True)
    assert 'value="&lt;b&gt;Paper&lt;/b&gt;"' in refused.text
    assert confirmed(cast.head.browser, "/new/loan/", typed | {"gpus": "2"})["Location"] == "/projects/vision/"
    [seen] = cast.viewer.get("loans/")["results"]
    assert (seen["lender"], seen["borrower"], cast.outsider.get("loans/")["results"]) == (None, "llm", [])
    assert "2 in h100 from a sibling to llm" in cast.viewer.browser.get("/projects/llm/").text


def test_forms_start_with_a_pool_in_which_the_project_has_quota_and_offer_no_archived_one(cast):
    quota = {"h100": None, "a40": {"guaranteed": 0}}
    cast.admin.apply(pools=[{"name": "old", "archived": True}], projects=[{"name": "llm", "quota": quota}])
    for page in "quota-request/?scope", "temporary-quota/?scope", "loan/?lender":
        form = cast.admin.browser.get(f"/new/{page}=project:llm").context["form"]
        offered = [name for name, _ in form.fields["pool"].widget.choices]
        assert (offered[0], "h100" in offered, "old" in offered) == ("a40", True, False)
