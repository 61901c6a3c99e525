"""The three ways to install, each into a new environment outside the checkout."""

import re
import shutil
import subprocess
import sys
import sysconfig

import httpx
import pytest

from tests.support.portals import ROOT, Demo, clean_environment

pytestmark = pytest.mark.exhaustive


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree as it is, without what git ignores."""
    folder = tmp_path / "source"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    call("git", "init", cwd=folder)
    call("git", "add", ".", cwd=folder)
    call("git", "-c", "user.name=Test", "-c", "user.email=test@test.example", "commit", "-m", "Test", cwd=folder)
    return folder


def runs_a_workload_and_serves_its_pages(demo):
    for name in "admin.token", "secret.key", "turnwell.sqlite3":
        assert (demo.folder / "data" / name).stat().st_mode & 0o777 == 0o600
    key = demo.admin.submit(environment="examples", command=None, args="--epochs 2 --pause 0")
    demo.admin.until(key, "succeeded")
    assert demo.admin.log(key).endswith("Done.\n")
    with httpx.Client(base_url=demo.url, follow_redirects=True) as browser:
        assert "h100" in browser.get(demo.link).text
        page = browser.get(f"/workloads/{key}/").text
        assert "Finished with exit code 0." in page
        assets = set(re.findall(r'"(/static/[^"]+)"', page))
        assert len(assets) >= 4
        assert {browser.get(asset).status_code for asset in assets} == {200}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_package_needs_no_checkout(source, tmp_path, way):
    package = f"git+file://{source}"
    if way == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
        [package] = (tmp_path / "dist").glob("*.whl")
    # The libraries are borrowed from this environment, without its link to the checkout. bin/start installs them all.
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    [libraries] = (tmp_path / "env").glob("lib/python*/site-packages")
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(tmp_path / "env/bin/python", "-m", "pip", "install", "--no-deps", "--ignore-installed", package)
    shutil.rmtree(source)
    with Demo(tmp_path, [tmp_path / "env/bin/turnwell"]) as demo:
        runs_a_workload_and_serves_its_pages(demo.start())


def test_bin_start_goes_from_a_bare_clone_to_a_running_portal(source, tmp_path):
    # The helper names the command, which bin/start supplies itself.
    with Demo(tmp_path, ["sh", "-c", f'shift; exec {source}/bin/start "$@"', "sh"], PIP_COMPILE="false") as demo:
        runs_a_workload_and_serves_its_pages(demo.start(seconds=600))
    assert call("git", "status", "--porcelain", cwd=source) == ""


def test_the_command_on_the_cli_page_installs_a_client_without_django(tmp_path):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "laptop")
    python = tmp_path / "laptop/bin/python"
    with Demo(tmp_path).start() as demo, httpx.Client(base_url=demo.url, follow_redirects=True) as browser:
        browser.get(demo.link)
        [address] = re.findall(r"python3 -m pip install (\S+\.whl)<", browser.get("/cli/").text)
        call(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", address)
        installed = call(sys.executable, "-m", "pip", "--python", python, "freeze").lower()
        assert "turnwell-client" in installed
        assert "django" not in installed
        modules = "(each.name for each in pkgutil.walk_packages(turnwell.__path__, 'turnwell.'))"
        every_module = f"[__import__(name) for name in {modules}]"
        call(python, "-c", f"import pkgutil, turnwell; {every_module}", cwd=tmp_path)
        demo.program = [tmp_path / "laptop/bin/turnwell"]
        assert "Running a portal" not in demo.run("--help").stdout
        assert (
            "Done."
            in demo.admin.cli("run", "-p", "vision", "python3", "train.py", "--pause=0", cwd=ROOT / "examples").stdout
        )
        assert "24 trials" in demo.run("experiment", "preview", ROOT / "examples/tune.yaml").stdout
        key = demo.admin.submit(0, project="vision")
        demo.admin.until(key, "running")
        assert demo.admin.cli("exec", key, "echo", "inside", stdin="").stdout == "inside\n"
        assert demo.run("--version").stdout.split()[-1] in address
        assert demo.admin.cli("whoami").stderr == ""
        [top] = tmp_path.glob("laptop/lib/*/site-packages/turnwell/__init__.py")
        top.write_text(top.read_text().replace("+c", "+older"))
        assert "not the portal's version" in demo.admin.cli("whoami").stderr
        assert "another version" in browser.get("/cli/turnwell_client-0.0.1-py3-none-any.whl").text
