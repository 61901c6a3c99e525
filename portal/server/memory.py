"""The limit on a large request's turn."""

from portal.server.large_requests import MAX_TURN_SECONDS as LONGEST_TURN  # noqa: F401  # MOVED
