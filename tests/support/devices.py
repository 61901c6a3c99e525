"""DRA objects in the shapes that NVIDIA's, AMD's and Intel's drivers publish."""

from quotas.specs.node_reports import HOSTNAME_LABEL, NodeReport
from turnwell.quantities import GIB
from workloads.backends.kubernetes.device_objects import device_class, resource_slice
from workloads.backends.kubernetes.device_supply import DeviceSupply

NVIDIA = "gpu.nvidia.com"


def class_of(name, *expressions):
    selectors = [{"cel": {"expression": expression}} for expression in expressions]
    return {"metadata": {"name": name}, "spec": {"selectors": selectors}}


def nvidia_class(name, kind="gpu", driver=NVIDIA):
    return class_of(name, f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'")


NVIDIA_CLASSES = [nvidia_class(NVIDIA), nvidia_class("mig.nvidia.com", "mig")]


def device(name, memory="81559Mi", **attributes):
    typed = {key: value if isinstance(value, dict) else {"string": value} for key, value in attributes.items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}}


def gpus(count, start=0):
    return [
        device(f"gpu-{index}", type="gpu", productName="NVIDIA H100 80GB HBM3", driverVersion={"version": "580.65.6"})
        for index in range(start, start + count)
    ]


def mig_device(name, profile="1g.10gb", memory="9984Mi"):
    return device(name, memory, type="mig", productName="NVIDIA H100 80GB HBM3", profile=profile)


def slice_of(node, devices, driver=NVIDIA, generation=1, slices=1, **spec):
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    return {"spec": {"driver": driver, "nodeName": node, "pool": pool, "devices": devices, **spec}}


def claim_on(node, *devices, name="claim", namespace="other", pods=(), **result):
    results = [{"request": "gpu", "driver": NVIDIA, "pool": node, "device": each, **result} for each in devices]
    users = [{"resource": "pods", "name": pod} for pod in pods]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": users}
    return {"metadata": {"namespace": namespace, "name": name}, "status": status}


def node_with(name, devices, labels, driver=NVIDIA, classes=NVIDIA_CLASSES, **offered):
    supply = DeviceSupply(list(map(device_class, classes)), [resource_slice(slice_of(name, devices, driver))])
    node = NodeReport(name, {HOSTNAME_LABEL: name} | labels, offered={"cpu": 96_000, "memory": 768 * GIB} | offered)
    return supply.add_to_nodes([node])[0]
