"""Reads a jobs file."""

import re
import unicodedata
from math import inf
from typing import Any, NamedTuple

from portal.simulator.csv_file import CellParser, Columns, CsvFile, parse_required
from quotas.scheduler.resources import ResourceRequest
from turnwell.errors import Invalid, quoted
from turnwell.gpu_amounts import MAX_GPUS, parse_gpus, split_gpus
from turnwell.quantities import WHOLE_GPU, as_gpus
from turnwell.schema import parse_boolean
from workloads.specs.workloads import MAX_WORKERS

MAX_JOBS = 1_000_000
MAX_SECONDS = 10**11  # leaves room for times since 1970

PRIORITIES = "low", "normal", "high"
REQUIRED_COLUMNS = "id", "project", "submit_s", "duration_s", "workers", "gpus"
OPTIONAL_COLUMNS = "pool", "priority", "preemptible", "time_limit_s", "cpu", "memory", "person", "within"

_NUMERIC_COLUMNS = "submit_s", "duration_s", "workers", "gpus", "time_limit_s", "cpu"
_NUMBER = re.compile(r"\+?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")


class JobRow(NamedTuple):
    line: int
    id: str
    project: str
    submit_seconds: float
    duration_seconds: float
    wanted: ResourceRequest
    pools: tuple[str, ...]
    priority: int
    preemptible: bool
    time_limit_seconds: float
    person: str  # empty where the file does not say

    @property
    def total_gpus(self) -> float:
        return as_gpus(self.wanted.gpus * self.wanted.gpu_part * self.wanted.workers)


def read_jobs(data: bytes) -> list[JobRow]:
    file = CsvFile(data, Columns(REQUIRED_COLUMNS, OPTIONAL_COLUMNS, _NUMERIC_COLUMNS))
    jobs: list[JobRow] = []
    for line, values in file.rows(_cell_parsers(file)):
        job = _build_job(line, values)
        if job.wanted.gpu_part < WHOLE_GPU and job.wanted.workers > 1:
            raise file.error_at(line, "gpus", "a part of a GPU is for one worker. Give a gang whole GPUs.")
        if len(jobs) == MAX_JOBS:
            raise Invalid.at("", f"Line {line}: the file holds more than the limit of {MAX_JOBS:,} jobs.")
        jobs.append(job)
    return jobs


def _build_job(line: int, values: dict[str, Any]) -> JobRow:
    gpus, gpu_part = values["gpus"]
    return JobRow(
        line=line,
        id=values["id"],
        project=values["project"],
        submit_seconds=values["submit_s"],
        duration_seconds=values["duration_s"],
        wanted=ResourceRequest(
            gpus, values["cpu"], values["memory"], values["workers"], gpu_part=gpu_part, within=values["within"]
        ),
        pools=values["pool"],
        priority=values["priority"],
        preemptible=values["preemptible"],
        time_limit_seconds=values["time_limit_s"],
        person=values["person"],
    )


def _cell_parsers(file: CsvFile) -> dict[str, CellParser]:
    def parse_seconds(cell: str) -> float:
        number = file.with_decimal_point(parse_required(cell), MAX_SECONDS)
        if not _NUMBER.fullmatch(number) or float(number) > MAX_SECONDS:
            raise ValueError(f"{quoted(cell)} is not a number of seconds from 0 to {MAX_SECONDS:,}.")
        return float(number)

    def parse_time_limit(cell: str) -> float:
        seconds = parse_seconds(cell) if cell else inf
        if not seconds:
            raise ValueError("a time limit must be more than 0. For none, leave it empty.")
        return seconds

    def parse_gpus_and_part(cell: str) -> tuple[int, int]:
        number = file.with_decimal_point(parse_required(cell), MAX_GPUS)
        return split_gpus(parse_gpus(re.sub(r"(?<=[0-9])\.0+$", "", number)))  # by now, 8.000 can only be 8

    def parse_priority(cell: str) -> int:
        name = cell.lower() or "normal"
        if name not in PRIORITIES:
            raise ValueError(f"{quoted(cell)} is not a priority. Choose low, normal or high.")
        return PRIORITIES.index(name)

    def parse_preemptible(cell: str) -> bool:
        if cell in ("", "1", "0"):
            return cell != "0"
        return parse_boolean(cell)

    def parse_person(cell: str) -> str:
        name = " ".join(cell.casefold().split())
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise ValueError("this has a control character, which would make it another person's name. Remove it.")
        return name

    return {
        "id": parse_required,
        "project": parse_required,
        "submit_s": parse_seconds,
        "duration_s": parse_seconds,
        "workers": lambda cell: file.parse_count(cell, 1, MAX_WORKERS),
        "gpus": parse_gpus_and_part,
        "pool": lambda cell: tuple(dict.fromkeys(re.findall(r"[^\s,;]+", cell.lower()))),
        "priority": parse_priority,
        "preemptible": parse_preemptible,
        "time_limit_s": parse_time_limit,
        "cpu": file.parse_cpu,
        "memory": file.parse_memory,
        "person": parse_person,
        "within": lambda cell: cell and parse_required(cell).lower(),
    }
