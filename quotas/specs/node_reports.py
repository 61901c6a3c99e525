"""A node, as a backend reports it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NodeReport:
    """Amounts are keyed by resource name: `cpu` in thousandths, `memory` in bytes, and the rest in pieces."""

    name: str
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[dict[str, str]] = field(default_factory=list)
    offered: dict[str, int] = field(default_factory=dict)  # allocatable, less the node's own services
    foreign: dict[str, int] = field(default_factory=dict)  # held by pods that are not this installation's
    # The foreign pods that hold more than CPU and memory, with their `namespace`, `name` and `requests`.
    foreign_pods: list[dict[str, Any]] = field(default_factory=list)
    ready: bool = True
    cordoned: bool = False
