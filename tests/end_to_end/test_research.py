"""Workspaces, `exec` and real PyTorch, on `turnwell demo`."""

import json
import os
import pty
import re
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.browsing import unfold
from tests.support.visitors import TOOL, Visitor, person
from tests.support.waiting import eventually, free_port, service

pytestmark = pytest.mark.research

TRAIN = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
for _ in range(60):
    x = torch.randn(16, 1)
    model.zero_grad()
    ((model(x) - (2 + 2 * dist.get_rank()) * x) ** 2).mean().backward()
    model.module.weight.data -= 0.1 * model.module.weight.grad
print(f"result {dist.get_rank()}/{dist.get_world_size()} {model.module.weight.item():.6f}")
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def programs():
    return Path(service("RESEARCH")) / "bin"


@pytest.fixture(scope="module")
def owner(demo):
    return person(demo, "researcher@demo.example")


@pytest.fixture
def start(owner):
    started = []

    def start(**fields):
        started.append(owner.submit(0, kind="workspace", **fields))
        owner.until(started[-1], "running")
        return started[-1]

    yield start
    for key in started:
        owner.call("POST", f"workloads/{key}/cancel/")


@pytest.fixture
def tool(start, owner):
    key = start(command=[sys.executable, str(TOOL)], port=free_port())
    eventually(lambda: "listening" in owner.log(key))
    return key


@pytest.fixture
def jupyter(start, programs):
    return lambda **fields: start(tool="jupyter", command=None, env={"PATH": f"{programs}:/usr/bin:/bin"}, **fields)


def test_torchrun_trains_across_two_workers_with_gloo(owner, programs, tmp_path):
    """Each rank's data wants another weight, 2 or 4, so only shared gradients bring both to one near 3."""
    (tmp_path / "train.py").write_text(TRAIN)
    request = (
        f"project: llm\nframework: torch\nworkers: 2\nresources: {{gpus: 1}}\ncommand: {programs}/torchrun train.py"
    )
    key = json.loads(owner.cli("submit", "-f", "-", "--code", tmp_path, "--json", stdin=request).stdout)["id"]
    owner.until(key, "succeeded", seconds=300)
    plain = json.loads(owner.cli("rerun", key, "--set", f"command={programs}/python train.py", "--json").stdout)["id"]
    owner.until(plain, "succeeded", seconds=300)
    for each in key, plain:
        first, second = map(
            str.split, owner.cli("logs", each, "--worker", "all", "--search", "result").stdout.splitlines()
        )
        assert (first[:3], second[:3]) == (["[0]", "result", "0/2"], ["[1]", "result", "1/2"])
        assert first[3] == second[3]
        assert 2.7 < float(first[3]) < 3.3


def test_a_tool_never_meets_the_portals_cookies_or_another_origin(demo, owner, tool):
    visitor = Visitor(owner, tool)
    assert visitor.request("GET", "/").status_code == 401
    assert Visitor(owner, tool).request("GET", visitor.entry_link()).status_code == 403
    visitor.enter().cookies |= {f"turnwell-{demo.port}": "session", "own": "0"}
    answer = visitor.request("POST", "/a%2Fb?c=d", bytes(20 * 2**20), Origin=visitor.origin)
    seen = answer.json()
    assert (seen["path"], seen["size"], seen["has_token"]) == ("/a%2Fb?c=d", 20 * 2**20, True)
    assert (seen["headers"]["cookie"], seen["headers"]["host"]) == ("own=0", visitor.host)
    assert answer.headers.get_list("Set-Cookie") == ["own=1; Path=/"]
    sibling = f"http://bcdfghjkmn.localhost:{demo.port}"
    assert visitor.request("POST", "/", Origin=sibling).status_code == 403
    assert (
        visitor.request("GET", "/", **{"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors"}).status_code == 403
    )
    with pytest.raises(InvalidStatus, match="403"):
        visitor.websocket("/", origin=sibling)
    with visitor.websocket("/") as talk:
        talk.recv(60)
        talk.send(large := os.urandom(3 * 2**20))
        assert talk.recv(60) == large


@pytest.mark.parametrize("how", ["unshared", "deactivated", "signed out"])
def test_s4_a_workspace_is_private_unless_shared_and_open_sockets_end_with_access(demo, owner, tool, how):
    email = f"{secrets.token_hex(4)}@demo.example"
    demo.admin.expect(201, "POST", "grants/", {"email": email, "role": "project-admin", "project": "llm"})
    guest = Visitor(person(demo, email), tool)
    assert "is private to researcher@demo.example" in guest.entry_link().text
    guest.caller.act("exec", tool, 403)
    guest.caller.act("share", tool, 403, share="project")
    owner.act("share", tool, share=email)
    with guest.enter().websocket("/") as talk:
        talk.recv(60)
        if how == "unshared":
            owner.cli("share", tool)
        elif how == "deactivated":
            demo.admin.expect(200, "PATCH", f"people/{email}/", {"active": False})
        else:
            guest.caller.pages.post("/sign-out/", data={"csrfmiddlewaretoken": guest.caller.csrf})
        with pytest.raises(ConnectionClosed, match="Access has ended"):
            talk.recv(60)
    assert guest.request("GET", "/").status_code in (401, 403)


def test_exec_passes_on_input_output_status_and_a_terminal(demo, owner, tool):
    done = owner.cli(
        "exec", tool, "--", "sh", "-c", "wc -c; echo $TURNWELL_WORKLOAD >&2; exit 9", stdin="x" * 10**6, status=9
    )
    assert (done.stdout, done.stderr) == ("1000000\n", f"{tool}\n")
    assert "'nothing' cannot be run" in owner.cli("exec", tool, "nothing", status=1).stderr
    near, far = pty.openpty()
    with subprocess.Popen(
        [*demo.program, "exec", tool], env=demo.environment | owner.variables, stdin=far, stdout=far
    ) as shell:
        os.write(near, b"test -t 0 && exit 5\n")
        assert shell.wait(120) == 5


def test_a_name_that_another_project_has_is_not_taken_from_it(demo):
    for words in ("data", "set", "sets-a", "--size", "1Gi"), ("credential", "set", "ngc", "--kind", "ngc"):
        for project in "speech", "ranking":
            demo.admin.cli(*words, "--project", project, stdin="key")
        rows = json.loads(demo.admin.cli(words[0], "list", "--json").stdout)
        assert {"speech", "ranking"} <= {row["project"] for row in rows if row["name"] == words[2]}
        demo.admin.cli(words[0], "delete", f"ranking.{words[2]}")


def test_a_broken_upload_leaves_no_half_file(demo):
    demo.admin.expect(201, "POST", "data-sources/", {"name": "broken", "size": "1Gi"})
    head = f"PUT /api/v1/data-sources/broken/file/?path=half HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**21}\r\n"
    with socket.create_connection(("127.0.0.1", demo.port)) as connection:
        connection.sendall(f"{head}Authorization: Bearer {demo.admin.token}\r\n\r\n".encode() + bytes(2**20))
        [partial] = eventually(lambda: list(demo.folder.glob("data/volumes/*/.turnwell-upload-*")))
        assert demo.admin.get("data-sources/broken/files/")["results"] == []
    eventually(lambda: not list(partial.parent.iterdir()))


def test_one_connection_carries_a_large_upload_and_then_a_download(demo):
    demo.admin.expect(201, "POST", "data-sources/", {"name": "large", "size": "1Gi"})
    route, content = "data-sources/large/file/?path=a", os.urandom(20 * 2**20)
    demo.admin.http.put(route, content=content).raise_for_status()
    assert demo.admin.http.get(route).content == content


def test_n1_a_silent_busy_kernel_is_kept_and_an_idle_one_with_a_polling_tab_is_stopped(demo, owner, jupyter):
    busy, idle = visitors = [Visitor(owner, jupyter()).enter() for _ in range(2)]
    kernels = []
    for visitor in visitors:
        eventually(lambda: visitor.request("GET", "/api").status_code == 200, 180, every=0.5)  # noqa: B023
        kernels.append(visitor.request("POST", "/api/kernels", Origin=visitor.origin).json()["id"])
    for visitor, kernel, code in zip(visitors, kernels, ["import time; time.sleep(999)", "1"], strict=True):
        with visitor.websocket(f"/api/kernels/{kernel}/channels?session_id=s") as talk:
            header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "version": "5.3"}
            talk.send(
                json.dumps(
                    {
                        "header": header,
                        "parent_header": {},
                        "metadata": {},
                        "channel": "shell",
                        "content": {"code": code, "silent": False},
                    }
                )
            )
            while json.loads(talk.recv(120))["msg_type"] != "execute_input":
                pass
    busy_key, idle_key = (visitor.host.partition(".")[0] for visitor in visitors)
    demo.admin.apply(pools=[{"name": "h100", "idle_timeout": "4s"}])
    try:
        eventually(
            lambda: idle.request("GET", "/api/kernels") and owner.workload(idle_key)["state"] == "paused",
            300,
            every=0.5,
        )
        told = owner.timeline(idle_key)
        assert "It is idle, and will be stopped at" in told[-3]
        assert told[-2:] == ["Stopped after 4s without use. Resume it to go on.", "It has stopped, and is paused."]
        assert busy.request("GET", "/api/kernels").json()[0]["execution_state"] == "busy"
        assert not any("idle" in each for each in owner.timeline(busy_key))
        owner.expect(200, "PATCH", f"workloads/{busy_key}/", {"time_limit": "1s"})
        owner.until(busy_key, "failed", "time limit")
    finally:
        demo.admin.apply(pools=[{"name": "h100", "idle_timeout": None}])


def test_onboarding_steps_12_and_13_in_a_browser(demo, chromium, programs, s3):
    def signed_in(email):
        page = chromium.new_context(base_url=demo.url).new_page()
        page.goto(demo.admin.expect(201, "POST", f"people/{email}/sign-in-link/")["url"])
        return page

    admin = demo.admin
    admin.expect(201, "POST", "credentials/", {"name": "keys", "kind": "s3", **s3.keys})
    bucket = {"kind": "bucket", "bucket": "sets", "endpoint": s3.endpoint, "credential": "keys", "create": True}
    admin.apply(
        data_sources=[{"name": "finetune", "size": "1000Gi"}, {"name": "sets", **bucket}],
        environments=[{"name": "lab", "env": {"PATH": f"{programs}:/usr/bin:/bin"}}],
    )
    eventually(lambda: admin.get("data-sources/sets/")["state"] == "ready")
    admin.http.put("data-sources/sets/file/?path=set.csv", content=b"a,b\n1,2\n").raise_for_status()

    page = signed_in("researcher@demo.example")
    page.goto("/workloads/new/")
    page.get_by_label("Workspace", exact=True).check()
    page.locator("[name=environment]").select_option("lab")
    unfold(page, "Code, data")
    for name in "finetune", "sets":
        page.get_by_label(name).check()
    page.get_by_role("button", name="Submit").click()
    with page.context.expect_page(timeout=120_000) as opened:
        page.get_by_role("link", name="Open JupyterLab").click(timeout=120_000)
    lab = opened.value
    lab.locator(".jp-LauncherCard[data-category=Notebook]").first.click(timeout=180_000)
    expect(lab.locator("#jp-main-statusbar")).to_contain_text("Idle")
    lab.locator(".jp-Notebook .cm-content").first.fill(
        "import boto3; boto3.client('s3').download_file('sets', 'set.csv', 'finetune/set.csv'); print(6 * 7)"
    )
    lab.keyboard.press("Shift+Enter")
    expect(lab.locator(".jp-OutputArea-output")).to_have_text("42")
    assert re.match(rf"http://\w+\.localhost:{demo.port}/lab", lab.url)

    other = signed_in("lead@demo.example")
    other.goto(lab.url)
    expect(other.locator("main")).to_contain_text("is private to researcher@demo.example")

    page.goto("/data-sources/finetune/")
    page.set_input_files("#upload", {"name": "notes.txt", "mimeType": "text/plain", "buffer": b"from the browser"})
    page.get_by_role("link", name="notes.txt").click()
    expect(page.locator("pre")).to_have_text("from the browser")
    page.go_back()
    with page.expect_download() as download:
        page.get_by_role("row", name="set.csv").get_by_role("link", name="Download").click()
    assert Path(download.value.path()).read_bytes() == b"a,b\n1,2\n"
