"""`turnwell convert` on sbatch scripts, Kubernetes Jobs and Run:ai's workloads. It needs no portal."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.waiting import service
from turnwell.arrays import parse_array
from turnwell.cli import main
from turnwell.cli.sbatch import ScriptSubmission
from turnwell.cli.workload_flags import WORKLOAD_FLAGS
from turnwell.documents import read_document
from turnwell.slurm.scripts import convert_script
from workloads.specs.workloads import PartialWorkload

LONG_NAMES = {"N": "nodes", "n": "ntasks", "c": "cpus-per-task", "t": "time", "a": "array", "G": "gpus"}


def convert(data):
    result = CliRunner().invoke(main, ["convert", "-", "--json"], input=data, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    converted = json.loads(result.stdout)
    PartialWorkload.parse(converted["workload"])
    return converted["workload"], converted["warnings"]


def script_of(*options):
    return "#!/bin/bash\n" + "".join(f"#SBATCH {option}\n" for option in options) + "srun python train.py\n"


def spellings(text):
    yield text
    yield "\ufeff" + text.replace("\n", "\r\n")
    yield re.sub(r"(--[\w-]+)=", r"\1 ", text)
    yield re.sub(r"#SBATCH -([NnctaG]) ?", lambda match: f"#SBATCH\t--{LONG_NAMES[match[1]]}=", text)
    for letter, name in LONG_NAMES.items():
        text = re.sub(f"--{name}[= ]", f"-{letter}", text)
    yield text


def test_public_scripts_read_as_slurm_reads_them_in_any_spelling():
    cases = [json.loads(line) for line in Path(service("DATA"), "sbatch.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        expected = dict(case["expected"])
        array = expected.pop("array")
        for text in spellings("\n".join(["#!/bin/bash", *case["directives"], "hostname\n"])):
            workload, _ = convert(text.encode())
            resources = workload["resources"]
            read = {
                "workers": workload["workers"],
                "gpus": resources["gpus"],
                "cpu": resources.get("cpu"),
                "memory_mib": int(resources.get("memory", "0Mi").removesuffix("Mi")) or None,
                "time_limit_s": int(workload.get("time_limit", "0s").removesuffix("s")) or None,
            }
            if expected["workers"] is None:  # Slurm may choose, so what goes by the node is open too
                read |= {name: None for name, value in expected.items() if value is None}
            assert read == expected, text
            assert bool(array) == ("array" in workload)
            if array:
                indexes = parse_array(workload["array"])
                assert (indexes.indexes, indexes.max_running) == (
                    parse_array(array["indexes"]).indexes,
                    array["at_once"],
                )


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        (["-t 3:00"], {"time_limit": "180s"}),
        (["-t 2-12", "--no-requeue"], {"time_limit": "216000s", "preemptible": False}),
        (["-N2-4 -G8 --mem-per-gpu=1g"], {"workers": 2, "resources": {"gpus": 4, "memory": "4096Mi"}}),
        (["-n8 --tasks-per-node=4 --gpus-per-task=1"], {"workers": 2, "resources": {"gpus": 4, "cpu": 4}}),
        (["--gres=gpu:a100", "--cpus-per-g=6 --tmp=1T"], {"resources": {"gpus": 1, "cpu": 6, "disk": "1048576Mi"}}),
        (["--gres=mps:30"], {"resources": {"gpus": 0.3}}),
        (["-N2 --gres=mps:30"], {"resources": {"gpus": 1}}),
        (["--gres=shard:2"], {"resources": {"gpus": 1}}),
        (["--gres=gpu:a100_1g.10gb:1"], {"resources": {"gpu_memory": "10GB"}}),
        (["--gpus=2 --gres=gpumem:20g"], {"resources": {"gpus": 2, "gpu_memory": "20480Mi"}}),
        (["-d afterok:a1:b2,afterany:c3"], {"after": ["a1", "b2", "c3:ended"]}),
        (["--out='a #b' --export=ALL,LR=1 # it's"], {"env": {"SBATCH_OUTPUT": "a #b", "LR": "1"}}),
        (["-D ./runs/"], {"working_dir": "/code/runs"}),
    ],
)
def test_directives_become_fields(options, fields):
    workload, _ = convert(script_of(*options))
    assert {name: workload[name] for name in fields} == fields


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--time=soon", "Write minutes"),
        ("--begin=16:00", "cannot wait for a time"),
        ("--array=0-99999", "limit"),
        ("--dependency=singleton", "Only afterok"),
        ("--nodse=2", "nodes"),
        ("--gpus-per=2", "could be"),
        ("--gres=gpu:a:1,gpu:b:1", "one type"),
        ("-J 'open", "quote"),
        ("--mem", "needs a value"),
        ("hetjob", "one size"),
    ],
)
def test_what_cannot_be_honoured_is_a_problem_with_its_line_of_which_convert_only_warns(option, cause):
    [problem] = convert_script(script_of("-N 1", option), file_name="job").problems
    assert problem.startswith("Line 3: ")
    assert cause in problem
    assert problem in convert(script_of("-N 1", option))[1]


def test_what_has_no_meaning_is_named_and_the_script_stays_as_it_is():
    script = script_of("--qos=long", "-p gpu") + "module load cuda\n# sbatch me\nconda activate x\n#SBATCH -N 9\n"
    workload, warnings = convert(script)
    assert workload["script"] == script
    for warning, words in zip(warnings, ["--qos", "module load", "conda activate", "Line 8", "gpu"], strict=True):
        assert words in warning
    printed = CliRunner().invoke(main, ["convert", "-"], input=script).stdout
    assert read_document(printed.encode())["script"] == script


def test_a_clusters_folders_are_named_unless_the_script_sets_them():
    body = 'WORKDIR=.\ncd "$WORKDIR" ${WORK:-.}\n# $STORE\nrm -rf ${SCRATCH}/* $SCRATCH $PROJECT_NAME\n'
    [warning] = convert(script_of() + body)[1]
    assert warning.startswith("Line 6: $SCRATCH is empty here")


@pytest.mark.parametrize(("mode", "sent"), [(0o755, "elsewhere"), (0o1777, "code")])
def test_a_script_takes_its_own_folder_along_unless_that_is_shared_as_tmp_is(tmp_path, monkeypatch, mode, sent):
    for name in "code", "elsewhere":
        (tmp_path / name).mkdir()
    script = tmp_path / "elsewhere/job"
    script.write_text(script_of())
    script.parent.chmod(mode)
    monkeypatch.chdir(tmp_path / "code")
    flags = {flag.parameter: None for flag in WORKLOAD_FLAGS}
    assert ScriptSubmission(str(script), script.read_bytes(), (), flags, ()).folder_to_send() == tmp_path / sent


def test_a_kubernetes_job():
    workload, warnings = convert("""
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completions: 10
  parallelism: 2
  activeDeadlineSeconds: 60
  backoffLimit: 0
  template:
    spec:
      volumes: [{name: data}]
      containers:
        - image: nvcr.io/nvidia/pytorch:24.01-py3
          command: [python, train.py, "--lr=$(LR)"]
          env: [{name: LR, value: "0.1"}, {name: KEY, valueFrom: {secretKeyRef: {name: a, key: b}}}]
          resources: {requests: {cpu: 500m}, limits: {memory: 1Gi, nvidia.com/gpu: 2}}
""")
    assert workload["command"] == ["python", "train.py", "--lr=0.1"]
    assert workload["resources"] == {"gpus": 2, "cpu": 0.5, "memory": "1024Mi"}
    assert (workload["array"], workload["time_limit"]) == ("0-9%2", "60s")
    assert all(word in " ".join(warnings) for word in ("KEY", "volumes"))


@pytest.mark.parametrize(
    ("annotations", "limits", "resources", "warning"),
    [
        ("gpu-fraction: '0.5'", "", {"gpus": 0.5}, ""),
        ("gpu-fraction: '0.125'", "", {"gpus": 0.13}, "0.125 is rounded up to 0.13"),
        ("gpu-fraction: '0.5', gpu-fraction-num-devices: '2'", "", {"gpus": 2}, "2 whole ones"),
        ("gpu-memory: '4000'", "", {"gpu_memory": "4000Mi"}, ""),
        ("", "nvidia.com/mig-3g.40gb: 1", {"gpu_memory": "40GB"}, ""),
        ("", "nvidia.com/mig-1g.5gb: 2", {"gpus": 2, "gpu_memory": "5GB"}, "2 slices become 2 GPUs"),
    ],
)
def test_a_pods_part_of_a_gpu_or_slice_is_kept(annotations, limits, resources, warning):
    workload, warnings = convert(f"""
kind: Pod
metadata: {{annotations: {{{annotations}}}}}
spec: {{containers: [{{image: ubuntu, resources: {{limits: {{{limits}}}}}}}]}}
""")
    assert workload["resources"] == resources
    assert [warning in text for text in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("field", "value", "resources"),
    [
        ("gpu", "0.25", {"gpus": 0.25}),
        ("gpuMemory", "8G", {"gpu_memory": "8G"}),
        ("migProfile", "1g.5gb", {"gpu_memory": "5GB"}),
    ],
)
def test_runais_part_of_a_gpu_or_slice_is_kept(field, value, resources):
    workload, warnings = convert(f"kind: TrainingWorkload\nspec: {{{field}: {{value: '{value}'}}}}")
    assert (workload["resources"], warnings) == (resources, [])


def test_a_distributed_workload_of_runai_counts_its_master():
    workload, warnings = convert("""
apiVersion: run.ai/v2alpha1
kind: DistributedWorkload
metadata: {name: train, labels: {project: vision}}
spec:
  image: {value: ubuntu}
  command: {value: torchrun train.py}
  workers: {value: 3}
  gpuDevices: {value: 8}
  environment: {items: {LR: {value: "0.1"}}}
  hostIpc: {value: true}
""")
    assert (workload["workers"], workload["framework"], workload["resources"]) == (4, "torch", {"gpus": 8})
    assert (workload["command"], workload["env"]) == (["torchrun", "train.py"], {"LR": "0.1"})
    assert all(word in " ".join(warnings) for word in ("hostIpc", "vision"))


@pytest.mark.parametrize("text", ["kind: Service", "kind: Job\nspec: {template: 3}", ""])
def test_another_file_is_refused(text):
    result = CliRunner().invoke(main, ["convert", "-"], input=text, catch_exceptions=False)
    assert (result.exit_code, "standard input: " in result.output) == (1, True)
