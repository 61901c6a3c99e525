import socket
from ipaddress import ip_address


class Network:
    """A fake resolver, and a dial that leaves this machine for no address."""

    def __init__(self, dial):
        self._dial = dial
        self.names = {"localhost": ["127.0.0.1"]}  # a function in place of a list is asked each time
        self.routes = {}  # from an address that is not loopback to the loopback port that stands in for it
        self.proxies = {}
        self.dialled = []

    def resolve(self, host):
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "not known")
        return found() if callable(found := self.names[host]) else found

    def dial(self, address, port, seconds):
        self.dialled.append(str(address))
        if str(address) in self.routes:
            address, port = ip_address("127.0.0.1"), self.routes[str(address)]
        if not address.is_loopback:
            raise ConnectionRefusedError
        return self._dial(address, port, seconds)
