"""The NetworkPolicy that keeps pods from their cloud node's metadata service, and so from the node's identity."""

from workloads.backends.kubernetes.api import Json
from workloads.backends.kubernetes.names import NO_METADATA_LABEL, installation_labels

_IPV4_ADDRESSES = (
    "169.254.169.254/32",  # nearly every cloud
    "100.100.100.200/32",  # Alibaba Cloud
)
_IPV6_ADDRESSES = (
    "fd00:ec2::254/128",  # AWS
    "fd20:ce::254/128",  # Google Cloud
    "fd00:c1::a9fe:a9fe/128",  # Oracle Cloud
    "fe80::a9fe:a9fe/128",  # OpenStack
)
_OPEN_TCP_PORTS = ((1, 79), (81, 8079), (8081, 65535))  # all but the service's, 80 and 8080
_DNS_PORT = 53


def metadata_policy(installation: str) -> Json:
    """A NetworkPolicy cannot deny, so this one allows everything else."""
    elsewhere = [
        {"namespaceSelector": {}},  # some network plugins match no pod by its address
        {"ipBlock": {"cidr": "0.0.0.0/0", "except": list(_IPV4_ADDRESSES)}},
        {"ipBlock": {"cidr": "::/0", "except": list(_IPV6_ADDRESSES)}},
    ]
    # Google Cloud serves DNS on the same address. That port is named by itself, for plugins without port ranges.
    other_ports = [
        {"protocol": "UDP"},
        {"protocol": "TCP", "port": _DNS_PORT},
        *({"protocol": "TCP", "port": first, "endPort": last} for first, last in _OPEN_TCP_PORTS),
    ]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": metadata_policy_name(installation), "labels": installation_labels(installation)},
        "spec": {
            "podSelector": {"matchLabels": {NO_METADATA_LABEL: installation}},
            "policyTypes": ["Egress"],
            "egress": [{"to": elsewhere}, {"ports": other_ports}],
        },
    }


def metadata_policy_name(installation: str) -> str:
    return f"tw-{installation}-metadata"
