"""No parameter of a list is ignored, since a script would then act on rows that it did not mean."""

import re

import pytest

from portal.openapi.document import document


def _lists():
    """The path and the query parameters of each route that gives a list or takes parameters."""
    schemas = document()["components"]["schemas"]
    for path, item in document()["paths"].items():
        operation = item.get("get", {"parameters": [], "responses": {}})
        names = [parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "query"]
        schema = operation["responses"].get("200", {}).get("content", {}).get("application/json", {}).get("schema", {})
        schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        if names or "results" in schema.get("properties", {}):
            yield path.removeprefix("/api/v1/"), names


@pytest.mark.slow
def test_every_list_refuses_unknown_empty_and_repeated_parameters(cast):
    lists = dict(_lists())
    assert len(lists) > 55
    for template, names in lists.items():
        path = re.sub(r"{\w+}", "1", template)
        filters = [name for name in names if name not in ("cursor", "limit", "ordering", "path")][:9]
        errors = cast.admin.expect(400, "GET", f"{path}?nonsense=1" + "".join(f"&{name}=" for name in filters))[
            "errors"
        ]
        assert "has no parameter" in errors.pop("nonsense")[0], template
        assert errors == {name: ["It is empty. Give it a value, or leave it out."] for name in filters}, template
        for name in names[:1]:
            assert "2 times" in cast.admin.expect(400, "GET", f"{path}?{name}=1&{name}=2")["errors"][name][0], template


def test_a_wrong_filter_is_answered_with_the_right_one(cast):
    for path, name, words in (
        ("grants/?email=owner@test.example", "email", "Did you mean 'account'?"),
        ("grants/?acount=owner@test.example", "acount", "Did you mean 'account'?"),
        ("grants/?account=%20", "account", "It is empty"),
        ("grants/?account=a&ACCOUNT=b", "account", "2 times"),
        ("events/?type=,", "type", "It is empty"),
        ("usage/report/?user=x", "user", "Did you mean 'person'?"),
        ("budgets/?pool=h100", "pool", "Choose from: cursor, department, each_person, limit, project, q."),
    ):
        assert words in cast.admin.expect(400, "GET", path)["errors"][name][0], path


def test_a_filter_counts_in_any_letter_case(cast):
    grants = cast.admin.get("grants/?Account=teammate@test.example")["results"]
    assert [grant["account"] for grant in grants] == ["teammate@test.example"]
