"""Parts of route patterns that several apps share."""

ID = "(?P<pk>[0-9]{1,18})"  # a longer number would overflow a database column
KEY = "(?P<key>[^/]+)"
NAME = "(?P<name>[^/]+)"
BRANCH = "(?P<kind>department|project)"
