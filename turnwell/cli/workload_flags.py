"""The flags with which `turnwell run` sets a workload's fields.

A field needs no entry here to work, since `--set` and a workload file reach every field. Add it to `WORKLOAD_FLAGS` to
give it a flag, and to `LIST_FIELDS` if its value is a list of words.
"""

from typing import NamedTuple

import click

from turnwell.cli.options import combine_options

LIST_FIELDS = "data", "pool", "credentials", "share", "outputs", "after", "inputs"


class WorkloadFlag(NamedTuple):
    names: str  # The flag's spellings, separated by spaces.
    path: str  # The dotted path of the field in a workload file.
    help: str
    metavar: str | None = None

    @property
    def parameter(self) -> str:
        """The name under which the command's function receives the value."""
        return self.path.rpartition(".")[2]

    @property
    def is_repeatable(self) -> bool:
        return self.path in (*LIST_FIELDS, "env", "each", "labels")


WORKLOAD_FLAGS = [
    WorkloadFlag(
        "--gpus", "resources.gpus", "The GPUs of each worker, or a part of one such as 0.25. Default: 0.", "N"
    ),
    WorkloadFlag(
        "--gpu-memory",
        "resources.gpu_memory",
        "The least memory of each GPU, such as 40GB. Without --gpus, it gets as little of one GPU as has that much.",
        "SIZE",
    ),
    WorkloadFlag("--cpu", "resources.cpu", "The CPUs of each worker, such as 4 or 500m.", "N"),
    WorkloadFlag("--memory", "resources.memory", "The memory of each worker, such as 16Gi.", "SIZE"),
    WorkloadFlag("--disk", "resources.disk", "The local disk of each worker, such as 100Gi.", "SIZE"),
    WorkloadFlag(
        "--preset",
        "resources.preset",
        "A named size for each worker. The flags for single resources override it.",
    ),
    WorkloadFlag(
        "-p --project",
        "project",
        "The project to run in. Default: TURNWELL_PROJECT, your profile's, or the only one in which you may submit.",
    ),
    WorkloadFlag("--pool", "pool", "The pool to run in. Repeat it to name several, in order of preference."),
    WorkloadFlag(
        "--environment",
        "environment",
        "The environment to use. Default: your profile's or, on a cluster, the one named default or the only one.",
    ),
    WorkloadFlag("--image", "image", "A container image, in place of an environment."),
    WorkloadFlag("--name", "name", "The workload's name. Default: the command's first two words."),
    WorkloadFlag("--workers", "workers", "How many copies of the command start together. Default: 1.", "N"),
    WorkloadFlag(
        "--within", "within", "A level of the pool's topology. All workers lie in one of its domains.", "LEVEL"
    ),
    WorkloadFlag(
        "--array",
        "array",
        "Run a task for each index, in Slurm's form, such as 0-99%10. Each has $TURNWELL_ARRAY_INDEX.",
        "INDEXES",
    ),
    WorkloadFlag(
        "--each",
        "each",
        "Run a task for each value, which takes the place of {{NAME}}. Repeat it for every combination.",
        "NAME=A,B",
    ),
    WorkloadFlag("--max-running", "max_running", "How many of those tasks may run at once. Default: all.", "N"),
    WorkloadFlag("--framework", "framework", "How the workers find each other: torch, mpi, ray or slurm."),
    WorkloadFlag(
        "-e --env",
        "env",
        "Set a variable. Without a value, it keeps the one that it has here. Repeatable.",
        "NAME[=VALUE]",
    ),
    WorkloadFlag("--pip", "pip", "A requirements file to install on top of the image, before the command.", "FILE"),
    WorkloadFlag("--data", "data", "A data source to mount, with an optional path. Repeatable.", "SOURCE[:PATH]"),
    WorkloadFlag("--credential", "credentials", "A stored credential to give to the workload. Repeatable."),
    WorkloadFlag(
        "--outputs", "outputs", "Files to keep after the run. Repeatable. Default: all that are new or changed.", "GLOB"
    ),
    WorkloadFlag("--resume-from", "resume_from", "Start with the checkpoints and outputs of that workload.", "ID"),
    WorkloadFlag(
        "--after",
        "after",
        "Start once that work has succeeded. ID:failed and ID:ended wait for those. Repeatable.",
        "ID",
    ),
    WorkloadFlag(
        "--input",
        "inputs",
        "Files to place under $TURNWELL_INPUTS_DIR: outputs:ID, checkpoints:ID or model:NAME@VERSION. Repeatable.",
        "KIND:SOURCE",
    ),
    WorkloadFlag("--label", "labels", "A label, for search and chargeback. Repeatable.", "KEY=VALUE"),
    WorkloadFlag("--priority", "priority", "The priority within the project: low, normal or high."),
    WorkloadFlag("--time-limit", "time_limit", "The most running time, over all attempts, such as 4h.", "TIME"),
    WorkloadFlag("--template", "template", "A template to start from."),
]

workload_options = combine_options(
    *(
        click.option(
            *flag.names.split(), flag.parameter, multiple=flag.is_repeatable, metavar=flag.metavar, help=flag.help
        )
        for flag in WORKLOAD_FLAGS
    )
)
