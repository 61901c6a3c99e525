"""The tree of departments and projects."""

from tenants.services import scopes


def test_the_deepest_department_can_hold_a_project_and_no_department(cast, monkeypatch):
    monkeypatch.setattr(scopes, "MAX_DEPTH", 2)
    cast.admin.apply(
        departments=[{"name": "one"}, {"name": "two", "parent": "one"}], projects=[{"name": "p", "department": "two"}]
    )
    refusal = cast.admin.expect(400, "POST", "departments/", {"name": "three", "parent": "two"})
    assert "at most 2 deep" in refusal["detail"]
    cast.admin.expect(400, "PATCH", "departments/one/", {"parent": "default"})
