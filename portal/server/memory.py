"""The limit on a large request's turn."""

from portal.server.large_requests import MAX_TURN_SECONDS as LONGEST_TURN  # noqa: E402, F401, I001  # MOVED
