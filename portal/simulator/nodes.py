"""Reads a nodes file, in which every column beyond the required ones is a label."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from portal.simulator.csv_file import CellParser, Columns, CsvFile, parse_required
from quotas.scheduler.resources import Resources
from quotas.scheduler.sizing import declared_node
from quotas.specs.pools import MAX_NODE_GPUS, MAX_NODES
from turnwell.errors import Invalid, quoted, unknown_name_message

NODE_COLUMNS = "name", "pool", "gpus", "cpu", "memory"
MAX_LABELS = 500

_NODE_NAME = re.compile(r"\w[\w.-]{0,252}")  # a runs file puts spaces between nodes, and a colon before a shared GPU


class NodeRow(NamedTuple):
    name: str
    pool: str  # in lower case
    size: Resources
    labels: dict[str, str]  # the keys are in lower case


def read_nodes(data: bytes, pool_names: Collection[str]) -> list[NodeRow]:
    """`pool_names` are those that a node may name."""
    file = CsvFile(data, Columns(NODE_COLUMNS, optional=(), numeric=("gpus", "cpu")))
    label_keys = file.other_columns
    if len(label_keys) > MAX_LABELS:
        raise Invalid.at("", f"The file has more than the limit of {MAX_LABELS} columns of labels.")
    nodes = []
    counts = Counter[str]()
    for line, values in file.rows(_cell_parsers(file, pool_names) | dict.fromkeys(label_keys, str)):
        pool = values["pool"]
        counts[pool] += 1
        if counts[pool] > MAX_NODES:
            raise file.error_at(line, "pool", f"this pool has more than the limit of {MAX_NODES:,} nodes.")
        size = declared_node(values["gpus"], values["cpu"], values["memory"])
        assert size  # since `gpus` is given
        nodes.append(NodeRow(values["name"], pool, size, {key: values[key] for key in label_keys if values[key]}))
    return nodes


def _cell_parsers(file: CsvFile, pool_names: Collection[str]) -> dict[str, CellParser]:
    def parse_name(cell: str) -> str:
        if not _NODE_NAME.fullmatch(cell or parse_required(cell)):
            raise ValueError(f"{quoted(cell)} is not a node's name. Use up to 253 letters, digits, -, _ and points.")
        return cell

    def parse_pool(cell: str) -> str:
        if parse_required(cell).lower() not in map(str.lower, pool_names):
            raise ValueError(unknown_name_message("pool", cell, pool_names))
        return cell.lower()

    return {
        "name": parse_name,
        "pool": parse_pool,
        "gpus": lambda cell: file.parse_count(cell, 0, MAX_NODE_GPUS),
        "cpu": file.parse_cpu,
        "memory": file.parse_memory,
    }
