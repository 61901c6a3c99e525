"""Turns an sbatch script into a workload file with `framework: slurm`. The script itself stays as it is."""

import posixpath
import re
from collections.abc import Callable, Mapping
from math import ceil
from typing import Any, TypeVar

from turnwell.arrays import parse_array
from turnwell.conversions.gpus import memory_of_slice, round_up_gpus
from turnwell.conversions.result import Conversion
from turnwell.labels import parse_value
from turnwell.quantities import WHOLE_GPU, as_gpus
from turnwell.slurm.directives import Directive, read_header
from turnwell.slurm.values import parse_count, parse_gpus, parse_mib, parse_signal, parse_time

Value = TypeVar("Value")

_CONDITIONS = {"afterok": "", "afternotok": ":failed", "afterany": ":ended"}
# Every job here does as these ask, or they only concern sbatch's own output.
_WITHOUT_EFFECT = ("requeue", "wait-all-nodes", "kill-on-invalid-dep", "parsable", "quiet", "verbose", "comment")
_REFUSED = {
    "begin": "Work cannot wait for a time. Remove the line, and submit it then.",
    "deadline": "Work has no deadline, only a time limit. Remove the line.",
    "hold": "Work cannot be submitted held. Remove the line, and use `turnwell pause`.",
    "test-only": "Remove the line, and use `turnwell submit --dry-run`.",
    "wrap": "A script cannot also have a wrapped command. Remove the line.",
    "input": "A job has no standard input. Remove the line, and redirect with < in the script.",
    **dict.fromkeys(("uid", "gid"), "Work runs as the person who submits it. Remove the line."),
    **dict.fromkeys(("gpus-per-socket", "tres-per-task"), "Ask with --gpus-per-node and --cpus-per-task."),
}
_ADVICE = {
    **dict.fromkeys(("mail-type", "mail-user"), " Choose your notifications under Preferences in the portal."),
    **dict.fromkeys(("nodelist", "exclude", "constraint", "prefer"), " To choose the hardware, name a pool."),
    **dict.fromkeys(("qos", "nice", "priority"), " A workload has a `priority`."),
    "exclusive": " Each worker gets the GPUs and CPUs that the script asks for, and may share its node.",
    "switches": " A gang spans as few racks as it can. To make that a rule, name a level with --within.",
    "container-mounts": " Mount data sources with `data`.",
}
_COMMAND_START = r"(?:^|[;&|(`]|\bthen\b|\bdo\b)\s*"
_FOREIGN_COMMANDS = {
    r"(?:module|ml)\s+[\w-]+": "has no meaning here, and is skipped. The software comes from the image.",
    r"(?:conda|mamba|micromamba|source)\s+activate": "is skipped unless the image has that environment.",
    r"(?:sbatch|salloc|squeue|sacct|scancel|sinfo|seff|sbcast)\b": "does not exist here, and will fail.",
    r"(?:singularity|apptainer|shifter|enroot|docker)\s+(?:exec|run|start)": "will fail. Run in that image instead.",
}

# Clusters set these for their own file systems. An unset one turns `$SCRATCH/x` into a path at the root.
_CLUSTERS_FOLDER = re.compile(r"\$\{?((?:[A-Z]+_|[A-Z])?(?:SCRATCH|WORK)(?:_?DIR)?|PROJECT|STORE)\b(?!:?[-=?+])")


def is_sbatch_script(data: bytes) -> bool:
    """A workload file can hold a script too, but there it is indented."""
    return bool(re.search(rb"\A(?:\xef\xbb\xbf)?\s*#(?:!|SBATCH\b)|^#SBATCH\b", data, re.MULTILINE))


def convert_script(script: str, *, file_name: str, environ: Mapping[str, str] | None = None) -> Conversion:
    """`environ` has the values for `--export=NAME`."""
    return _ScriptReader(script, environ or {}).convert(file_name)


class _ScriptReader:
    def __init__(self, script: str, environ: Mapping[str, str]) -> None:
        header = read_header(script)
        self.script = script
        self.environ = environ
        self.given = header.directives
        self.unread = dict(header.directives)
        self.result = Conversion({}, warnings=header.warnings, problems=header.problems)
        self.env: dict[str, str] = {}
        self.gpu_part = WHOLE_GPU
        self.gpu_memory: str | None = None
        self.is_slice = False

    def convert(self, file_name: str) -> Conversion:
        self._set("name", self._read("job-name", str) or file_name, "job-name")
        self._set("framework", "slurm")
        self._read_size()
        seconds = self._read("time", parse_time)
        self._set("time_limit", f"{seconds}s" if seconds else None, "time")
        self._set("array", self._read("array", _check_array), "array")
        self._set("after", self._read("dependency", _parse_dependencies), "dependency")
        self._set("image", self._read("container-image", _parse_image) or self._read("image", _parse_image))
        if self.unread.pop("no-requeue", None):
            self._set("preemptible", False, "no-requeue")
        self._read_folder()
        self._read_variables()
        self._set("env", self.env or None)
        self._set("labels.wckey", self._read("wckey", parse_value) or None, "wckey")
        self._set("script", self.script)
        for name, target in ("partition", "pool"), ("account", "project"):
            if directive := self.unread.pop(name, None):
                self.result.wish(target, directive.value.split(","), directive.remark(""))
        self._report_the_rest()
        self._report_unset_folders()
        self.result.warnings.sort(key=lambda warning: int(re.findall("[0-9]+", warning)[0]))
        round_up_gpus(self.result)
        return self.result

    def _read(self, name: str, parse: Callable[[str], Value]) -> Value | None:
        directive = self.unread.pop(name, None)
        try:
            return parse(directive.value) if directive else None
        except ValueError as error:
            self.result.problems.append(self.given[name].remark(str(error)))
            return None

    def _set(self, path: str, value: Any, *sources: str) -> None:
        """`sources` are the options from which the value may have come."""
        if value is None:
            return
        parent, _, name = path.rpartition(".")
        fields = self.result.workload.setdefault(parent, {}) if parent else self.result.workload
        fields[name] = value
        if directive := next((self.given[source] for source in sources if source in self.given), None):
            self.result.origins[path] = directive.remark("")

    def _warn(self, name: str, message: str) -> None:
        self.result.warnings.append(self.given[name].remark(message))

    def _read_gpus(self, name: str, parse: Callable[[str], tuple[str, int]] = parse_gpus) -> int:
        kind, count = self._read(name, parse) or ("", 0)
        if count and memory_of_slice(kind):
            self.gpu_memory = memory_of_slice(kind)
            self.is_slice = True
        elif kind:
            self.result.wish("pool", [kind], self.given[name].remark(""), is_gpu_type=True)
        return count

    def _parse_gres(self, text: str) -> tuple[str, int]:
        resources = [resource.removeprefix("gres/").removeprefix("gres:") for resource in text.split(",")]
        gpus = [resource[4:] for resource in resources if resource.lower().partition(":")[0] == "gpu"]
        others = [resource.lower() for resource in resources if resource.lower().partition(":")[0] != "gpu"]
        unread = [resource for resource in others if not self._read_gpu_detail(resource)]
        if unread and text.lower() != "none":
            self._warn("gres", "Only GPUs are read from this. For local disk, use --tmp.")
        if not gpus and any(resource.partition(":")[0] in ("mps", "shard") for resource in others):
            return "", 1
        if len(gpus) == 1 and ":" not in gpus[0] and re.fullmatch(r"|\w*[A-Za-z][\w.-]*", gpus[0]):
            return gpus[0], 1
        return parse_gpus(",".join(gpus)) if gpus else ("", 0)

    def _read_gpu_detail(self, resource: str) -> bool:
        """Returns whether the generic resource asks for a part of a GPU, or for its memory."""
        name, _, amount = resource.partition(":")
        amount = amount.rpartition(":")[2] or "1"  # a GPU's type can come before it
        if name == "mps":  # Clusters usually give each GPU a count of 100.
            self.gpu_part = min(parse_count(amount), WHOLE_GPU)
        elif name == "shard":
            self._warn(
                "gres", "Each cluster sizes its own shards, so this gets a whole GPU. For a part, use --gpus 0.25."
            )
        elif name == "gpumem":
            self.gpu_memory = f"{parse_mib(amount)}Mi"
        return name in ("mps", "shard", "gpumem")

    def _read_size(self) -> None:
        nodes = self._read("nodes", lambda text: parse_count(text.partition("-")[0]))
        tasks = self._read("ntasks", parse_count)
        most_on_a_node = self._read("ntasks-per-node", parse_count)
        total_gpus = self._read_gpus("gpus")
        gpus_per_task = self._read_gpus("gpus-per-task")
        gpus = max(self._read_gpus("gres", self._parse_gres), self._read_gpus("gpus-per-node"))
        if not tasks and total_gpus and gpus_per_task:
            tasks = ceil(total_gpus / gpus_per_task)
        if not nodes:
            nodes = ceil(tasks / most_on_a_node) if tasks and most_on_a_node else 1
            nodes = max(nodes, ceil(total_gpus / gpus) if gpus else 1)
        if "ntasks" in self.given and tasks and most_on_a_node and tasks > nodes * most_on_a_node:
            problem = f"{nodes} nodes with {most_on_a_node} tasks each cannot hold that many."
            self.result.problems.append(self.given["ntasks"].remark(problem))
        if "ntasks" in self.given and tasks and tasks < nodes:
            self._warn("ntasks", f"As in Slurm, it gets {tasks} of the {nodes} nodes, one for each task.")
            nodes = tasks
        if total_gpus % nodes:
            self._warn("gpus", f"All workers have the same size, so each gets {ceil(total_gpus / nodes)}.")
        gpus = max(gpus, ceil(total_gpus / nodes))
        tasks_per_gpu = self._read("ntasks-per-gpu", parse_count)
        per_node = ceil(tasks / nodes) if tasks else most_on_a_node or (tasks_per_gpu or 0) * gpus
        gpus = max(gpus, gpus_per_task * (per_node or 1), ceil(per_node / tasks_per_gpu) if tasks_per_gpu else 0)
        if gpus_per_task and not per_node:
            per_node = gpus // gpus_per_task
        self._set("workers", nodes, "nodes", "ntasks")
        self._set("processes", per_node or None, "ntasks-per-node", "ntasks")
        sources = "gres", "gpus-per-node", "gpus", "gpus-per-task"
        if gpus != 1 or not self.is_slice:  # one slice is asked for by its memory alone
            self._set("resources.gpus", as_gpus(self.gpu_part) if gpus == 1 else gpus, *sources)
        self._set("resources.gpu_memory", self.gpu_memory if gpus else None, *sources)
        if tasks and tasks % nodes:
            self.env["SBATCH_NTASKS"] = str(tasks)
        if gpus_per_task:
            self.env["SLURM_GPUS_PER_TASK"] = str(gpus_per_task)
        self._read_cpu_and_memory(per_node, gpus)

    def _read_cpu_and_memory(self, tasks_per_node: int, gpus: int) -> None:
        """What the script leaves open is left to the pool, which gives it in proportion to the GPUs."""
        cpus_per_task = self._read("cpus-per-task", parse_count)
        cpus_per_gpu = self._read("cpus-per-gpu", parse_count) or 0
        least_cpus = self._read("mincpus", parse_count) or 0
        per_cpu = self._read("mem-per-cpu", parse_mib) or 0
        per_gpu = self._read("mem-per-gpu", parse_mib) or 0
        cpus = max((cpus_per_task or 0) * (tasks_per_node or 1), tasks_per_node, cpus_per_gpu * gpus, least_cpus)
        cpus = cpus or int(bool(per_cpu))
        self._set(
            "resources.cpu", cpus or None, "cpus-per-task", "cpus-per-gpu", "mincpus", "ntasks-per-node", "ntasks"
        )
        if cpus_per_task:
            self.env["SLURM_CPUS_PER_TASK"] = str(cpus_per_task)
        mib = self._read("mem", parse_mib)
        if mib == 0:
            self._warn("mem", "Each worker gets its node's memory in proportion to its GPUs, so all of it with all.")
        mib = mib or per_cpu * cpus or per_gpu * gpus
        self._set("resources.memory", f"{mib}Mi" if mib else None, "mem", "mem-per-cpu", "mem-per-gpu")
        disk = self._read("tmp", parse_mib)
        self._set("resources.disk", f"{disk}Mi" if disk else None, "tmp")

    def _read_folder(self) -> None:
        folder = posixpath.normpath(self._read("chdir", str) or ".")
        if folder.startswith(("/", "~", "$")) or folder.partition("/")[0] == "..":
            self._warn("chdir", "That is outside the folder that is sent, in which the script starts instead.")
        elif folder != ".":
            self._set("working_dir", f"/code/{folder}", "chdir")

    def _read_variables(self) -> None:
        for item in (self._read("export", str) or "ALL").split(","):
            name, has_value, value = item.partition("=")
            if has_value or name in self.environ:
                self.env[name] = value if has_value else self.environ[name]
            elif name.upper() not in ("ALL", "NONE", "NIL"):
                self._warn("export", f"{name} has no value here. Give it one with `env`.")
        values = {
            "SBATCH_OUTPUT": self._read("output", str),
            "SBATCH_ERROR": self._read("error", str),
            "SBATCH_OPEN_MODE": self._read("open-mode", str.lower),
            "SBATCH_SIGNAL": self._read("signal", _check_signal),
            "SLURM_GPU_BIND": self._read("gpu-bind", str.lower),
        }
        self.env |= {name: value for name, value in values.items() if value}
        for name in "output", "error":
            if re.match("/(?!dev/)", values[f"SBATCH_{name.upper()}"] or ""):
                self._warn(name, "That file is kept only if a data source is mounted there. The log has the output.")

    def _report_the_rest(self) -> None:
        for name, directive in self.unread.items():
            if name in _REFUSED and not _begins_now(directive):
                self.result.problems.append(directive.remark(_REFUSED[name]))
            elif name not in (*_WITHOUT_EFFECT, "begin"):
                self._warn(name, f"This has no meaning here, and is ignored.{_ADVICE.get(name, '')}")
        for pattern, consequence in _FOREIGN_COMMANDS.items():
            found = [
                (number, " ".join(match[1].split()))
                for number, line in enumerate(self.script.split("\n"), 1)
                if not line.lstrip().startswith("#") and (match := re.search(f"{_COMMAND_START}({pattern})", line))
            ]
            first_lines = {command: number for number, command in reversed(found)}
            self.result.warnings += [f"Line {line}: `{command}` {consequence}" for command, line in first_lines.items()]

    def _report_unset_folders(self) -> None:
        known = {*self.env, *re.findall(r"\b([A-Z_]+):?=", self.script)}
        for number, line in enumerate(self.script.split("\n"), 1):
            for name in [] if line.lstrip().startswith("#") else _CLUSTERS_FOLDER.findall(line):
                if name not in known:
                    known.add(name)
                    advice = f"unless its environment or -e {name}=FOLDER sets it"
                    self.result.warnings.append(f"Line {number}: ${name} is empty here, {advice}.")


def _begins_now(directive: Directive) -> bool:
    return directive.name == "begin" and directive.value.lower() == "now"


def _check_array(text: str) -> str:
    parse_array(text)
    return text


def _check_signal(text: str) -> str:
    if not parse_signal(text):
        raise ValueError("Write a signal and the seconds before the time limit, such as USR1@120 or B:TERM@60.")
    return text


def _parse_image(text: str) -> str:
    """Pyxis writes REGISTRY#IMAGE, and Shifter docker:IMAGE."""
    if text.startswith(("/", ".")) or text.endswith((".sqsh", ".sif")):
        raise ValueError("An image must come from a registry. Push it to one, and name it here.")
    return re.sub("^docker:(//)?", "", text).replace("#", "/")


def _parse_dependencies(text: str) -> list[str]:
    if "?" in text:
        raise ValueError("A workload waits for all that it names, and cannot wait for just one of them.")
    after = []
    for dependency in text.split(","):
        kind, *ids = dependency.split(":")
        if kind.lower() not in _CONDITIONS or not ids:
            raise ValueError("Only afterok, afternotok and afterany work here, each with the ids of workloads.")
        if not all(re.fullmatch(r"[\w.-]+", workload_id) for workload_id in ids):
            raise ValueError(
                "Name workloads by their ids. A directive expands no variable, but --after on the line can."
            )
        after += [f"{workload_id}{_CONDITIONS[kind.lower()]}" for workload_id in ids]
    return after
