"""Variables and secrets arrive as they were given, and a request says which of two credentials it gets."""

import shlex

import pytest
from click.testing import CliRunner
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from core.http.key_values import read_pairs, write_pairs
from experiments.models import Experiment
from tests.support.experiments import create
from tests.support.forms import send_form, submit_form
from tests.support.html import compact
from turnwell.cli.options import read_secret
from turnwell.errors import Refusal
from workloads.models import Credential

PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQ\nIBADAN==\n-----END PRIVATE KEY-----"
PIECES = st.sampled_from([*"\"'\\\n\r =an", "-----BEGIN X", "-----END X", "\\u0027"])


@given(st.dictionaries(st.sampled_from("ABC"), st.lists(PIECES, max_size=6).map("".join)))
def test_any_variables_are_read_as_they_were_written(variables):
    assert read_pairs(write_pairs(variables)) == variables


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        (PEM, PEM),
        (f"{PEM}\n{PEM}", f"{PEM}\n{PEM}"),
        (f'"{PEM}\n"', f"{PEM}\n"),
        ("'a\nC=3'", "a\nC=3"),
        ('"a\\nb"', "a\nb"),
        ('"quoted" ', '"quoted" '),
        ("C:\\new", "C:\\new"),
    ],
)
def test_a_value_of_several_lines_stays_one_variable(typed, value):
    assert read_pairs(f"A={typed}\nB={PEM}\n") == {"A": value, "B": PEM}


def test_a_quote_that_is_never_closed_is_refused():
    with pytest.raises(ValidationError, match="Line 2 opens a quote"):
        read_pairs('A=1\nB="x\nC=3')


def test_an_environments_form_keeps_a_variable_with_line_breaks_beside_a_change(cast):
    cast.admin.apply(environments=[{"name": "nemo", "env": {"A": "x\r\nB=y\n"}}])
    shown = cast.admin.browser.get("/environments/nemo/edit/").context["form"]["env"].value()
    send_form(cast.admin, "/environments/nemo/edit/", env=f"{shown}\nC=3")
    assert cast.admin.get("environments/nemo/")["env"] == {"A": "x\r\nB=y\n", "C": "3"}


@pytest.mark.parametrize(("typed", "stored"), [(f"{PEM}\n", f"{PEM}\n"), ("hf_token\n", "hf_token")])
def test_a_secret_keeps_its_lines_through_the_form_and_is_never_shown_again(cast, typed, stored):
    refused = send_form(cast.owner, "/new/credential/env/", name="bad name", variable="KEY", value=typed)
    assert '<textarea name="value"' in refused.text
    assert typed[-9:-1] not in refused.text
    send_form(cast.owner, "/new/credential/env/", name="key", variable="KEY", value=typed)
    assert Credential.objects.get().reveal() == {"KEY": stored}


def store(caller, value, **place):
    caller.expect(201, "POST", "credentials/", {"name": "hf", "kind": "env", "values": {"TOKEN": value}, **place})


def token_in(cast, workers, key):
    workers.until(key, "succeeded")
    return "".join(cast.owner.log(key).split())


PRINT = ["sh", "-c", "echo $TOKEN | fold -w 4"]  # whole, it would be masked


def test_a_personal_and_a_shared_credential_of_one_name_can_both_be_chosen(cast, workers):
    store(cast.lead, "of-the-project", project="llm")
    store(cast.owner, "own", personal=True)
    form = cast.owner.browser.get("/workloads/new/").context["form"]
    assert form.fields["credentials"].widget.choices == [("personal.hf", "hf (yours)"), ("shared.hf", "hf (shared)")]
    for reference, token, said in (
        ("personal.hf", "own", "personal, of owner@"),
        ("shared.hf", "of-the-project", "shared"),
    ):
        made = submit_form(cast.owner, project="llm", command=shlex.join(PRINT), credentials=reference)
        assert (made["chosen_credentials"], token_in(cast, workers, made["id"])) == ([reference], token)
        assert f"hf<small>{said}" in compact(cast.owner.browser.get(f"/workloads/{made['id']}/").text)
    bare = cast.owner.expect(201, "POST", "workloads/", {"project": "llm", "command": PRINT, "credentials": "hf"})
    assert "Write shared.hf for that one" in bare["warnings"][0]
    assert bare["warnings"][0] in cast.owner.timeline(bare["id"])
    assert "Did you mean shared.hf?" in cast.teammate.act("rerun", bare["id"], 400)["detail"]


def test_a_personal_credential_that_is_made_later_takes_nothing_over(cast, workers):
    store(cast.lead, "of-the-project", project="llm")
    key = cast.owner.submit(command=PRINT, credentials="hf")
    store(cast.owner, "own", personal=True)
    assert key in cast.lead.expect(409, "DELETE", "credentials/hf/")["detail"]
    assert token_in(cast, workers, key) == "of-the-project"
    assert token_in(cast, workers, cast.owner.act("retry", key, 201)["id"]) == "of-the-project"


def test_an_experiments_later_trials_get_the_credential_that_its_first_got(cast):
    store(cast.lead, "of-the-project", project="llm")
    create(cast.owner, turnwell={"credentials": "hf"})
    assert Experiment.objects.get().template["credentials"] == ["shared.hf"]


def test_the_api_reaches_a_shared_credential_that_has_the_name_of_ones_own(cast):
    store(cast.lead, "shared", project="llm")
    store(cast.lead, "own", personal=True)
    cast.lead.expect(200, "PATCH", "credentials/shared.hf/", {"values": {"TOKEN": "new"}})
    assert [row.reveal()["TOKEN"] for row in Credential.objects.order_by("pk")] == ["new", "own"]
    cast.lead.expect(204, "DELETE", "credentials/shared.hf/")
    assert Credential.objects.get().is_personal


@pytest.mark.parametrize(("piped", "stored"), [(f"{PEM}\n", f"{PEM}\n"), ("hf_token\r\n", "hf_token")])
def test_a_secret_keeps_its_lines_through_the_command_line(piped, stored):
    with CliRunner().isolation(input=piped):
        assert read_secret("KEY", several_lines=True) == stored


def test_a_secret_that_is_not_text_is_refused_and_not_altered():
    with CliRunner().isolation(input=b"\x30\x82\xff"), pytest.raises(Refusal, match="base64"):
        read_secret("KEY", several_lines=True)
