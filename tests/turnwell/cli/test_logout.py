"""Ending a login never ends the tokens that were made with it unannounced."""

import pytest
from click.testing import CliRunner

from tenants.models import Token
from tests.support.cast import Caller
from turnwell.cli import confirmation, main
from turnwell.cli.commands import logins
from turnwell.sdk.connection import Connection
from turnwell.sdk.logins import Login, Profile


@pytest.fixture
def made(cast, monkeypatch, tmp_path):
    """A token that was made with the saved login. The CLI's calls go straight to the portal's views."""

    def call(self, method, path, body=None, **query):
        return cast.owner.expect(204, method, path) if method == "DELETE" else cast.owner.get(path)

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(Connection, "call", call)
    monkeypatch.setattr(Connection, "paginate", lambda self, path: cast.owner.get(path)["results"])
    Profile().save(Login("http://127.0.0.1:1", cast.owner.token, refresh_token="refresh"))
    return Caller(cast.owner.expect(201, "POST", "tokens/", {"name": "ci"})["token"])


def test_a_terminal_is_asked_and_a_script_is_told(made, monkeypatch):
    made.expect(201, "POST", "tokens/", {"name": "deploy"})
    with monkeypatch.context() as terminal:
        terminal.setattr(confirmation, "can_ask", lambda: True)
        declined = CliRunner().invoke(main, "logout", input="n\n")
    assert "Nothing was changed" in declined.stderr
    made.get("me/")
    done = CliRunner().invoke(main, "logout")
    assert "made with this login: ci, deploy." in done.stderr
    made.expect(401, "GET", "me/")


def test_signing_in_again_leaves_a_login_that_tokens_end_with(cast, made, monkeypatch):
    issued = {"token": "new", "refresh_token": "new", "expires_in": 3600}
    monkeypatch.setattr(logins, "_sign_in_with_code", lambda portal: issued)
    done = CliRunner().invoke(main, "login http://127.0.0.1:1")
    assert "would end with it: ci." in done.stderr
    assert Token.objects.filter(account=cast.owner.account).count() == 2
