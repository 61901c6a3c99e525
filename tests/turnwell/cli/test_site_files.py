from pathlib import Path

import pytest
from click.testing import CliRunner

from turnwell.cli import main
from turnwell.repositories import repository_of

SPEECH = "projects:\n  - name: speech\n    department: research\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.slow
def test_a_folder_is_applied_checked_and_pruned(cast, live_server, tmp_path, monkeypatch):
    def apply(*arguments, status=0, stdin=None):
        variables = {"TURNWELL_URL": live_server.url, "TURNWELL_TOKEN": cast.admin.token}
        result = CliRunner().invoke(main, ["apply", "-f", *arguments], stdin, env=variables, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    assert "+ create project speech" in apply("-", "--dry-run", stdin=SPEECH)
    assert "Save it as a file" in apply("-", "--prune", stdin=SPEECH, status=1)
    write("site/.github/ci.yml", "on: push")
    write("site/README.md", "# Our site")
    assert "has no .yaml" in apply("site", "--prune", status=1)
    apply("site", "--check", status=2)
    write("site/a.JSON", '{"presets": [{"name": "small"}]}')
    write("site/b.yaml", SPEECH)
    write("site/teams/c.yml", "# again\n" + SPEECH)
    assert "projects.0 in site/b.yaml" in (refusal := apply("site", status=1))
    assert "(site/teams/c.yml, line 3)" in refusal
    write("site/teams/c.yml", "projects:\n  - name: other\n    department: nowhere\n")
    assert "(site/teams/c.yml, line 3)" in apply("site", status=1)
    write("site/teams/c.yml", "{}")
    assert "site/b.yaml: project speech: It is not on the site." in apply("site", "--check", status=1)
    assert "Made 2 changes." in apply("./site/a.JSON", "site/b.yaml")
    assert "admin@test.example: administrator" in apply("site/", "--check", "--prune")
    page = cast.head.browser.get("/projects/speech/").content.decode()
    assert "site/b.yaml" in page
    assert "Change it there too" in cast.head.browser.get("/projects/speech/edit/").content.decode()
    Path("site/b.yaml").unlink()
    assert "site/b.yaml is gone" in apply("site/a.JSON", "--prune")
    assert "- delete project speech" in apply("site", "--prune")


@pytest.mark.parametrize(
    "remote",
    ["git@Git.example:lab/site.git", "https://ci:se/cret@git.example/lab/site/", "ssh://git@git.example:22/lab/site"],
)
def test_every_clone_names_its_repository_alike(tmp_path, monkeypatch, remote):
    write(tmp_path / ".git/config", f'[core]\n\tbare = false\n[remote "origin"]\n\turl = {remote}\n')
    write(tmp_path / "arts/site.yaml", "{}")
    monkeypatch.chdir(tmp_path)
    assert repository_of(Path("arts/site.yaml")) == "git.example/lab/site"
    monkeypatch.chdir("arts")
    assert repository_of(Path("site.yaml")) == "git.example/lab/site/arts"
