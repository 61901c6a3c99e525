"""Which addresses are public, and which others an administrator has allowed."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_interface, ip_network
from typing import Self

from turnwell.errors import quoted

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_ISATAP = 0x00005EFE, 0x02005EFE
# Some versions of Python count these as global.
_SPECIAL = [
    ip_network(each)
    for each in (
        "192.0.0.0/24",
        "192.88.99.0/24",  # relays for 6to4
        "168.63.129.16/32",  # on Azure, every machine's own host
        "2001::/23",  # Teredo, among others
        "2002::/16",  # 6to4
        "3fff::/20",
    )
]
_NAME = r"(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}"


def unwrapped(address: Address) -> Address:
    """The IPv4 address at which a call really ends, if an IPv6 address stands for one."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address


def is_public(address: Address) -> bool:
    address = unwrapped(address)
    if isinstance(address, IPv6Address) and (
        address not in _GLOBAL_UNICAST or (int(address) >> 32) & 0xFFFFFFFF in _ISATAP
    ):
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _SPECIAL)


@dataclass(frozen=True)
class AllowedDestination:
    """A host's name, all names under a domain, or a range of addresses. Without a port, it is for every port."""

    where: str | IPv4Network | IPv6Network
    port: int | None = None

    @classmethod
    def parse(cls, typed: str) -> Self:
        text, port = typed.strip().lower(), None
        if with_port := re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text):
            text, port = with_port[1] or with_port[2], int(with_port[3])
        if port is not None and not 0 < port < 2**16:
            raise ValueError(f"{quoted(typed)} has a port that is not from 1 to 65535.")
        if re.fullmatch(_NAME, name := text.removesuffix(".")):
            return cls(name, port)
        try:
            interface = ip_interface(text)
        except ValueError:
            examples = "hooks.example.com, *.example.com, 10.1.2.3:8080 or 10.1.0.0/16"
            raise ValueError(f"{quoted(typed)} is not a host or a range, such as {examples}.") from None
        network = interface.network
        if int(interface.ip) != int(network.network_address) or "%" in text:
            raise ValueError(f"{quoted(typed)} is not where a range starts. Did you mean {network}?")
        if (inner := unwrapped(network.network_address)).version != network.version and network.prefixlen >= 96:
            network = ip_network(f"{inner}/{network.prefixlen - 96}")
        return cls(network, port)

    def __str__(self) -> str:
        where = self.where
        text = str(where if isinstance(where, str) or where.num_addresses > 1 else where.network_address)
        return text if not self.port else f"[{text}]:{self.port}" if ":" in text else f"{text}:{self.port}"

    def has_name(self, host: str, port: int) -> bool:
        if not isinstance(self.where, str) or self.port not in (None, port):
            return False
        host = host.lower().removesuffix(".")
        return host.endswith(self.where[1:]) if self.where.startswith("*") else host == self.where

    def has_address(self, address: Address, port: int) -> bool:
        return not isinstance(self.where, str) and self.port in (None, port) and unwrapped(address) in self.where


def parse_ip_literal(host: str) -> Address | None:
    try:
        return ip_address(host.partition("%")[0])
    except ValueError:
        return None


Allowance = AllowedDestination  # MOVED
