"""The SDK and the CLI tell namesakes apart, and move nothing unless they are asked to."""

import pytest

import turnwell

pytestmark = pytest.mark.slow


def test_the_sdk_saves_in_the_place_that_it_is_given(demo):
    with turnwell.Client(demo.url, demo.admin.token) as client:
        for project in "llm", "vision", "llm":
            source = client.data_sources.save("stash", project=project, size="1Gi")
            client.credentials.save("wandb", project=project, kind="env", values={project.upper(): "key"})
        client.credentials.save("wandb", personal=True, kind="env", values={"OWN": "key"})
        assert sorted(row.project for row in client.data_sources.list(q="stash")) == ["llm", "vision"]
        assert sorted(row.variables for row in client.credentials.list(q="wandb")) == [["LLM"], ["OWN"], ["VISION"]]

        with pytest.raises(turnwell.Conflict, match=r"llm\.stash, vision\.stash"):
            client.data_sources.save("stash", size="2Gi")
        with pytest.raises(turnwell.Invalid, match="another owner"):
            client.data_sources.save("llm.stash", project="vision", size="2Gi")
        assert client.data_sources.update(source, title="Ours").project == "llm"
        for credential in list(client.credentials.list(q="wandb")):
            client.credentials.delete(credential)
        assert list(client.credentials.list(q="wandb")) == []


def test_the_cli_moves_only_with_move(demo):
    cli = demo.admin.cli
    for project in "llm", "vision":
        assert "is made" in cli("preset", "set", "mine", f"project={project}", "gpus=1").stdout
        cli("data", "set", "sets", "--project", project, "--size", "1Gi")
    assert "llm.mine, vision.mine" in cli("preset", "set", "mine", "gpus=2", status=1).stderr
    assert "is saved" in cli("preset", "set", "llm.mine", "project=speech", "--move").stdout
    assert "does not exist" in cli("preset", "set", "llm.mine", "gpus=2", status=1).stderr
    cli("files", "mkdir", "vision.sets:raw")
    cli("data", "set", "vision.sets", "--project", "speech", "--move")
    assert "raw/" in cli("files", "list", "speech.sets:").stdout
    assert "raw/" not in cli("files", "list", "llm.sets:").stdout
