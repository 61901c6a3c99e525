"""Which registry an image is pulled from, and so which login it needs."""

DOCKER_HUB = "docker.io"
_DOCKER_HUB_ALIASES = "index.docker.io", "registry-1.docker.io"


def canonical_server(server: str) -> str:
    return DOCKER_HUB if server in _DOCKER_HUB_ALIASES else server


def registry_of(image: str) -> str:
    """By Docker's rule, the first part of an image's name is a server only if it looks like a host name."""
    host, slash, _ = image.partition("/")
    names_a_server = slash and (host == "localhost" or "." in host or ":" in host)
    return canonical_server(host.lower()) if names_a_server else DOCKER_HUB
