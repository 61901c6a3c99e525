"""What went into each workload, side by side: parameters, arguments, variables and settings."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from experiments.models import Label
from tenants.auth.contents import HIDDEN
from turnwell.quantities import format_cpu, format_duration, format_memory
from workloads.models import Workload

_OPTION = re.compile(r"--[A-Za-z][\w.-]*")
_ASSIGNMENT = re.compile(r"((?:--|\+{0,2})[A-Za-z][\w./-]*)=(.*)", re.DOTALL)  # --lr=0.1, or Hydra's lr=0.1
_LOOKS_LIKE_OPTION = re.compile(r"--?[A-Za-z].*|--", re.DOTALL)
_WITHOUT_VALUE = "(given)"


class InputKind(StrEnum):
    PARAMETER = "parameter"
    ARGUMENT = "argument"
    VARIABLE = "variable"
    SETTING = "setting"


@dataclass(frozen=True)
class Input:
    kind: InputKind
    name: str
    values: list[str | None]  # one for each workload, and None where it has no such input
    differs: bool


def compare_inputs(workloads: Sequence[Workload], reads_contents: Callable[[Workload], bool]) -> list[Input]:
    """The workloads must come with their project, pool and code, and with their relations prefetched."""
    parameters = _inputs_of(InputKind.PARAMETER, _parameters_of(workloads, reads_contents))
    commands = [_split_command([*workload.command, *workload.args]) for workload in workloads]
    arguments = _inputs_of(InputKind.ARGUMENT, [named for named, _ in commands])
    programs = zip(workloads, commands, _distinctive_lines([workload.script for workload in workloads]), strict=True)
    settings = [
        {"command": shlex.join(rest), "script": script, **_settings_of(workload)}
        for workload, (_, rest), script in programs
    ]
    return [
        *parameters,
        *_without_repeats(arguments, parameters),
        *_compare_variables(workloads, [reads_contents(workload) for workload in workloads]),
        *_inputs_of(InputKind.SETTING, [{name: value for name, value in own.items() if value} for own in settings]),
    ]


def _inputs_of(kind: InputKind, mappings: Sequence[Mapping[str, str]]) -> list[Input]:
    inputs = []
    for name in dict.fromkeys(name for mapping in mappings for name in mapping):
        values = [mapping.get(name) for mapping in mappings]
        inputs.append(Input(kind, name, values, differs=len(set(values)) > 1))
    return inputs


def _parameters_of(workloads: Sequence[Workload], reads_contents: Callable[[Workload], bool]) -> list[dict[str, str]]:
    """A task's own values come first. Where several of a workload's runs have a parameter, the earliest's counts."""
    by_workload: dict[int, dict[str, str]] = {workload.pk: {} for workload in workloads}
    for task in workloads:
        if task.is_task:
            values = task.parameters if reads_contents(task) else {}
            by_workload[task.pk] |= values or {"index": str(task.array_index)}
    labels = Label.objects.filter(run__workload__in=list(by_workload), kind=Label.Kind.PARAM).order_by("run", "pk")
    for workload_id, name, value in labels.values_list("run__workload", "key", "value"):
        by_workload[workload_id].setdefault(name, value)
    return list(by_workload.values())


def _split_command(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns the named arguments, and the remaining words.

    A short option remains, because nothing tells `-n 4` from `python -u train.py`.
    """
    named: dict[str, list[str]] = {}
    rest = []
    remaining = list(reversed(words))
    while remaining:
        word = remaining.pop()
        assignment = _ASSIGNMENT.fullmatch(word)
        if assignment:
            named.setdefault(assignment[1], []).append(assignment[2])
        elif _OPTION.fullmatch(word):
            has_value = remaining and not _LOOKS_LIKE_OPTION.fullmatch(remaining[-1])
            named.setdefault(word, []).append(remaining.pop() if has_value else _WITHOUT_VALUE)
        else:
            rest.append(word)
    return {name: " ".join(values) for name, values in named.items()}, rest


def _without_repeats(arguments: Sequence[Input], parameters: Sequence[Input]) -> list[Input]:
    """Leaves out an argument that the program has also logged as a parameter, such as `--batch-size`."""

    def identity(row: Input) -> tuple[object, ...]:
        return row.name.lstrip("-+").replace("-", "_"), *row.values

    logged = set(map(identity, parameters))
    return [argument for argument in arguments if identity(argument) not in logged]


def _distinctive_lines(scripts: Sequence[str]) -> list[str]:
    """Each script without the lines that all have, if what is left still tells the scripts apart."""
    if len(set(scripts)) < 2:
        return list(scripts)
    shared = set.intersection(*(set(script.splitlines()) for script in scripts))
    own = ["\n".join(line for line in script.splitlines() if line not in shared) for script in scripts]
    return own if len(set(own)) == len(set(scripts)) else list(scripts)


def _compare_variables(workloads: Sequence[Workload], are_readable: Sequence[bool]) -> list[Input]:
    """A hidden value takes no part in the comparison, or the reader could test a guess at it."""
    variables = []
    for workload, is_readable in zip(workloads, are_readable, strict=True):
        of_launcher = workload.launcher["env"] if workload.launcher else {}
        own = workload.env | {f"{name} (launcher)": value for name, value in of_launcher.items()}
        variables.append(own if is_readable else dict.fromkeys(own, HIDDEN))
    inputs = []
    for row in _inputs_of(InputKind.VARIABLE, variables):
        readable = {value for value, is_readable in zip(row.values, are_readable, strict=True) if is_readable}
        is_known_to_differ = None in row.values or len(readable) > 1
        if is_known_to_differ or all(are_readable):
            inputs.append(row)
    return inputs


def _settings_of(workload: Workload) -> dict[str, str]:
    return {
        "launcher": workload.launcher_text,
        "image": workload.image,
        "code": workload.code.key if workload.code else "",
        "commits": ", ".join(f"{source} {commit}" for source, commit in sorted(workload.commits.items())),
        "data": ", ".join(mount.name for mount in workload.mounts),
        "resume_from": workload.resume_from.key if workload.resume_from else "",
        "inputs": ", ".join(str(row.reference) for row in workload.named_inputs),
        "working_dir": workload.working_dir,
        "framework": workload.framework,
        "workers": str(workload.workers),
        "gpus": str(workload.gpus_per_worker),
        "gpu_memory": format_memory(workload.gpu_memory) if workload.gpu_memory else "",
        "within": workload.within,
        "cpu": format_cpu(workload.cpu) if workload.cpu else "",
        "memory": format_memory(workload.memory) if workload.memory else "",
        "disk": format_memory(workload.disk) if workload.disk else "",
        "time_limit": format_duration(workload.time_limit) if workload.time_limit else "",
        "pool": workload.pool.name,
        "project": workload.project.name,
    }
