"""Parts of route patterns that several apps share."""

ID_PATTERN = "[0-9]{1,18}"  # a longer number would overflow a database column

ID = f"(?P<pk>{ID_PATTERN})"
KEY = "(?P<key>[^/]+)"
NAME = "(?P<name>[^/]+)"
BRANCH = "(?P<kind>department|project)"
