"""An organisation's first day by the command line alone, from an empty portal.

The nodes' image has neither JupyterLab nor a training framework, so steps 12, 14 and 15 run on the local backend.
"""

import json
import re
import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import boto3
import httpx
import pytest

from tests.support.cluster import GPU, IMAGE
from tests.support.docs import Reader, example
from tests.support.portals import ROOT, Demo, RemoteCaller
from tests.support.providers import RealProviders
from tests.support.storage import Provisioner
from tests.support.waiting import eventually, service

NEMO = "nvcr.io/nvidia/nemo:25.02"
NCCL = "all_reduce_perf_mpi -b 1G -e 16G -f 2 -g 8"
POOL = "H100_NVLINK_80GB"
SMALL = "--cpu 100m --memory 400Mi"
PROGRAMS = ROOT / "tests" / "programs"


def terminal(caller):
    def run(line, **options):
        output = caller.cli(*shlex.split(line), **options).stdout
        return json.loads(output) if "--json" in line else output

    return run


def empty(folder, *arguments, **variables):
    (folder / "site.json").write_text("{}")
    return Demo(folder, **variables).start("--site", folder / "site.json", *arguments)


def signed_in(portal, email):
    """Only the code's page is not the terminal's."""
    link = portal.admin.cli("person", "sign-in-link", email).stdout.strip()
    with httpx.Client(base_url=portal.url) as browser, RemoteCaller(portal, "").start("login", portal.url) as login:
        browser.get(link)
        csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get("/login/").text)[1]
        browser.post(
            "/login/", data={"csrfmiddlewaretoken": csrf, "code": login.stderr.readline().split()[-1], "allow": ""}
        )
        assert email in login.stdout.read()
    return RemoteCaller(portal, "")  # with no token of its own, a command reads the saved login


@pytest.fixture
def storage(cluster):
    yield (provisioner := Provisioner(cluster))
    provisioner.closing.set()
    for claim in provisioner.claims():
        if key := claim["metadata"].get("labels", {}).get("turnwell/installation"):
            cluster.clear(key)


def set_up(portal, storage):
    admin = terminal(portal.admin)
    admin("access set allow=127.0.0.0/8")
    with closing(RealProviders(portal.folder, portal.url)) as providers:
        admin("secret set sso", stdin=providers.secret)
        sso = f"issuer={providers.url}/oidc client_id=turnwell client_secret=sso"
        admin(f"provider set company domains=company.example {sso}")
        admin("provider check company")

    eventually(lambda: POOL in admin("suggest-pools"))
    [suggested] = [each for each in admin("suggest-pools --json") if each["pool"]["name"] == POOL]
    assert (suggested["nodes"], suggested["node"]) == (5, {"gpus": 8, "cpu": "96", "memory": "768Gi", "disk": None})
    admin("apply -f -", stdin=admin("suggest-pools"))
    [real] = [each["name"] for each in admin("pool list --json") if each["name"] != POOL]
    admin(f"pool set {real} grace_period=1s")

    quota = f"quota.{POOL}.guaranteed=32 quota.{real}.guaranteed=32"
    admin(f"department set default quota.{POOL}.guaranteed=8")
    admin(f"department create science {quota}")
    token = admin("service-account create dean --role department-admin --department science").strip()
    head = terminal(RemoteCaller(portal, token))
    head(f"project create llm department=science quota.{POOL}.guaranteed=33", status=1)
    head(f"project create llm department=science {quota}")
    head("role grant researcher --group scientists --project llm")
    head("role grant researcher --email member@company.example --project llm")

    head("credential set ngc --kind ngc --department science", stdin="made-up")
    head(f"environment set nemo department=science image={NEMO} use=standard")
    head(f"environment set nemo-distributed department=science image={NEMO} use=distributed")
    head("preset set h100-8g department=science gpus=8 cpu=90 memory=700Gi")
    head("preset set cpu department=science cpu=100m memory=400Mi")
    volume = f"--size 1000Gi --storage-class {storage.name} --region ORD1 --label team=nlp"
    head(f"data set finetune-gpt-neox --department science {volume}")
    eventually(lambda: head("data show finetune-gpt-neox --json")["state"] == "ready", 120)
    head("data set finetune-gpt-neox --size 2000Gi")
    eventually(lambda: "2000Gi" in [each["spec"]["resources"]["requests"]["storage"] for each in storage.claims()], 90)
    # No pool with pretend GPUs passes its test.
    assert [step["name"] for step in admin("checklist --json") if not step["done"]] == ["pool-test"]
    assert admin("apply -f -", stdin=admin("export")) == "No changes.\n"
    return real


@pytest.mark.cluster
@pytest.mark.nodes
@pytest.mark.sso
def test_onboarding_steps_2_to_11_and_13(cluster, portal_kubeconfig, pretend, storage, tmp_path):
    def accepted(key, count):
        """The containers of work that needs GPUs and a vendor's image, which is then cancelled."""
        pods = eventually(lambda: len(found := cluster.pods(key)) == count and found, 120, every=0.5)
        member(f"cancel {key}")

        def is_gone():
            for pod in cluster.pods(key):
                if pod["metadata"].get("deletionTimestamp"):
                    pretend.let_go(pod)
            return portal.admin.workload(key)["state"] == "cancelled"

        eventually(is_gone, 180, every=0.5)
        return [pod["spec"]["containers"][0] for pod in sorted(pods, key=lambda pod: pod["metadata"]["name"])]

    for _ in range(5):
        pretend.add(labels={"gpu.nvidia.com/class": POOL})
    with empty(tmp_path, "--kubeconfig", portal_kubeconfig, TURNWELL_HELPER_IMAGE=IMAGE) as portal:
        real = set_up(portal, storage)
        member = terminal(signed_in(portal, "member@company.example"))
        member("kubeconfig llm -o llm.kubeconfig")
        kubectl = [cluster.folder.parent / "tools/bin/kubectl", "--kubeconfig", tmp_path / "llm.kubeconfig"]
        subprocess.run([*kubectl, "get", "pods"], check=True)

        (code := tmp_path / "code").mkdir()
        single = member(f"run -d --json --name nccl-test --pool {POOL} --preset h100-8g -- {NCCL}", cwd=code)
        [main] = accepted(single["id"], 1)
        assert (main["image"], main["resources"]["limits"][GPU]) == (NEMO, "8")
        assert " ".join(main["args"]).endswith(NCCL)
        request = example("getting-started.md", "framework: mpi").text
        changes = f"--set project=llm --set environment=nemo-distributed --set pool={POOL}"
        *workers, launcher = accepted(member(f"submit -f - {changes} --json", stdin=request)["id"], 5)
        assert [each["resources"]["limits"][GPU] for each in workers] == ["8"] * 4
        assert "all_reduce_perf_mpi" in launcher["args"]

        (code / "bench.sh").write_text('echo "$@"; exit 3')
        on_cpu = f"--pool {real} --image {IMAGE} {SMALL}"
        assert member(f"run {on_cpu} --gpus 8 -- sh bench.sh {NCCL}", cwd=code, status=3) == f"{NCCL}\n"
        ranks = "mpirun --allow-run-as-root -np 2 --map-by node --bind-to none printenv TURNWELL_WORKER"
        gang = f"--framework mpi --workers 2 --gpus 9 --set 'launcher.command={ranks}' --set launcher.resources=cpu"
        assert {"0", "1"} <= set(member(f"run {on_cpu} {gang} --no-code -- /usr/sbin/sshd -De").splitlines())

        member("files upload code/bench.sh finetune-gpt-neox:")
        assert [each["name"] for each in member("files list finetune-gpt-neox: --json")] == ["bench.sh"]
        assert member("files download finetune-gpt-neox:bench.sh -") == (code / "bench.sh").read_text()

        follow_the_docs_that_need_a_cluster(portal, cluster, storage, on_cpu, code)


def follow_the_docs_that_need_a_cluster(portal, cluster, storage, on_cpu, folder):
    reader, key = (
        Reader(portal.admin, folder),
        terminal(portal.admin)(f"run -d --json {on_cpu} --no-code -- sleep 999")["id"],
    )
    portal.admin.until(key, "running", seconds=420)
    # There is one worker, with no driver. A forwarded port stays open until it is stopped.
    reader.instead = {
        "turnwell exec ID   ": "echo | command turnwell exec ID",
        "ID": key,
        "--worker 2 -- nvidia-smi": "--worker 0 -- true",
    }
    reader.instead[f"turnwell port-forward {key} 6006"] = f"(timeout 5 turnwell port-forward {key} 0:6006 || true)"
    assert "leads to port 6006" in reader.shell(example("workspaces.md", "turnwell exec").text)
    portal.admin.act("cancel", key)

    claim = {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": storage.name,
        "resources": {"requests": {"storage": "1Gi"}},
    }
    cluster.kubectl("create", "namespace", name := f"team-{key}")
    try:
        cluster.api.call(
            "POST", f"/api/v1/namespaces/{name}/persistentvolumeclaims", {"metadata": {"name": "sets"}, "spec": claim}
        )
        reader.instead = {"team-llm": name}
        assert "sets is saved" in reader.shell(example("clusters.md", "namespace bind").text)
        reader.instead["CODE"] = terminal(portal.admin)("namespace policy llm pod-security --json")["consent"]
        assert reader.shell(example("clusters.md", "--consent").text).endswith("is added.\nThe policy is taken off.\n")
    finally:
        cluster.kubectl("delete", "namespace", name, "--wait=false")


@pytest.mark.research
def test_onboarding_steps_12_14_and_15(s3, shared_data, tmp_path):
    store = boto3.client("s3", endpoint_url=s3.endpoint, **{f"aws_{name}": key for name, key in s3.keys.items()})
    for bucket in "first-day", "first-day-sets":
        store.create_bucket(Bucket=bucket)
    store.put_object(Bucket="first-day-sets", Key="set.csv", Body=b"made,up\n")
    where = s3.endpoint.replace("://", "://{access_key_id}:{secret_access_key}@".format(**s3.keys))
    with empty(tmp_path, TURNWELL_CHECKPOINT_BUCKET=f"{where}/first-day") as portal:
        admin, quota = terminal(portal.admin), "quota.A40.guaranteed=4"
        admin("pool create A40 node.gpus=4")
        admin(f"department set default {quota}")
        admin(f"project create llm {quota}")
        admin("role grant researcher --email member@company.example --project llm")
        quiet = "env.MLFLOW_DISABLE_TELEMETRY=true env.DO_NOT_TRACK=1 env.HF_HUB_OFFLINE=1 env.OMP_NUM_THREADS=1"
        admin(f"environment set default env.PATH={service('RESEARCH')}/bin:/usr/bin:/bin {quiet}")
        admin("data set disk --project llm --size 1Gi")
        member = terminal(signed_in(portal, "member@company.example"))

        workspace = "project: llm\nkind: workspace\nenvironment: default\ntool: jupyter\ndata: disk"
        key = member("submit -f - --json", stdin=workspace)["id"]
        eventually(lambda: "Jupyter Server" in member(f"logs {key}"), 180, every=1)
        address = store.generate_presigned_url("get_object", {"Bucket": "first-day-sets", "Key": "set.csv"})
        member(f"""exec {key} -- sh -c 'curl -sf "$0" -o ~/disk/set.csv' '{address}'""", stdin="")
        assert member("files download disk:set.csv -") == "made,up\n"
        archive = member("files download disk: - --tar")
        assert ("set.csv\0" in archive, "made,up\n\0" in archive) == (True, True)
        member(f"cancel {key}")

        file = Path(shared_data, "determined", "33_single_fashion_mnist.yaml")
        changes = "--set resources.resource_pool=A40 --set records_per_epoch=3200"  # as many as the stand-in has
        single = member(f"experiment create {file} {PROGRAMS}/keras_trial --project llm {changes} --wait --json")
        trial = single["best_trial"]["id"]
        assert member(f"metrics {trial} val_accuracy --json")["points"][-1][1] > 0.8
        [checkpoint] = member(f"checkpoint list {single['id']} --json")
        stored = store.list_objects_v2(Bucket="first-day", Prefix=f"llm/{trial}/")["Contents"]
        assert any(each["Key"].endswith(f"{checkpoint['name']}/metadata.json") for each in stored)

        options = "--output_dir $TURNWELL_CHECKPOINT_DIR --learning_rate {{lr}} "
        options += "--max_steps 20 --eval_strategy steps --eval_steps 20 --save_steps 20 --report_to mlflow"
        config = {
            "entrypoint": f"python finetune.py {options}",
            "hyperparameters": {"lr": {"type": "categorical", "vals": [1e-7, 1e-2]}},
            "searcher": {"name": "grid", "metric": "eval_loss"},
        }
        search = member(
            f"experiment create - {PROGRAMS}/hugging_face --project llm --wait --json", stdin=json.dumps(config)
        )
        assert member(f"model register tuned {search['id']} --json")["hyperparameters"] == {"lr": 1e-2}
