"""Which registry an image is pulled from, and so which login it needs."""

DOCKER_HUB = "docker.io"
_OTHER_NAMES_OF_DOCKER_HUB = "index.docker.io", "registry-1.docker.io"


def canonical_server(server: str) -> str:
    return DOCKER_HUB if server in _OTHER_NAMES_OF_DOCKER_HUB else server


def registry_of(image: str) -> str:
    host, slash, _ = image.partition("/")
    names_a_server = slash and (host == "localhost" or "." in host or ":" in host)
    return canonical_server(host.lower()) if names_a_server else DOCKER_HUB
