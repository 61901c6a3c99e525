"""Every example in the docs, against a demo. A scene sets up what the text around an example takes for granted."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

import turnwell
from core.tasks.runner import PeriodicRunner
from portal.middleware import body_limits
from portal.monitoring import metrics
from portal.monitoring.health import Health
from portal.monitoring.site import SiteMetrics
from portal.server import header_limit, large_requests
from tests.events.receivers import Receiver
from tests.support.docs import PAGES, Reader, example, examples_in
from tests.support.portals import ROOT, Demo
from tests.support.visitors import person
from tests.support.waiting import service
from turnwell import documents, schema
from turnwell.cli import main
from workloads.periodic.watcher import Watcher

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}
# By their first words, with what runs them.
ELSEWHERE = {
    "bin/start": "test_installing.py",
    'eval "$(bin/services up)"': "bin/test --services",
    "turnwell namespace": "test_first_day_in_a_terminal.py",
    "turnwell exec": "test_first_day_in_a_terminal.py",
    "turnwell shell": "test_ssh.py, on a terminal",
    "turnwell cp": "test_ssh.py, with other paths",
    "turnwell ssh-config": "test_ssh.py, with a file of its own in place of ~/.ssh/config",
    "from standardwebhooks": "the scene for webhooks, on a delivery",
    "import mlflow": "the scene for tracking, in a workload",
    'echo \'{"step"': "the same",
    "# MLFLOW_TRACKING_URI": "the same, with MLflow's client",
    "docker build": "nothing; deploy/test_image.py runs the build stage's commands in a folder",
    "host: turnwell.example.com": "deploy/test_in_a_cluster.py",
    "ingress:": "deploy/test_chart.py renders it",
    "helm upgrade": "deploy/test_in_a_cluster.py installs; test_production.py runs the other two outside a pod",
    "(umask 077; cat >deploy/.env)": "deploy/test_image.py",
    "docker compose": "nothing; deploy/test_image.py has Compose read the file",
    "turnwell backup": "portal/backups/test_backups.py and test_backup_files.py, with other arguments",
    "turnwell restore": "portal/backups/test_backups.py",
    "(umask 077 && kubectl exec": "nothing; no pod of the chart has started",
    "kubectl debug": "the same",
}
PLACE = {"storage_class": "shared", "region": "ORD1"}
PEOPLE = [
    {"email": f"{name}@example.com", "roles": [{"role": "researcher", "project": "llm"}]}
    for name in ("leaver", "colleague")
]


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo")).start() as demo:
        demo.admin.apply(
            environments=[{"name": "nemo", "image": "nvcr.io/nvidia/nemo:25.02"}],
            data_sources=[{"name": "finetune-gpt-neox", "department": "research", "size": "1000Gi", **PLACE}],
            pools=[{"name": "h100", "nodes": 12}],
            departments=[{"name": name, "quota": {"h100": {"limit": None}}} for name in ("research", "language")],
            projects=[{"name": "llm", "approval": None, "quota": {"h100": {"limit": None}}}],
            people=PEOPLE,
        )
        for name in "company-sso", "prometheus-token":
            demo.admin.cli("secret", "set", name, stdin="made-up")
        yield demo.admin


def nothing(reader, request):
    pass


def getting_started(reader, request):
    demo = reader.caller.portal
    reader.instead = {
        "finetune-gpt-neox": "another-volume",
        "source .venv/bin/activate": "",
        "http://127.0.0.1:8000": demo.url,
        "~/.local/share/turnwell/demo": demo.folder / "data",
        "ID": reader.caller.submit(0, command="true"),
    }
    reader.file(example("getting-started.md", "pools:").text, for_real=True)


def cli(reader, request):
    reader.save("token", reader.caller.token)
    reader.instead = {
        "https://turnwell.example.com": f"{reader.caller.portal.url} --token-file token",
        "ID": reader.caller.submit(0, command="true"),
    }


def data(reader, request):
    s3 = request.getfixturevalue("s3")
    reader.caller.expect(201, "POST", "credentials/", {"name": "corpus-keys", "kind": "s3", **s3.keys})
    reader.instead = {'"https://objects.example.com"': f'"{s3.endpoint}", create: true'}
    reader.file(example("data.md", "data_sources:").text, for_real=True)
    reader.save("set.tar", "made up")
    reader.caller.cli("files", "upload", reader.folder / "set.tar", "finetune-gpt-neox:runs/metrics.csv")
    reader.instead["ID"] = reader.caller.submit(0, command="true")


def running(reader, request):
    reader.file(example("running.md", "templates:").text, for_real=True)
    reader.instead = {"ID": reader.caller.submit(0, command="true")}


def changing_a_workload(reader, request):
    reader.instead = {"ID": reader.caller.submit(0)}


def loans(reader, request):
    reader.caller.apply(
        departments=[{"name": "research", "quota": {"h100": {"guaranteed": 40}}}],
        projects=[{"name": "llm", "department": "research"}],
    )
    reader.instead = {"loan end ID": "loan end 1"}
    yield
    reader.caller.apply(projects=[{"name": "llm", "department": "language"}])


def distributed(reader, request):
    reader.instead = {"ID": reader.caller.submit(0, workers=2, framework="torch", command="echo loss")}


def experiments(reader, request):
    (file := reader.folder / "examples/tune.yaml").write_text(
        file.read_text().replace("0.5", "0").replace(": 24", ": 4")
    )
    reader.instead = {"ID": '"$(turnwell experiment list --limit 1 | tail -1 | cut -d" " -f1)"'}


def file_ownership(reader, request):
    sign_in(reader, request)
    reader.call("turnwell", "apply", "-f", "site.yaml")


def leaving(reader, request):
    person(reader.caller.portal, "leaver@example.com").submit(0)


def maintenance(reader, request):
    reader.instead = {"node-7": "h100-7", "ID": "3"}
    yield
    for window in reader.caller.get("maintenance/")["results"]:
        reader.caller.call("POST", f"maintenance/{window['id']}/end/")


def scheduler(reader, request):
    reader.caller.until(reader.caller.submit(1, command="true"), "succeeded")
    reader.save("more.yaml", example("scheduler.md", "nodes: 6").text)


def sign_in(reader, request):
    reader.save("site.yaml", example("sign-in.md", "providers:").text)
    reader.instead = {"192.0.2.0/24": "127.0.0.0/8"}  # or it would lock this reader out


def site_file(reader, request):
    file_ownership(reader, request)
    reader.caller.cli("secret", "set", "ci-key", stdin="whsec_" + "A" * 32)
    reader.caller.cli("secret", "set", "research-chat", stdin="https://chat.example.com/hook")
    reader.save("site.yaml", json.dumps({"presets": [{"name": "new"}]}))


def site_in_git(reader, request):
    (reader.folder / "site").mkdir()
    reader.save("site/presets.yaml", "presets: [{name: from-git}]")


def taking_turns(reader, request):
    reader.caller.until(reader.caller.submit(1, command="true"), "succeeded")
    reader.save("half-life.yaml", example("quotas.md", "half_life: 3d").text)


def tracking(reader, request):
    programs = f"{service('RESEARCH')}/bin"
    reader.save("metric.py", example("results.md", "import mlflow").text)
    model = (
        "mlflow.pyfunc.log_model('model', python_model=lambda x: x, registered_model_name='wave', pip_requirements=[])"
    )
    script = f'{example("results.md", "TURNWELL_METRICS_FILE").text}echo x >"$TURNWELL_CHECKPOINT_DIR/last"\n'
    reader.save("model.py", f"import metric, mlflow\n{model}")
    with turnwell.Client(reader.caller.portal.url, reader.caller.token) as client:
        command = ["sh", "-ec", f"{script}{programs}/python model.py"]
        workload = client.workloads.wait(
            client.workloads.submit(project="llm", command=command, env=QUIET, code=reader.folder)
        )
        assert {each.name: each.value for each in client.workloads.metrics(workload)} == {"loss": 0.25, "accuracy": 0.9}
        client.models.set_alias("wave", "latest", "live")
        query = f"import mlflow\n{example('results.md', 'search_runs').text}print(model.metadata.run_id)"
        variables = {"MLFLOW_TRACKING_URI": client.url, "MLFLOW_TRACKING_TOKEN": reader.caller.token.strip(), **QUIET}
        assert reader.python(query, f"{programs}/python", **variables).split()[-1] == workload.id
        reader.instead = {"ID": next(client.checkpoints.list(workload=workload.id)).id, "--code": "--code -o code"}


def webhooks(reader, request):
    with Receiver() as receiver:
        reader.caller.cli("outbound", "set", "allow=127.0.0.1")
        made = json.loads(
            reader.caller.cli("webhook", "set", "docs", f"url={receiver.url}", "events=budget", "--json").stdout
        )
        assert "succeeded" in reader.caller.cli("webhook", "test", "docs").stdout
    defined = {}
    exec(example("events.md", "standardwebhooks").text, defined)
    [call] = receiver.calls
    assert defined["event_in"](call.body, call.headers, made["secret"])["type"] == "webhook.test"


# A scene holds from its heading to the next one that is listed here. "" is the top of the page.
SCENES = {
    "getting-started.md": {"": getting_started},
    "running.md": {"": cli, "Change a time limit or priority": changing_a_workload, "Run again": running},
    "data.md": {"": data},
    "steps.md": {"": changing_a_workload},
    "results.md": {"Metrics": tracking},
    "distributed.md": {"": distributed},
    "experiments.md": {"": experiments},
    "quotas.md": {"Lend GPUs": loans, "Let teams take turns": taking_turns},
    "roles.md": {"When somebody leaves": leaving},
    "sign-in.md": {"": sign_in},
    "clusters.md": {"": maintenance, "Give files the right owner": file_ownership},
    "git.md": {"": site_in_git},
    "site-file.md": {"": site_file},
    "cli.md": {"": cli},
    "events.md": {"": webhooks},
    "scheduler.md": {"": scheduler},
}


def scenes_with_examples():
    for page in PAGES:
        scenes = SCENES.get(page, {})
        scene = scenes.get("", nothing)
        by_scene = {}
        for each in examples_in(page):
            scene = scenes.get(each.heading, scene)
            by_scene.setdefault(scene, []).append(each)
        for scene, examples in by_scene.items():
            yield pytest.param(scene, examples, id=f"{page}-{scene.__name__}")


@pytest.mark.research
@pytest.mark.parametrize(("set_scene", "examples"), list(scenes_with_examples()))
def test_the_examples_run(set_scene, examples, admin, tmp_path, request):
    reader = Reader(admin, shutil.copytree(ROOT / "examples", tmp_path / "code"))
    shutil.copytree(ROOT / "examples", reader.folder / "examples")
    scene = set_scene(reader, request) or iter(())
    next(scene, None)
    examples = [each for each in examples if not each.text.startswith(tuple(ELSEWHERE))]
    for each in examples:
        if each.language != "python":
            {"sh": reader.shell, "yaml": reader.file, "json": json.loads}[each.language](each.text)
    if program := "".join(each.text for each in examples if each.language == "python"):
        assert reader.python(program)
    next(scene, None)
    for key in [each["id"] for each in admin.get("workloads/?state=unfinished")["results"] if not each["experiment"]]:
        admin.call("POST", f"workloads/{key}/cancel/")


def test_the_docs_name_every_command_and_every_method_of_the_sdk():
    named = set(re.findall(r"[\w-]+", " ".join(re.findall("`([^`\n]+)`", PAGES["cli.md"].read_text()))))
    commands = {name for top in main.commands.values() for name in (top.name, *getattr(top, "commands", ()))}
    assert commands - named == set()
    sdk_table = PAGES["api.md"].read_text().partition("| Of the client |")[2].partition("\n\n")[0]
    rows = [line.split("|")[1:3] for line in sdk_table.splitlines() if line.startswith("| `")]
    for name, part in vars(turnwell.Client("http://127.0.0.1", "x")).items():
        if name not in ("url", "_connection"):
            listed = [re.findall(r"\w+", methods) for names, methods in rows if f"`{name}`" in names]
            methods = {each for each in dir(part) if not each.startswith("_")} - {
                "list",
                "get",
                "create",
                "update",
                "save",
                "delete",
            }
            assert listed, name
            assert {each for row in listed for each in row} == methods, name


@pytest.mark.slow
def test_the_generated_references_are_up_to_date():
    checked = subprocess.run([sys.executable, ROOT / "bin/reference", "--check"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_the_manual_names_only_files_that_exist():
    text = "".join(PAGES[page].read_text() for page in ("architecture.md", "development.md"))
    paths = re.findall(r"`((?:[a-z_]+/)+(?:[a-z_]+\.py)?)`", text)
    assert len(paths) > 50
    assert [path for path in paths if not (ROOT / path).exists()] == []


def prose_of(path):
    return re.sub(r"^ *```.*?^ *```$", "", path.read_text(), flags=re.MULTILINE | re.DOTALL)


def links_in(path):
    """Each relative one, as its file and its anchor."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(path))
    return [((path.parent / file).resolve() if file else path, anchor) for file, anchor in found]


def anchors_in(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page}: {file.name}#{anchor}"
        for page, path in PAGES.items()
        for file, anchor in links_in(path)
        if not file.exists() or (anchor and anchor not in anchors_in(file))
    ]
    assert broken == []


def test_the_index_has_every_page():
    listed = {file.name for file, _ in links_in(PAGES["README.md"])}
    assert PAGES.keys() - listed == {"README.md", "../README.md"}


def monitoring_rows(heading):
    section = PAGES["operations.md"].read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|") and "`" in line]


def test_the_docs_have_every_metric_and_no_other(db):
    (site := SiteMetrics()).measure_site()
    own = metrics.REQUESTS, metrics.REQUEST_TIMES, metrics.TASKS, metrics.TASK_FAILURES, metrics.BACKLOG
    families = [
        *(family for each in (*own, Health("web", SimpleNamespace(up_since=None), 1)) for family in each.collect()),
        *metrics.watcher_metrics(Watcher()),
        *metrics.sweep_metrics(PeriodicRunner([])),
        *site.recent(),
    ]
    listed = {f"turnwell_{name}" for row in monitoring_rows("Metrics") for name in re.findall(r"\w+", row[-3])}
    assert listed == {each.name + ("_total" if each.type == "counter" else "") for each in families}


def test_the_docs_have_every_alert_with_its_severity():
    groups = yaml.safe_load((ROOT / "deploy/chart/files/alerts.yaml").read_text())["groups"]
    listed = {"Turnwell" + name.strip("` "): severity.strip() for name, severity, *_ in monitoring_rows("Alerts")}
    assert listed == {rule["alert"]: rule["labels"]["severity"] for group in groups for rule in group["rules"]}


def test_every_excuse_is_for_an_example_that_is_there():
    texts = [each.text for page in PAGES for each in examples_in(page)]
    assert [words for words in ELSEWHERE if not any(text.startswith(words) for text in texts)] == []


def test_the_limits_on_a_body_are_the_codes(settings):
    def size(count):
        return f"{count // 2**20} MiB" if count >= 2**20 else f"{count // 1024} KiB"

    limits = [
        f"{size(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)} and {documents.MAX_JSON_VALUES:,} values",
        f"values, nested {documents.MAX_DEPTH} deep",
        f"over {size(settings.LARGE_BODY)} in turns, of up to {large_requests.MAX_TURN_SECONDS} seconds each",
        f"headers | {size(header_limit.MAX_HEAD)}",
        f"{schema.MAX_ITEMS:,} together",
        f"{size(schema.MAX_SPLIT)} in one request",
        f"{size(body_limits.MAX_FORM)} and {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:,} fields, "
        f"with {body_limits.MAX_ESCAPES:,}",
        f"{size(documents.FILE_LIMITS.size)}. With its aliases expanded: {documents.FILE_LIMITS.values:,} values",
        f"{size(documents.MAX_EXPANDED)} of text",
        f"{size(documents.SERVER_LIMITS.size)} and {documents.SERVER_LIMITS.values:,} values",
    ]
    assert [each for each in limits if each not in PAGES["api.md"].read_text()] == []
