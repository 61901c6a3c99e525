"""A credential's variables can be renamed, removed and given new values, each by itself."""

import pytest

from tests.support.forms import send_form
from tests.support.in_process_cli import run_cli
from workloads.models import Credential

STORED = {"A": "value-of-a", "A.b": "value-of-b"}


@pytest.fixture
def address(cast):
    cast.owner.expect(201, "POST", "credentials/", {"name": "keys", "kind": "env", "personal": True, "values": STORED})
    return f"/credentials/{Credential.objects.get().pk}/edit/"


def stored():
    credential = Credential.objects.get()
    assert credential.variables == sorted(credential.reveal())
    return credential.reveal()


def test_the_form_changes_only_what_was_typed(cast, address):
    for typed, expected in (
        ({}, STORED),
        ({"value:A": "newer"}, {"A": "newer", "A.b": "value-of-b"}),
        ({"variable:A": "A.b", "variable:A.b": "A"}, {"A.b": "newer", "A": "value-of-b"}),
        ({"variable:A": "C", "value:A": "c", "remove:A.b": "on"}, {"C": "c"}),
        ({"variable": "D", "value": "d"}, {"C": "c", "D": "d"}),
    ):
        assert send_form(cast.owner, address, **typed).status_code == 302
        assert stored() == expected


def test_a_refusal_marks_the_variables_own_field_and_saves_nothing(cast, address):
    for typed, field, said in (
        ({"variable:A": "1st"}, "variable:A", "is not a variable's name"),
        ({"variable:A": "A.b"}, "variable:A", "another variable called A.b"),
        ({"variable": "NEW"}, "value", "Give the value of NEW"),
        ({"value": "nameless"}, "variable", "Name the variable"),
        ({"remove:A": "on", "remove:A.b": "on"}, "variable", "Delete the credential instead"),
        ({"value:GONE": "x"}, "__all__", "renamed or removed GONE"),
    ):
        refused = send_form(cast.owner, address, **typed)
        assert said in refused.context["form"].errors[field][0]
        assert "value-of" not in refused.text
    assert stored() == STORED


def test_a_variable_that_unfinished_work_has_is_not_renamed(cast, address):
    cast.owner.submit(credentials="keys")
    cast.owner.expect(409, "PATCH", "credentials/keys/", {"rename": {"A": "B"}})
    cast.owner.expect(400, "PATCH", "credentials/keys/", {"rename": {"A": "TURNWELL_WORKER"}})
    assert stored() == STORED


def test_the_command_line_renames_and_removes(cast, address, live_server):
    run_cli(live_server, cast.owner, "credential", "rename-variable", "keys", "A", "TOKEN")
    run_cli(live_server, cast.owner, "credential", "remove-variable", "keys", "A.b")
    assert stored() == {"TOKEN": "value-of-a"}
