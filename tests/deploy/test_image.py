"""With no container engine at hand, the Dockerfile builds in a folder, and the compose file is only read."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.chart import FIRST_DAY, PROCESSES, Rendering
from tests.support.docs import example
from tests.support.portals import ROOT, Demo, clean_environment
from tests.support.waiting import service
from turnwell.cli import main


def stages():
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    return [re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE) for stage in text.split("\nFROM ")[1:]]


def test_the_build_is_sent_just_what_it_copies():
    copied = {name for word, rest in stages()[0] if word == "COPY" for name in rest.split()[:-1]}
    lines = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert lines[0] == "*"
    assert {line[1:] for line in lines if line.startswith("!")} == copied


@pytest.mark.helm
def test_the_chart_runs_as_the_images_user():
    context = Rendering(FIRST_DAY).pod("web")["securityContext"]
    assert dict(stages()[-1])["USER"] == f"{context['runAsUser']}:{context['runAsGroup']}" != "0:0"


def borrow_libraries(home):
    [libraries] = home.glob("lib/python*/site-packages")
    (libraries / "borrowed.pth").write_text("\n".join(each for each in sys.path if each.endswith("site-packages")))


@pytest.mark.exhaustive
def test_the_build_stage_installs_a_portal_that_needs_nothing_else_of_it(tmp_path):
    """Its libraries are borrowed from this environment. test_installing.py has the one slow install of them all."""
    build, final = stages()
    (source := tmp_path / "source").mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "base"], check=True)
    borrow_libraries(tmp_path / "base")
    quickly = {"PIP_COMPILE": "false", "PIP_NO_DEPS": "true"}
    environment = clean_environment(PATH=f"{tmp_path}/base/bin:{os.environ['PATH']}", **quickly)
    for word, rest in build:
        if word == "COPY":
            *names, target = rest.split()
            for name in names:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
        elif word == "RUN":
            command = rest.replace("/opt/", f"{tmp_path}/opt/")
            done = subprocess.run(command, shell=True, cwd=source, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
    for folder in source, tmp_path / "base":
        shutil.rmtree(folder)
    _, kept, _ = dict(final)["COPY"].split()
    borrow_libraries(home := Path(f"{tmp_path}{kept}"))
    with Demo(tmp_path, [home / "bin" / "turnwell"]) as demo:
        assert demo.start().admin.names("pools/")
        assets = re.findall(r'"(/static/[^"]+)"', httpx.get(f"{demo.url}/sign-in/").text)
        assert {httpx.get(demo.url + asset).status_code for asset in assets} == {200}


def test_every_library_in_the_image_is_pinned():
    def needs(lines, extras=()):
        for each in map(Requirement, lines):
            if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
                yield canonicalize_name(each.name)
                yield from needs(metadata.requires(each.name) or (), each.extras)

    installs = re.findall(r" install (.*?)(?:&&|$)", "&&".join(rest for word, rest in stages()[0] if word == "RUN"))
    assert [each.startswith("--constraint constraints.txt") for each in installs] == [True, True]
    pinned = {canonicalize_name(line.partition("==")[0]) for line in (ROOT / "constraints.txt").read_text().split()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert set(needs([*project["project"]["dependencies"], *project["build-system"]["requires"]])) <= pinned


@pytest.fixture
def compose(tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns(".env"))

    def read():
        command = [Path(service("HELM"), "docker-compose"), "-f", "deploy/compose.yaml", "config", "--format", "json"]
        return subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True)

    subprocess.run(["bash", "-ec", example("install.md", "deploy/.env").text], cwd=tmp_path, check=True)
    return read


@pytest.mark.helm
def test_compose_runs_the_charts_processes_with_commands_that_turnwell_takes(compose):
    done = compose()
    assert (done.returncode, done.stderr) == (0, "")
    services, chart = json.loads(done.stdout)["services"], Rendering(FIRST_DAY)
    for name in *PROCESSES, "migrate":
        word, *arguments = services[name]["command"]
        main.get_command(None, word).make_context(word, arguments)
        assert services[name]["image"] == chart.pod("web")["containers"][0]["image"]
        assert services[name]["read_only"]
    for name in PROCESSES:
        assert services[name]["command"][0] == chart.pod(name)["containers"][0]["args"][0]
        assert services[name]["depends_on"]["migrate"]["condition"] == "service_completed_successfully"
    assert [port["host_ip"] for each in services.values() for port in each.get("ports", ())] == ["127.0.0.1"]
    password = services["postgres"]["environment"]["POSTGRES_PASSWORD"]
    assert f":{password}@postgres/" in services["web"]["environment"]["TURNWELL_DATABASE_URL"]
    assert len(password) == 64


@pytest.mark.helm
def test_compose_has_no_default_for_a_password_and_names_what_is_missing(compose, tmp_path):
    lines = (settings := tmp_path / "deploy" / ".env").read_text().splitlines()
    assert len(lines) == 5
    for line in lines:
        settings.write_text("\n".join(each for each in lines if each != line))
        assert f"required variable {line.partition('=')[0]} is missing a value: set it in .env" in compose().stderr
