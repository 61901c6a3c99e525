"""A node's resources other than GPUs, CPU and memory, such as local disk and a fabric's devices.

They are counted on nodes like the others, but are charged to no quota. An `Extras` is a tuple of names and amounts,
sorted by name and without zeros, so that equal amounts compare and hash alike. The names are Kubernetes' own.
"""

from collections.abc import Callable, Mapping

from turnwell.quantities import format_count, format_memory_rounded

Extras = tuple[tuple[str, int], ...]

DISK = "ephemeral-storage"
HUGE_PAGES_PREFIX = "hugepages-"
# Stands for the devices that a fabric claims through DRA. Every node has one, so it takes one worker of a gang.
FABRIC_CLAIM = "turnwell/fabric-claim"
_DEVICE_PREFIX = "turnwell/device:"  # of the kinds of GPU in a pool that has slices: see slices.py
UNLIMITED = 2**62  # what a node that has yet to be added is taken to have, where nothing says how much


def as_extras(amounts: Mapping[str, int]) -> Extras:
    return tuple(sorted([item for item in amounts.items() if item[1]]))


def disk_extras(disk: int | None) -> Extras:
    return ((DISK, disk),) if disk else ()


def device_extra(noun: str, identity: str) -> str:
    return f"{_DEVICE_PREFIX}{noun}:{identity}"


def is_device_extra(name: str) -> bool:
    return name.startswith(_DEVICE_PREFIX)


def has_devices(extras: Extras) -> bool:
    """Whether they say which devices the GPUs are. Then they decide what fits, and the sum of GPUs does not."""
    return any(name.startswith(_DEVICE_PREFIX) for name, _ in extras)


def amount_of(extras: Extras, name: str) -> int:
    for other, amount in extras:
        if other == name:
            return amount
    return 0


def combine_extras(first: Extras, second: Extras, operation: Callable[[int, int], int]) -> Extras:
    """Applies the operation to the two amounts of each resource. A resource that one side lacks counts as 0 there."""
    names = {name for name, _ in first + second}
    return as_extras({name: operation(amount_of(first, name), amount_of(second, name)) for name in names})


def extras_fit(needed: Extras, room: Extras) -> bool:
    return all(amount <= amount_of(room, name) for name, amount in needed)


def is_in_bytes(name: str) -> bool:
    return name == DISK or name.startswith(HUGE_PAGES_PREFIX)


def format_extra(name: str, amount: int) -> str:
    """Such as `100Gi of disk` or `4 rdma/ib`."""
    if name == FABRIC_CLAIM:
        return "the fabric's claim"
    if is_device_extra(name):
        return format_count(amount, name.split(":")[1])
    if is_in_bytes(name):
        return f"{format_memory_rounded(amount)} of {'disk' if name == DISK else name}"
    return f"{amount} {name}"
