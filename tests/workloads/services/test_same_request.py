"""A request means the same however it is made. Seeded random requests go every way, and come back unchanged."""

import os
import shlex
from random import Random

import pytest

from tests.support.forms import send_form, submit_form
from tests.workloads.storage.test_code import send, tar
from turnwell.cli.fields import apply_workload_changes
from turnwell.documents import read_document, write_document
from turnwell.sdk.workloads import WorkloadFields
from workloads.models import Workload, WorkloadGroup
from workloads.specs.workloads import MountSpec, ProgramSpec, ResourcesSpec, WorkloadSpec
from workloads.views.workload_form import WorkloadForm

SEEDS = range(int(os.environ.get("TURNWELL_TEST_REQUESTS", "12")))
SHAPES = 6
PIECES = [
    *"abc \t\n\r\"'\\=$#,;|&<>`{}[]*:-%é雪\x0b\x1b\x85\u2028",
    *("\r\n", "\\n", "\\\n", "null", "no", "1.10", "010", "$TURNWELL_WORKER", "</textarea>", "&amp;", "\nB=2"),
    "-----BEGIN KEY-----\nMII=\n-----END KEY-----\n",
]
GPUS = {"gpu_sharing": True, "gpu_memory": "48Gi", "topology": ["example.com/rack"], "nodes_per_domain": [2]}
SITE = {
    "pools": [{"name": "h100", **GPUS}, {"name": "a40", **GPUS}],
    "environments": [
        {"name": "full", "image": "full:1", "command": ["run", "a b"], "env": {"E": "1\n2"}, "working_dir": "/w"},
        {"name": "lab", "image": "lab:1", "command": "serve", "port": 7000, "keep_entrypoint": True},
    ],
    "presets": [{"name": "one", "gpus": 1, "cpu": 2, "disk": "50Gi"}, {"name": "cpu", "cpu": "500m", "memory": "1Gi"}],
    "data_sources": [{"name": name, "project": "vision", "size": "1Gi"} for name in ("alpha", "beta", "gamma")],
}
# What a workload's row holds besides its request.
NOT_ASKED = {"id", "key", "retry_of_id", "created_at", "ended_at", "state", "reason", "retry_at", "filled_in"}


class RandomRequest:
    def __init__(self, seed, code="a" * 10, ended="b" * 10):
        self.seed, self.dice, self.code, self.ended = seed, Random(seed), code, ended

    def some(self, **fields):
        """The first request of each shape has them all."""
        return {name: value for name, value in fields.items() if self.seed < SHAPES or self.dice.random() < 0.5}

    def several(self, *choices):
        return self.dice.sample(choices, self.dice.randint(1, len(choices)))

    def text(self):
        return "".join(self.dice.choices(PIECES, k=self.dice.randint(0, 5)))

    def words(self):
        return [self.text() for _ in range(self.dice.randint(1, 3))]

    def program(self, resources):
        origin = self.dice.choice([{"environment": name} for name in ("full", "LAB", "nemo")] + [{"image": "own:1"}])
        own = [{"command": ["prog", *self.words()]}, {"script": f"{self.text()}echo{self.text()}"}]
        runs = {} if self.seed >= SHAPES and "environment" in origin else own[self.seed % 2]
        variables = {name: self.text() for name in self.several("A", "E", "b.c")}
        return (
            origin
            | runs
            | self.some(args=self.words(), env=variables, resources=resources, keep_entrypoint=self.seed % 3 == 0)
        )

    def document(self):
        choose = self.dice.choice
        sizes = self.some(preset=choose(["one", "CPU"]), gpus=choose([0, 1]), cpu="1500m", memory="3Gi", disk="9GB")
        if sizes.get("gpus") and self.seed % SHAPES >= 4:  # a workspace
            sizes["gpus"] = 0.25
        if sizes.get("gpus") != 0:
            sizes |= self.some(gpu_memory="10GB")
        mounts = "gamma", {"source": "alpha", "path": "/in put", "read_only": True}, "beta:/b"
        common = self.some(
            name=choose(["no", "1.10", 'a "b" <c> é']),
            pool=self.several("a40", "h100"),
            working_dir="/some where",
            data=self.several(*mounts),
            credentials=self.several("wandb", "shared.hf", "personal.hf"),
            code=self.code,
            outputs=choose([[], ["results/"], ["a b/*.[ch]", "x,y"]]),
            pip=choose([["a>=1,<2", "b[c] ; os_name == 'posix'"], ["a"]]),
            resume_from=self.ended,
            after=choose([f"{self.ended}:ended", [{"id": self.ended, "when": "ended"}]]),
            share=self.several("project", "head@test.example"),
            priority=choose(["low", "high"]),
            preemptible=choose([True, False]),
            time_limit="90m",
            max_restarts=choose([0, 3]),
            grace_period="7s",
            labels={"Cost Centre": "0123", "image": 'a, "b" = <é>', "x.y/z": "no"},
        )
        if "after" in common:
            common |= self.some(inputs=self.several(f"outputs:{self.ended}", f"Old=checkpoints:{self.ended}"))
        return {"project": "vision"} | self.program(sizes) | common | self.shape()

    def shape(self):
        training = self.some(checkpoints="beta", no_output_timeout="10m", workers=2, within="example.com/rack")
        launcher = self.program(self.some(preset="cpu", gpus=0, cpu=3, memory="2Gi", disk="1Gi"))
        each = {"each": {"v": ["1.10", self.text()]}} | self.some(max_running=1, only_indexes="1")
        shapes = [
            training | self.some(array="0-4:2%2"),
            training | {"framework": "torch"} | self.some(processes=2) | each,
            training | {"framework": "mpi", "launcher": launcher},
            training | {"framework": "mpi", "launcher": launcher} | self.some(processes=3),
            {"kind": "workspace"} | self.some(port=6006),
            {"kind": "workspace", "tool": "jupyter"} | self.some(idle_timeout="20m"),
        ]
        return shapes[self.seed % SHAPES]


@pytest.fixture
def request_for(cast):
    cast.admin.apply(**SITE)
    secret = {"kind": "env", "values": {"TOKEN": "x"}}
    for name in "hf", "wandb":
        cast.admin.expect(201, "POST", "credentials/", secret | {"name": name, "project": "vision"})
    cast.owner.expect(201, "POST", "credentials/", secret | {"name": "hf", "personal": True})
    code = send(cast.owner, tar(("a", b"x")), "vision").json()["id"]
    ended = cast.owner.submit(project="vision")
    cast.owner.act("cancel", ended)
    return lambda seed: RandomRequest(seed, code, ended).document()


def stored(workload):
    row = Workload.objects.filter(key=workload["id"]).values().get()
    relations = {field: workload[field] for field in ("after", "inputs")}
    array = WorkloadGroup.objects.filter(pk=row.pop("group_id"))
    relations["array"] = list(array.values("indexes", "only_indexes", "each", "max_running"))
    return {column: value for column, value in row.items() if column not in NOT_ASKED} | relations


def by_shown_command(caller, query):
    """Submits what the form's “As a command” box shows."""
    command = send_form(caller, f"/workloads/new/?{query}", dry_run="").context["as_command"]
    if command.endswith("\nEND OF FILE"):
        document = read_document(command.partition("\n")[2].removesuffix("END OF FILE").encode())
    else:
        document = apply_workload_changes(
            {}, [word for word in shlex.split(command)[2:] if word not in ("\n", "--set")]
        )
    return caller.expect(201, "POST", "workloads/", document)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_random_request_comes_back_unchanged_from_a_file_the_form_a_template_and_a_rerun(cast, request_for):
    owner = cast.owner
    for seed in SEEDS:
        document = request_for(seed)
        first = owner.expect(201, "POST", "workloads/", document)
        key = first["id"]
        owner.act("cancel", key)
        cast.head.expect(201, "POST", "templates/", {"name": f"t{seed}", "project": "vision", "workload": document})
        assert send_form(cast.head, f"/new/template/?from={key}", name=f"s{seed}").status_code == 302
        assert send_form(cast.head, f"/templates/t{seed}/edit/").status_code == 302
        ways = {
            "a file": owner.expect(201, "POST", "workloads/", read_document(write_document(document).encode())),
            "a retry": owner.act("retry", key, 201),
            "the form for running again": submit_form(owner, f"from={key}"),
            "the command that the form shows": by_shown_command(owner, f"from={key}"),
            "a template": owner.expect(201, "POST", "workloads/", {"template": f"t{seed}"}),
            "a template in the form": submit_form(owner, f"template=t{seed}"),
            "a saved template": owner.expect(201, "POST", "workloads/", {"template": f"s{seed}"}),
        }
        rerun = owner.expect(201, "POST", f"workloads/{key}/rerun/", {})
        ways["the form, after a rerun"] = submit_form(owner, f"from={rerun['id']}")
        for way, again in ways.items():
            assert stored(again) == stored(first), f"seed {seed}, by {way}"


def test_a_random_request_comes_back_unchanged_after_its_environments_and_presets_are_deleted(cast, request_for):
    made = [cast.owner.expect(201, "POST", "workloads/", request_for(seed)) for seed in SEEDS]
    for workload in made:
        cast.owner.act("cancel", workload["id"])
    for route in "environments/full", "environments/lab", "presets/one", "presets/cpu":
        cast.admin.expect(204, "DELETE", f"{route}/")
    cast.admin.expect(200, "PATCH", "environments/nemo/", {"image": "newer", "env": {"NEW": "1"}})
    for seed, first in zip(SEEDS, made, strict=True):
        assert stored(cast.owner.act("retry", first["id"], 201)) == stored(first), f"seed {seed}"
        assert stored(submit_form(cast.owner, f"from={first['id']}")) == stored(first), f"seed {seed}"


def test_every_field_of_a_request_is_in_the_random_requests_the_form_and_the_sdk():
    documents = [RandomRequest(seed).document() for seed in range(12)]
    launchers = [document["launcher"] for document in documents if "launcher" in document]
    sizes = [document.get("resources", {}) for document in documents]
    mounts = [mount for document in documents for mount in document.get("data", []) if isinstance(mount, dict)]
    fields = set(WorkloadSpec.model_fields)
    assert set().union(*documents) == fields - {"template"}, "add the field to RandomRequest"
    for entry, samples in (ProgramSpec, launchers), (ResourcesSpec, sizes), (MountSpec, mounts):
        assert set().union(*samples) == set(entry.model_fields), "add the field to RandomRequest"
    in_form = {(field.path or name).partition(".")[0] for name, field in WorkloadForm.base_fields.items()}
    assert in_form == fields - {"template"}
    assert set(WorkloadFields.__annotations__) == fields - {"code"}
