"""Which IP addresses are public, and which other destinations an administrator has allowed."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_interface, ip_network
from typing import Self

from turnwell.errors import quoted

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_ISATAP_MARKERS = (0x00005EFE, 0x02005EFE)  # the 32 bits before an IPv4 address that ISATAP embeds
# Some versions of Python count these as global.
_SPECIAL_NETWORKS = [
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),  # relays for 6to4
    ip_network("168.63.129.16/32"),  # on Azure, every machine's own host
    ip_network("2001::/23"),  # Teredo, among others
    ip_network("2002::/16"),  # 6to4
    ip_network("3fff::/20"),
]
_HOST_PATTERN = r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}"


def unwrap_ipv4(address: Address) -> Address:
    """The IPv4 address at which a call really ends, if an IPv6 address stands for one."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address


def is_public(address: Address) -> bool:
    address = unwrap_ipv4(address)
    if isinstance(address, IPv6Address):
        is_isatap = ((int(address) >> 32) & 0xFFFFFFFF) in _ISATAP_MARKERS
        if is_isatap or address not in _GLOBAL_UNICAST:
            return False
    is_special = any(address in network for network in _SPECIAL_NETWORKS)
    return address.is_global and not address.is_multicast and not is_special


def parse_ip_literal(host: str) -> Address | None:
    """None if the host is a name."""
    try:
        return ip_address(host.partition("%")[0])
    except ValueError:
        return None


@dataclass(frozen=True)
class AllowedDestination:
    """A host's name, all names under a domain, or a range of addresses. Without a port, it allows every port."""

    hosts: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, typed: str) -> Self:
        text = typed.strip().lower()
        port = None
        with_port = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text)
        if with_port:
            text = with_port[1] or with_port[2]
            port = int(with_port[3])
            if not 0 < port < 2**16:
                raise ValueError(f"{quoted(typed)} has a port that is not from 1 to 65535.")
        name = text.removesuffix(".")
        if re.fullmatch(_HOST_PATTERN, name):
            return cls(name, port)
        try:
            interface = ip_interface(text)
        except ValueError:
            examples = "hooks.example.com, *.example.com, 10.1.2.3:8080 or 10.1.0.0/16"
            raise ValueError(f"{quoted(typed)} is not a host or a range, such as {examples}.") from None
        network = interface.network
        if int(interface.ip) != int(network.network_address) or "%" in text:
            raise ValueError(f"{quoted(typed)} is not where a range starts. Did you mean {network}?")
        start = unwrap_ipv4(network.network_address)
        if start.version != network.version and network.prefixlen >= 96:
            network = ip_network(f"{start}/{network.prefixlen - 96}")
        return cls(network, port)

    def __str__(self) -> str:
        hosts = self.hosts
        text = str(hosts if isinstance(hosts, str) or hosts.num_addresses > 1 else hosts.network_address)
        if not self.port:
            return text
        return host_and_port(text, self.port)

    def allows_name(self, host: str, port: int) -> bool:
        if not isinstance(self.hosts, str) or self.port not in (None, port):
            return False
        host = host.lower().removesuffix(".")
        return host.endswith(self.hosts[1:]) if self.hosts.startswith("*") else host == self.hosts

    def allows_address(self, address: Address, port: int) -> bool:
        return not isinstance(self.hosts, str) and self.port in (None, port) and unwrap_ipv4(address) in self.hosts


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
